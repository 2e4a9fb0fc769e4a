"""Add to tokenizer_tiny.py's folders those of models that generate, each with the files that its family publishes.

Run: python reference/tokenizer_generative.py && python reference/tokenizer_digests.py
"""

import json
from typing import Any

import sentencepiece
from tokenizer_tiny import AS_IS, CORPUS, T5_IDS, crowded_texts, save, sentencepiece_model
from tokenizers import AddedToken, Regex, Tokenizer, models, processors, trainers
from tokenizers import decoders as d
from tokenizers import normalizers as n
from tokenizers import pre_tokenizers as p
from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX
from transformers.tokenization_utils_base import generate_merges

TEXTS = CORPUS + crowded_texts(300, seed=2)
CLEAN_UP = {"clean_up_tokenization_spaces": True}


def assemble(model: Any, specials: list[str], added: list[Any] | None = None, **parts: Any) -> Tokenizer:
    tokenizer = Tokenizer(model)
    for name, part in parts.items():
        setattr(tokenizer, name, part)
    tokenizer.add_special_tokens(specials)
    tokenizer.add_tokens(added or [])
    return tokenizer


def train_bpe(splitter: Any, size: int, **options: Any) -> tuple[dict[str, int], list[tuple[str, str]]]:
    tokenizer = assemble(models.BPE(), [], pre_tokenizer=splitter)
    tokenizer.train_from_iterator(TEXTS, trainers.BpeTrainer(vocab_size=size, show_progress=False, **options))
    model = json.loads(tokenizer.to_str())["model"]
    return model["vocab"], [(left, right) for left, right in model["merges"]]


def template(single: str, pair: str, token: str, token_id: int) -> Any:
    return processors.TemplateProcessing(single, pair, [(token, token_id)])


def save_byte_level() -> None:
    # Trained on whole lines, so that a word which ends in the wrong place gives other tokens.
    unsplit = p.ByteLevel(add_prefix_space=False, use_regex=False)
    vocab, merges = train_bpe(unsplit, 560, initial_alphabet=p.ByteLevel.alphabet())
    specials = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<image>"]

    def byte_level(splitters: list[Any], model: Any = None, **parts: Any) -> Tokenizer:
        added = [AddedToken("<tool_call>", normalized=False), "night shift"]
        parts |= {"pre_tokenizer": p.Sequence(splitters), "decoder": d.ByteLevel()}
        return assemble(model or models.BPE(vocab, merges), specials, added, **parts)

    digits = byte_level([p.Digits(individual_digits=True), p.ByteLevel(add_prefix_space=False)])
    save("smolvlm", "smolvlm", digits, tokenizer_config={"tokenizer_class": "GPT2Tokenizer"})

    end = template("$A <|endoftext|>", "$A $B <|endoftext|>", "<|endoftext|>", len(vocab))
    qwen = byte_level(
        [p.Split(Regex(PRETOKENIZE_REGEX), "isolated"), unsplit],
        normalizer=n.NFC(),
        post_processor=processors.Sequence([processors.ByteLevel(trim_offsets=False), end]),
    )
    save("qwen2", "qwen2", qwen, tokenizer_config={"tokenizer_class": "LlamaTokenizerFast", "unk_token": None})

    llama3 = byte_level(
        [p.Split(Regex(PRETOKENIZE_REGEX.replace(r"|\p{N}|", r"|\p{N}{1,3}|")), "isolated"), unsplit],
        models.BPE(vocab, merges[:200], ignore_merges=True),
        post_processor=template("<|im_start|> $A", "<|im_start|> $A <|im_start|>:1 $B:1", specials[1], len(vocab) + 1),
    )
    save("llama3", "llama", llama3, tokenizer_config=AS_IS | CLEAN_UP)


