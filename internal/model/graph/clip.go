package graph

import "fmt"

func init() {
	register(architecture{see: seeCLIP, imageInputs: []port{pixelsPort}, caption: readCLIPText}, "clip")
}

func readCLIPText(c config) captionTower {
	// Older configs have their real settings under a second key.
	text := setting(c, config{}, "text_config_dict", "text_config")
	t := captionTower{tower: baseTower(1, quickGELU, 1e-5, clipNames), vocabulary: 49408, positions: 77, clip: true}
	t.width, t.inner, t.heads = 512, 2048, 8
	t.projected, t.end = c.size(512, "projection_dim"), setting(text, 49407, "eos_token_id")
	if t.end == 2 { // the first configs have this wrong id
		t.end = -1
	}
	return readCaptionTower(text, t)
}

func seeCLIP(b *builder, c config, w params, r Request) value {
	w = towerOnly(w, "text_model.", "text_projection.")
	t := readTower(setting(c, config{}, "vision_config_dict", "vision_config"), baseTower(32, quickGELU, 1e-5, clipNames))
	vision := w.in("vision_model.")
	x := t.run(b, vision, t.clipInput(b, vision, r.Pixels), tiling{tokens: 1 + t.grid().area(), few: true, firstOnly: true})
	x = b.widen(t.norm(b, vision, "post_layernorm", x))
	return b.exact().linear(x, w.linear("visual_projection", t.width, readCLIPText(c).projected, false))
}

// clip runs the first layers of the CLIP tower that is somewhere in w, and gives the state of every patch.
func (t tower) clip(b *builder, w params, p Pixels, layers int) value {
	w = w.find(clipPositions)
	w.ignore("post_layernorm.")
	for ; t.layers > layers; t.layers-- {
		w.ignore(fmt.Sprintf(t.names.layer, t.layers-1))
	}
	tokens := 1 + t.grid().area()
	x := t.run(b, w, t.clipInput(b, w, p), tiling{tokens: tokens})
	return b.reshape(t.rest(b, x, tokens), -1, t.width)
}

// clipInput is what a CLIP tower's first layer reads.
func (t tower) clipInput(b *builder, w params, p Pixels) value {
	p.require(t.image)
	tokens := 1 + t.grid().area()
	x := b.embedPatches(p, t.patch, w.convolution(clipPatches, t.width, t.patch, false))
	positions := b.constant(w.take(clipPositions, tokens, t.width).values(), tokens, t.width)
	x = t.place(b, x, tokens-1, w.take("embeddings.class_embedding", t.width).values(), positions)
	return t.norm(b, w, "pre_layrnorm", x)
}
