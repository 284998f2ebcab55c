"""Tokenize each distinct word once. A dictionary look-up is about ten times as fast as the tokenizer."""

import json
from collections.abc import Iterable, Sequence
from itertools import chain

import tokenizers

from daliload.base.arrays import Ragged

_REMEMBERED = 200_000
# These treat a text as they would its words one by one.
_NORMALIZERS = {"BertNormalizer", "Lowercase", "NFC", "NFD", "NFKC", "NFKD", "StripAccents"}
_SPLITTERS = {"BertPreTokenizer", "Whitespace", "WhitespaceSplit"}


class Words:
    def __init__(self, tokenizer: tokenizers.Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._pieces: dict[str, list[int]] = {}
        self._opening: set[str] = set()  # known words with which an added token such as "traffic light" may go on
        config = json.loads(tokenizer.to_str())
        normalizer = config["normalizer"] or {"normalizers": []}
        self._splits = (
            {step["type"] for step in normalizer.get("normalizers", [normalizer])} <= _NORMALIZERS
            and (config["pre_tokenizer"] or {}).get("type") in _SPLITTERS
            and not config["model"].get("dropout")
        )
        added = {form for token in config["added_tokens"] for form in self._forms(token["content"])}
        self._openers = tuple(
            {token[:at].rstrip() for token in added for at, letter in enumerate(token) if letter == " "}
        )

    def pieces(self, words: Iterable[str]) -> dict[str, list[int]]:
        """A table that has the ids of these words, each tokenized alone and without special tokens."""
        if len(self._pieces) > _REMEMBERED:
            self._pieces, self._opening = {}, set()
        if new := list(set(words).difference(self._pieces)):
            self._pieces.update(zip(new, self._whole(new), strict=True))
            self._opening.update(word for word in new if self._openers and self._opens(word))
        return self._pieces

    def encode(self, texts: Sequence[str]) -> Ragged:
        """What the tokenizer gives for whole texts, without special tokens."""
        if not self._splits:
            return Ragged.of(self._whole(texts))
        split = [text.split(" ") for text in texts]
        ids_of = self.pieces(chain.from_iterable(split)).__getitem__
        rows = [list(chain.from_iterable(map(ids_of, words))) for words in split]
        doubtful = [row for row, words in enumerate(split) if not self._opening.isdisjoint(words)]
        for row, ids in zip(doubtful, self._whole([texts[row] for row in doubtful]), strict=True):
            rows[row] = ids
        return Ragged.of(rows)

    def _whole(self, texts: Sequence[str]) -> list[list[int]]:
        return [found.ids for found in self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)]

    def _forms(self, text: str) -> tuple[str, ...]:
        normalizer = self._tokenizer.normalizer
        return (text, normalizer.normalize_str(text)) if normalizer else (text,)

    def _opens(self, word: str) -> bool:
        return any(form.rstrip().endswith(self._openers) for form in self._forms(word))
