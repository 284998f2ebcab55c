"""Made-up text whose words are as varied as real text's, and tokenizers for it. Nothing is downloaded."""

from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, implementations

VOCABULARY = 200_000
_SYLLABLES = [consonant + vowel for consonant in "tnshrdlcmwfgypbvkjxz" for vowel in "eaoiu"]
_SHARES = np.cumsum(1 / np.arange(1, VOCABULARY + 1))  # Zipf's law


def _word(rank: int) -> str:
    """Each rank has its own, and the commoner are shorter."""
    rest, last = divmod(rank, len(_SYLLABLES))
    return (_word(rest - 1) if rest else "") + _SYLLABLES[last]


def words(rng: np.random.Generator, count: int) -> list[str]:
    return list(map(_word, _SHARES.searchsorted(rng.random(count) * _SHARES[-1]).tolist()))


def caption(number: int) -> str:
    rng = np.random.default_rng(number)
    return " ".join(words(rng, int(rng.integers(6, 30))))


def train_tokenizers(bert: Path, roberta: Path) -> None:
    """With the steps, the sizes and the special tokens' ids of those two."""
    texts = list(map(caption, range(10**6, 10**6 + 40_000)))
    pieces = implementations.BertWordPieceTokenizer()
    special = ["[PAD]", *(f"[unused{number}]" for number in range(99)), "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    pieces.train_from_iterator(texts, 30_522, 1, special_tokens=special, show_progress=False)
    Tokenizer.from_str(implementations.BertWordPieceTokenizer(pieces.get_vocab()).to_str()).save(str(bert))
    pairs = implementations.ByteLevelBPETokenizer()
    pairs.train_from_iterator(texts, 50_265, 1, False, ["<s>", "<pad>", "</s>", "<unk>", "<mask>"])
    pairs.save(str(roberta))
