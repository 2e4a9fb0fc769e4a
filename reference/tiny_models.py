"""Saves the tiny random-weight checkpoints under testdata/models, each a complete model folder.

Run from the top of the checkout: python reference/tiny_models.py [NAME...]
Tokenizer training is not reproducible, so a folder that exists is kept. Delete it to make it anew, and then rerun the
scripts that record expected values for it.
"""

import json
import string
import sys
import zlib
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from fixtures import ROOT, save_tokenizer
from tokenizers import models, normalizers, pre_tokenizers, trainers

POSITIONS = 128
VOCABULARY = 400

TEXT = """
The stoker keeps the fire fed, and the engine turns all night. A good product arrives on time and works as it should.
This is a bad film with a great ending: I love the music, but I hate the story. Hello world, this is a short test.
Anna Berg lives in Paris and works for Acme in London. What is the capital of France? The capital of France is Paris.
query: how long does the battery last? passage: the battery lasts for two days, and charging takes one hour.
Each row of the file is read, sorted, padded and sent to a worker. The results are written in the order of the input.
The service was slow and the food was cold. We would not go there again, although the people were very friendly.
Le café est très bon. Die Straße ist lang und schön. El niño come una manzana. Привет, мир. 你好世界
""".strip().splitlines()

# RoBERTa and MPNet take id 1 for padding.
ANGLED = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
BRACKETED = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
PRINTABLE = list(string.ascii_letters + string.digits + string.punctuation)


def trained(model: Any, trainer: Any, pre_tokenizer: Any, normalizer: Any = None) -> dict[str, Any]:
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizer
    if normalizer:
        tokenizer.normalizer = normalizer
    tokenizer.train_from_iterator(TEXT, trainer)
    return json.loads(tokenizer.to_str())["model"]


def wordpiece(special: list[str], lower: bool) -> dict[str, int]:
    trainer = trainers.WordPieceTrainer(vocab_size=300, special_tokens=special, show_progress=False)
    model = trained(
        models.WordPiece(), trainer, pre_tokenizers.BertPreTokenizer(), normalizers.BertNormalizer(lowercase=lower)
    )
    letters = [c for c in PRINTABLE if not (lower and c.isupper())]
    pieces = dict.fromkeys([*model["vocab"], *letters, *("##" + c for c in letters if c.isalnum())])
    return {piece: i for i, piece in enumerate(pieces)}


def byte_bpe(special: list[str]) -> dict[str, Any]:
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=special,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    model = trained(models.BPE(), trainer, pre_tokenizers.ByteLevel(add_prefix_space=False))
    return {"vocab": model["vocab"], "merges": [tuple(merge) for merge in model["merges"]]}


def unigram(special: list[str], size: int) -> list[tuple[str, float]]:
    trainer = trainers.UnigramTrainer(
        vocab_size=size, special_tokens=special, unk_token="<unk>", initial_alphabet=PRINTABLE, show_progress=False
    )
    model = trained(models.Unigram(), trainer, pre_tokenizers.Metaspace())
    return [(piece, round(score, 4)) for piece, score in model["vocab"]]


def make_tokenizer(architecture: str, head: str) -> Any:
    lower = head != "ner"
    if architecture == "roberta":
        return transformers.RobertaTokenizer(**byte_bpe(ANGLED))
    if architecture == "xlm-roberta":
        return transformers.XLMRobertaTokenizer(vocab=unigram(ANGLED, VOCABULARY))
    if architecture == "mpnet":
        return transformers.MPNetTokenizer(vocab=wordpiece([*ANGLED, "[UNK]"], lower), do_lower_case=lower)
    if architecture == "modernbert":
        backend = tokenizers.Tokenizer(models.BPE(**byte_bpe(BRACKETED)))
        backend.normalizer = normalizers.NFC()
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = tokenizers.decoders.ByteLevel()
        backend.post_processor = tokenizers.processors.TemplateProcessing(
            single="[CLS] $A [SEP]", pair="[CLS] $A [SEP] $B [SEP]", special_tokens=[("[CLS]", 2), ("[SEP]", 3)]
        )
        return transformers.PreTrainedTokenizerFast(
            tokenizer_object=backend,
            model_input_names=["input_ids", "attention_mask"],
            **{f"{token[1:-1].lower()}_token": token for token in BRACKETED},
        )
    kind = transformers.DistilBertTokenizer if architecture == "distilbert" else transformers.BertTokenizer
    return kind(vocab=wordpiece(BRACKETED, lower), do_lower_case=lower)


SIZE = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 40}
FROM_TWO = {**SIZE, "max_position_embeddings": POSITIONS + 2}
ROBERTA = {**FROM_TWO, "type_vocab_size": 1, "layer_norm_eps": 1e-5}
ARCHITECTURES: dict[str, dict[str, Any]] = {
    "bert": SIZE,
    "distilbert": {"dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 40},
    "roberta": ROBERTA,
    "xlm-roberta": ROBERTA,
    "mpnet": FROM_TWO,
    "modernbert": {**SIZE, "num_hidden_layers": 3, "local_attention": 8}
    | {"cls_token_id": 2, "bos_token_id": 2, "sep_token_id": 3, "eos_token_id": 3},
    "nomic_bert": SIZE,
}
HEADS: dict[str, tuple[Any, list[str]]] = {
    "embed": (transformers.AutoModel, []),
    "classify": (transformers.AutoModelForSequenceClassification, ["negative", "neutral", "positive"]),
    "ner": (transformers.AutoModelForTokenClassification, ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]),
    "rerank": (transformers.AutoModelForSequenceClassification, ["LABEL_0"]),
}
MODELS = [(a, h) for a in ARCHITECTURES if a != "nomic_bert" for h in ("embed", "classify", "ner")]
MODELS += [("nomic_bert", "embed"), ("bert", "rerank")]


def randomize(model: torch.nn.Module, seed: str) -> None:
    """The default initialization, zero biases and unit norms, would hide most mistakes."""
    torch.manual_seed(zlib.crc32(seed.encode()))
    with torch.no_grad():
        for module in model.modules():
            for name, parameter in module.named_parameters(recurse=False):
                if name == "bias":
                    parameter.normal_(0, 0.1)
                elif isinstance(module, torch.nn.LayerNorm):
                    parameter.normal_(1, 0.2)
                elif isinstance(module, torch.nn.Linear):
                    parameter.normal_(0, 1.2 * module.in_features**-0.5)
                else:
                    parameter.normal_(0, 0.5)


def save(architecture: str, head: str, folder: Path) -> None:
    tokenizer = make_tokenizer(architecture, head)
    tokenizer.model_max_length = POSITIONS
    auto, labels = HEADS[head]
    settings = {"max_position_embeddings": POSITIONS, **ARCHITECTURES[architecture]}
    if labels:
        settings |= {"id2label": dict(enumerate(labels)), "label2id": {label: i for i, label in enumerate(labels)}}
    config = transformers.AutoConfig.for_model(
        architecture, vocab_size=len(tokenizer), pad_token_id=tokenizer.pad_token_id, **settings
    )
    model = auto.from_config(config)
    randomize(model, folder.name)
    model.save_pretrained(folder)
    save_tokenizer(tokenizer, folder)


def main() -> None:
    for architecture, head in MODELS:
        folder = ROOT / f"{architecture.replace('_', '-')}-{head}"
        if not folder.exists() and folder.name in (sys.argv[1:] or [folder.name]):
            save(architecture, head, folder)


if __name__ == "__main__":
    main()
