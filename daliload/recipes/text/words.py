"""Tokenize each distinct word once. A dictionary look-up is about ten times as fast as the tokenizer."""

import json
from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np
import tokenizers

from daliload.base.arrays import Ragged

_REMEMBERED = 200_000
# These treat a text as they would its words one by one.
_NORMALIZERS = {"BertNormalizer", "Lowercase", "NFC", "NFD", "NFKC", "NFKD", "StripAccents"}
_SPLITTERS = {"BertPreTokenizer", "Whitespace", "WhitespaceSplit"}


class Words:
    def __init__(self, tokenizer: tokenizers.Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._ids: dict[str, bytes] = {}  # int64; a list would be several objects to fetch from memory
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

    def each(self, words: Sequence[str]) -> Ragged:
        """The ids of each word, tokenized alone and without special tokens."""
        if len(self._ids) > _REMEMBERED:
            self._ids, self._opening = {}, set()
        found: list[Any] = list(map(self._ids.get, words))
        if None in found:
            new = list({word for word, ids in zip(words, found, strict=True) if ids is None})
            self._ids.update((word, array("q", ids).tobytes()) for word, ids in zip(new, self._whole(new), strict=True))
            self._opening.update(word for word in new if self._openers and self._opens(word))
            found = list(map(self._ids.get, words))
        values, bounds = Ragged.of_bytes(found)
        return Ragged(values.view(np.int64), bounds // 8)

    def encode(self, texts: Sequence[str]) -> Ragged:
        """What the tokenizer gives for whole texts, without special tokens."""
        if not self._splits:
            return Ragged.of(self._whole(texts))
        words = " ".join(texts).split(" ")
        values, bounds = self.each(words)
        ids = Ragged(values, bounds[np.cumsum([0, *(text.count(" ") + 1 for text in texts)])])
        if not self._opening or self._opening.isdisjoint(words):
            return ids
        rows: list[Any] = ids.rows()
        doubtful = [row for row, text in enumerate(texts) if not self._opening.isdisjoint(text.split(" "))]
        for row, whole in zip(doubtful, self._whole([texts[row] for row in doubtful]), strict=True):
            rows[row] = whole
        return Ragged.of_arrays(rows)

    def _whole(self, texts: Sequence[str]) -> list[list[int]]:
        return [found.ids for found in self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)]

    def _forms(self, text: str) -> tuple[str, ...]:
        normalizer = self._tokenizer.normalizer
        return (text, normalizer.normalize_str(text)) if normalizer else (text,)

    def _opens(self, word: str) -> bool:
        return any(form.rstrip().endswith(self._openers) for form in self._forms(word))
