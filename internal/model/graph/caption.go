package graph

const textEmbeddings = "text_model.embeddings.token_embedding.weight"

// A captionTower puts a text in the same space as its model's images.
type captionTower struct {
	tower
	vocabulary, positions, projected int
	// clip attends causally, and reads the token end, or if that is negative, the highest. SigLIP reads the last token.
	clip bool
	end  int
}

func readCaptionTower(text config, t captionTower) captionTower {
	t.tower = readTower(text, t.tower)
	t.vocabulary, t.positions = text.size(t.vocabulary, "vocab_size"), text.size(t.positions, "max_position_embeddings")
	sizes{width: t.width, heads: t.heads}.requireEvenHeads()
	return t
}

// towerOnly finds the model, and lets the tensors go unused that are not of the tower at hand.
func towerOnly(w params, others ...string) params {
	w = w.find(textEmbeddings)
	w.ignore(append(others, "logit_scale", "logit_bias")...)
	return w
}

func (t captionTower) embed(b *builder, whole params) value {
	whole = towerOnly(whole, "vision_model.", "visual_projection.")
	w := whole.in("text_model.")
	x := b.lookup(whole.take(textEmbeddings, t.vocabulary, t.width), InputIDs)
	x = b.byToken(b.op("Add", x, b.lookup(w.take(clipPositions, t.positions, t.width), b.positions())), t.width)
	var bias value
	if t.clip {
		bias = b.causalBias(t.positions)
	}
	for i := range t.layers {
		w := w.in(t.names.layer, i)
		a := t.attention(w, tiling{})
		a.heads, a.bias = t.heads, bias
		x = t.feedForward(b, w, b.add(b.attend(t.norm(b, w, t.names.attentionNorm, x), x, a)))
	}
	x = b.widen(t.norm(b, w, "final_layer_norm", x))
	if !t.clip {
		return b.exact().linear(b.pool(x, t.width, LastToken, b.floatMask(AttentionMask)), w.linear("head", t.width, t.projected, true))
	}
	ends := b.isToken(t.end)
	if ids := b.floatMask(InputIDs); t.end < 0 {
		ends = b.cast(b.op("Equal", ids, b.op("ReduceMax", ids, b.ints(1))), typeFloat32)
	}
	return b.exact().linear(b.pool(x, t.width, CLS, ends), whole.linear("text_projection", t.width, t.projected, false))
}
