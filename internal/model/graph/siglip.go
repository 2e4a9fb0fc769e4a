package graph

func init() {
	register(architecture{see: seeSigLIP, imageInputs: []port{pixelsPort}, caption: readSigLIPText}, "siglip")
}

// The towers of CLIP and SigLIP have the same names.
const (
	clipPatches   = "embeddings.patch_embedding"
	clipPositions = "embeddings.position_embedding.weight"
)

var clipNames = towerNames{
	layer:         "encoder.layers.%d.",
	qkv:           []string{"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
	attentionNorm: "layer_norm1", output: "self_attn.out_proj",
	mlpNorm: "layer_norm2", up: "mlp.fc1", down: "mlp.fc2",
}

func siglipBase() tower { return baseTower(16, "gelu_pytorch_tanh", 1e-6, clipNames) }

// siglip runs the SigLIP tower that is somewhere in w, and gives the last state of every patch.
func (t tower) siglip(b *builder, w params, p Pixels) value {
	w = w.find(clipPatches + ".weight")
	w.ignore("head.")
	p.require(t.image)
	patches := t.grid().area()
	x := b.embedPatches(p, t.patch, w.convolution(clipPatches, t.width, t.patch, true))
	x = t.place(b, x, patches, nil, b.constant(w.take(clipPositions, patches, t.width).values(), patches, t.width))
	return t.norm(b, w, "post_layernorm", t.run(b, w, x, tiling{tokens: patches}))
}

func readSigLIPText(c config) captionTower {
	text := setting(c, config{}, "text_config")
	t := readCaptionTower(text, captionTower{tower: siglipBase(), vocabulary: 32000, positions: 64})
	t.projected = text.size(t.width, "projection_size")
	return t
}

// seeSigLIP pools the patches by attention, from one learned query.
func seeSigLIP(b *builder, c config, w params, r Request) value {
	vision := setting(c, config{}, "vision_config")
	vision.only("vision_use_head", true)
	t := readTower(vision, siglipBase())
	if t.width != readSigLIPText(c).projected {
		fail(ErrUnsupported, "config.json gives images and texts vectors of different sizes")
	}
	x := t.siglip(b, towerOnly(w, "text_model."), r.Pixels)

	w = w.find(textEmbeddings).in("vision_model.head.")
	qkv := linear{
		in: t.width, out: 3 * t.width,
		weight: w.take("attention.in_proj_weight", 3*t.width, t.width).values(), bias: w.take("attention.in_proj_bias", 3*t.width).values(),
	}.split(3)
	query := b.vector(qkv[0].shifted(w.take("probe", 1, 1, t.width).values()).bias)
	query = b.op("Expand", query, b.op("Concat", b.sizeOf(PixelValues, 0), b.ints(1, 1), attr{"axis", 0}))
	patches := func(l linear) value { return b.byTile(b.linear(x, l), t.grid().area(), t.width) }
	pooled := b.widen(b.reshape(b.multiHead(query, patches(qkv[1]), patches(qkv[2]), "", t.heads, t.width), -1, t.width))
	t.names.mlpNorm, b = "layernorm", b.exact()
	return t.feedForward(b, w, b.linear(pooled, w.linear("attention.out_proj", t.width, t.width, true)))
}
