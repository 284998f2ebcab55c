"""Captions, stored as text or as JSON."""

import ast
import inspect
import json
from contextlib import suppress
from typing import Any

import numpy as np

from daliload.base.arrays import Array
from daliload.base.draws import Random
from daliload.base.errors import check_count, spelt
from daliload.base.generators import Generators
from daliload.recipes.samples import Samples
from daliload.recipes.text.cleaning import cleaned
from daliload.recipes.text.tokenizer import LONGEST_TEXT, clipped, encode, load_tokenizer, pad_tokens, special_id


def pick(count: int, choice: int, wrap: bool, what: str) -> int:
    """Which of a sample's `count` alternatives goes with crop number `choice`. A lone one goes with every crop."""
    if not count:
        raise ValueError(f"it holds no {what}")
    if choice >= count > 1 and not wrap:
        raise ValueError(
            f"it has {count} {what}, and crop {choice} was drawn; "
            f"if they do not belong to the crops, pass {spelt('aligned_captions', False)}"
        )
    return choice % count


def read_captions(samples: Samples, field: str, choices: Array, *, wrap: bool) -> list[str]:
    return captions_among(samples, field, samples.values(field), choices, wrap=wrap)


def captions_among(samples: Samples, field: str, values: list[Any], choices: Array, *, wrap: bool) -> list[str]:
    """Each value is a string, `{"caption": ...}` or a list of them, of which `choices` picks one."""

    def caption(value: Any, choice: int) -> str:
        if isinstance(value, str) and value.startswith(("['", '["')):  # as a list stands in a CSV file
            with suppress(ValueError, SyntaxError, RecursionError, MemoryError):
                value = json.loads(value) if value[1] == '"' and value.endswith('"]') else ast.literal_eval(value)
        for _ in range(3):
            if isinstance(value, list):
                value = value[pick(len(value), choice, wrap, "captions")]
            elif isinstance(value, dict):
                value = value.get("caption", value.get("text"))
        if not isinstance(value, str):
            raise ValueError('it is not a string, {"caption": ...} or a list of them')
        return value

    plain = all(type(value) is str and not value.startswith("[") for value in values)
    return values if plain else samples.map(field, caption, values, choices)


def _drawn_captions(samples: Samples, random: Random) -> list[str]:
    return read_captions(samples, "caption", random.integers("caption", 2**31), wrap=True)


class CaptionTokens:
    """`input_ids` and `attention_mask` int64 [batch, max_length], from the field "caption"."""

    def __init__(
        self,
        tokenizer: Any,
        max_length: int,
        pad_token: str | None,
        *,
        cleaning: str | None = None,
        strips_separators: bool = False,
    ) -> None:
        self.tokenizer = load_tokenizer(tokenizer)
        self._length = max_length
        self._cleaning = cleaning
        check_count("max_length", max_length, self.tokenizer.num_special_tokens_to_add(False) + 1)
        self.tokenizer.enable_truncation(max_length)
        is_bert = self.tokenizer.token_to_id("[PAD]") is not None
        named = [pad_token] if pad_token else pad_tokens(tokenizer, needed=not is_bert)
        self._pad = special_id(self.tokenizer, *named or ("[PAD]", "<pad>", "<|endoftext|>"))
        self._separator = special_id(self.tokenizer, "[SEP]", "</s>") if strips_separators else None

    def read(self, samples: Samples, random: Random) -> dict[str, Array]:
        return self.encode(_drawn_captions(samples, random))

    def encode(self, captions: list[str]) -> dict[str, Array]:
        if self._cleaning:
            captions = [cleaned(caption[:LONGEST_TEXT], self._cleaning) for caption in captions]
        ids = encode(self.tokenizer, clipped(self.tokenizer, captions, self._length))
        padded = ids.padded(self._length, self._pad)
        are_attended = ids.filled(self._length)
        if self._separator is not None:
            are_attended &= padded != self._separator
            padded[~are_attended] = self._pad
        return {"input_ids": padded, "attention_mask": are_attended.astype(np.int64)}


def is_called(tokenizer: Any) -> bool:
    """Whether it is an object like open_clip's, and none that `load_tokenizer` takes."""
    return callable(tokenizer) and not hasattr(tokenizer, "backend_tokenizer")


class CalledTokens:
    """As `CaptionTokens`, by an object that turns a list of texts into padded ids [texts, length]."""

    def __init__(self, tokenizer: Any, max_length: int | None) -> None:
        self._tokenizer = tokenizer
        self._settings: dict[str, int] = {}
        self._generators = Generators()
        blank = np.asarray(tokenizer([""]))
        if blank.ndim != 2 or blank.dtype.kind not in "iu":
            raise ValueError(
                f"The tokenizer {type(tokenizer).__name__} must turn a list of texts into ids [texts, length], as "
                "open_clip's do. Of transformers' tokenizers, give a fast one."
            )
        self.length = blank.shape[1]
        if max_length not in (None, self.length):
            if "context_length" not in inspect.signature(tokenizer).parameters:
                raise ValueError(f"The tokenizer gives {self.length} ids. Pass {spelt('max_length', self.length)}.")
            check_count("max_length", max_length)
            self.length = self._settings["context_length"] = max_length
        self._pad = blank[0, -1]
        self._pads_with_its_end = getattr(tokenizer, "eot_token_id", None) == self._pad

    def read(self, samples: Samples, random: Random) -> dict[str, Array]:
        # One at a time, since open_clip can shorten a long caption at random.
        with self._generators.borrowed():
            rows = self._generators.each(self._ids, _drawn_captions(samples, random), random.keys("tokens").tolist())
        ids = np.array(rows, np.int64)
        # The id that pads may stand within a text too, as CLIP's 0 does for "!".
        trailing = (ids[:, ::-1] == self._pad).cumprod(axis=1).sum(axis=1)
        lengths = self.length - trailing + self._pads_with_its_end
        return {"input_ids": ids, "attention_mask": (np.arange(self.length) < lengths[:, None]).astype(np.int64)}

    def _ids(self, caption: str) -> Array:
        return np.asarray(self._tokenizer([caption], **self._settings))[0]
