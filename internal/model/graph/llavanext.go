package graph

func init() {
	register(architecture{
		generator:   func(c config) generator { return llavaNextDecoder(c) },
		see:         seeLLaVANext,
		imageInputs: []port{pixelsPort, {FeatureOrder, typeInt32, []any{"image tokens"}}},
	}, "llava_next")
}

func llavaNextDecoder(c config) llama {
	return readLlama(setting(c, config{}, "text_config"), "llama").inside(c, setting(c, 32000, "image_token_index", "image_token_id"))
}

func seeLLaVANext(b *builder, c config, w params, r Request) value {
	c.only("vision_feature_select_strategy", "default")
	vision := setting(c, config{}, "vision_config")
	vision.only("model_type", "clip_vision_model")
	t := readTower(vision, baseTower(32, quickGELU, 1e-5, clipNames))
	layers := setting(c, -2, "vision_feature_layer")
	if layers < 0 {
		layers += t.layers + 1
	}
	if layers < 0 || layers > t.layers {
		c.refuse("vision_feature_layer")
	}
	x := t.clip(b, w, r.Pixels, layers)

	w, b = w.find("image_newline"), b.unquantized()
	width, bias := llavaNextDecoder(c).width, setting(c, true, "multimodal_projector_bias")
	x = b.dense(x, w.linear("multi_modal_projector.linear_1", t.width, width, bias), c.activation(gelu, "projector_hidden_act"))
	x = b.linear(x, w.linear("multi_modal_projector.linear_2", width, width, bias))
	// The newline goes last, where an index of -1 finds it.
	x = b.op("Concat", x, b.constant(w.take("image_newline", width).values(), 1, width), attr{"axis", 0})
	return b.widen(b.op("Gather", x, value(FeatureOrder)))
}
