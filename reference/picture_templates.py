"""Chat templates for the tiny vision-language checkpoints.

Each renders one user turn, of an image and then a text, as its family's published template does.
"""

TEXT = "{{ messages[0]['content'][1]['text'] }}"
TEMPLATES = {
    "llava_next": f"[INST] <image>\n{TEXT} [/INST]",
    "qwen2_vl": (
        "<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n"
        f"<|im_start|>user\n<|vision_start|><|image_pad|><|vision_end|>{TEXT}<|im_end|>\n"
        "{{ '<|im_start|>assistant\\n' }}"
    ),
    "idefics3": f"<|im_start|>User:<image>{TEXT}<end_of_utterance>\nAssistant:",
}
