"""Token counts from a dictionary of words, beside the tokenizer's own."""

import random

import pytest
import transformers
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers, trainers

from daliload.presets.vlm.counting import TokenCounter

PIECES = [
    "a",
    "fox",
    " ",
    " ",
    " ",
    "\n",
    "\t",
    "\xa0",
    "\x1c",
    "▁",
    "12",
    "'s",
    ".",
    "!?",
    "你好",
    "\u0301",
    "<x>",
    "<y>",
]
TEXTS = ["".join(random.Random(seed).choices(PIECES, k=seed % 30)) for seed in range(1500)]
BYTES, LLAMA = pre_tokenizers.ByteLevel(False), pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
QWEN = transformers.Qwen2Tokenizer().backend_tokenizer.pre_tokenizer


@pytest.mark.parametrize(
    ("trained_with", "splitter", "rstrip", "by_word"),
    [
        (BYTES, pre_tokenizers.Sequence([pre_tokenizers.Digits(True), BYTES]), False, True),
        (QWEN, QWEN, False, True),
        (pre_tokenizers.Metaspace(), LLAMA, False, True),
        (LLAMA, LLAMA, False, False),
        (BYTES, BYTES, True, False),
        (*[pre_tokenizers.ByteLevel(False, use_regex=False)] * 2, False, False),
    ],
)
def test_counts_are_the_tokenizers(trained_with, splitter, rstrip, by_word):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.normalizer = trained_with, normalizers.NFC()
    tokenizer.train_from_iterator(TEXTS, trainers.BpeTrainer(vocab_size=600, show_progress=False))
    tokenizer.pre_tokenizer = splitter
    tokenizer.add_tokens([AddedToken("<x>", normalized=False, rstrip=rstrip), AddedToken("<y>", lstrip=True)])
    counter = TokenCounter(tokenizer)
    assert [counter.count(text) for text in TEXTS] == [len(tokenizer.encode(text)) for text in TEXTS]
    assert counter.by_word == by_word