def save_byte_fallback() -> None:
    options = {"model_type": "bpe", "byte_fallback": True, "character_coverage": 0.98, "vocab_size": 520}
    options |= {"remove_extra_whitespaces": False, "allow_whitespace_only_pieces": True}
    spaced = sentencepiece_model(TEXTS, **options)
    settings = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True}
    save("vicuna", "llama", ("tokenizer.model", spaced), tokenizer_config=settings | {"legacy": True})

    def bpe(proto: bytes) -> Any:
        pieces = sentencepiece.SentencePieceProcessor(model_proto=proto)
        vocab = {pieces.id_to_piece(i): i for i in range(len(pieces))}
        return models.BPE(vocab, generate_merges(vocab), unk_token="<unk>", fuse_unk=True, byte_fallback=True)

    unmark = [d.Replace("▁", " "), d.ByteFallback(), d.Fuse()]
    specials = ["<unk>", "<s>", "</s>", "<image>"]
    parts: dict[str, Any] = {
        "post_processor": template("<s> $A", "<s> $A <s>:1 $B:1", "<s>", 1),
        "decoder": d.Sequence([*unmark, d.Strip(" ", 1, 0)]),
    }
    mark = n.Sequence([n.Prepend("▁"), n.Replace(" ", "▁")])
    added = [AddedToken("<mask>", normalized=True, special=True), "shovel"]
    llama2 = assemble(bpe(spaced), specials, added, normalizer=mark, **parts)
    save("llama2", "llama", llama2, tokenizer_config=settings)
    save("llava", "llava_next", llama2, tokenizer_config=settings)
    first = p.Metaspace(prepend_scheme="first", split=False)
    save("mistral", "mistral", assemble(bpe(spaced), specials, pre_tokenizer=first, **parts), tokenizer_config=settings)

    # Some of Gemma's pieces reach across a space.
    crossing = sentencepiece_model(TEXTS, split_by_whitespace=False, bos_piece="<bos>", eos_piece="<eos>", **options)
    gemma = assemble(
        bpe(crossing),
        ["<unk>", "<bos>", "<eos>", "<pad>", "<image>"],
        [AddedToken(content, normalized=False) for content in ["\n", "\n\n", "▁▁", "<loc0001>"]],
        normalizer=n.Replace(" ", "▁"),
        post_processor=template("<bos> $A", "<bos> $A <bos>:1 $B:1", "<bos>", 1),
        decoder=d.Sequence(unmark),
    )
    save("gemma", "paligemma", gemma, tokenizer_config={"tokenizer_class": "GemmaTokenizer"})


def save_sentencepiece() -> None:
    t5 = sentencepiece_model(TEXTS, vocab_size=300, character_coverage=0.98, **T5_IDS)
    sentinels = [f"<extra_id_{i}>" for i in range(3)]
    tokens = {0: "<pad>", 1: "</s>", 2: "<unk>"} | {302 - i: sentinel for i, sentinel in enumerate(sentinels)}
    decoder = {
        i: {"content": content, "lstrip": i > 2, "rstrip": i > 2, "normalized": False, "special": True}
        for i, content in tokens.items()
    }
    decoder[303] = {"content": "Stoker", "normalized": True, "special": False}
    settings = {"extra_ids": 3, "legacy": True, "additional_special_tokens": sentinels, "added_tokens_decoder": decoder}
    save("t5-spiece", "t5", ("spiece.model", t5), tokenizer_config=settings | CLEAN_UP)

    mt5 = sentencepiece_model(TEXTS, vocab_size=560, byte_fallback=True, user_defined_symbols=["<e>"], **T5_IDS)
    save(
        "mt5-spiece",
        "mt5",
        ("spiece.model", mt5),
        tokenizer_config={"extra_ids": 0},
        special_tokens_map={"sep_token": "[new]"},
        added_tokens={"[new]": 560, "shovel": 561},
    )


def save_custom() -> None:
    """Parts that no class above puts together."""
    words = p.Split(" ", "merged_with_previous")
    vocab, merges = train_bpe(words, 240, special_tokens=["<unk>"], limit_alphabet=80)
    unknown = models.BPE(vocab, merges, unk_token="<unk>", fuse_unk=True)
    decoder = d.Sequence([d.Strip("t", 2, 0), d.WordPiece(prefix="e")])
    save("bpe-unknown", "llama", assemble(unknown, [], pre_tokenizer=words, decoder=decoder), tokenizer_config=AS_IS)

    first = assemble(models.Unigram(), [], pre_tokenizer=p.Metaspace(prepend_scheme="first"), decoder=d.Metaspace())
    specials = ["<unk>", "<s>", "<image>"]
    trainer = trainers.UnigramTrainer(vocab_size=320, unk_token="<unk>", special_tokens=specials, show_progress=False)
    first.train_from_iterator(TEXTS, trainer)
    save("unigram-first", "bert", first, tokenizer_config=AS_IS | CLEAN_UP)


if __name__ == "__main__":
    save_byte_level()
    save_byte_fallback()
    save_sentencepiece()
    save_custom()
