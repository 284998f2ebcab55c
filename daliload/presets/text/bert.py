"""BERT: masked language modelling with sentence-order prediction, and GLUE-style classification."""

import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from daliload.base.arrays import Array, Ragged
from daliload.base.draws import Random
from daliload.base.errors import DataError, check_count, check_flags, check_fraction, listed, spelt, suggestion
from daliload.masking.tokens import mask_tokens, order_segments
from daliload.presets.text import demo
from daliload.recipes.abilities import Adaptive, Labelled, Survey
from daliload.recipes.base import Recipe
from daliload.recipes.fields import Field, check_multi_label
from daliload.recipes.hooks.cards import (
    BLUE,
    INK,
    ORANGE,
    Card,
    Row,
    Words,
)
from daliload.recipes.hooks.demo import Demo, demo_tokenizer
from daliload.recipes.preset import PRESET, Preset
from daliload.recipes.samples import Samples
from daliload.recipes.text.tokenizer import clipped, declared_length, load_tokenizer, pad_tokens, special_id
from daliload.sources.content.values import as_number
from daliload.sources.labels import IGNORED, Labels
from daliload.sources.wanted import Labelling

_USUAL_LENGTH = 128
_LABELS = ("label", "gold_label", "is_duplicate", "quality", "score", "cls", "labels")
_NUMBERS = ("idx", "index")
_PAIRS = (
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("#1 string", "#2 string"),
    ("text1", "text2"),
    ("text_a", "text_b"),
    ("text", "text_pair"),
    ("sentence_a", "sentence_b"),
    ("question", "passage"),
)
_HALVES = tuple(name for pair in _PAIRS for name in pair)
_SINGLES = ("sentence", "text", "txt", "review", "tweet", "comment", "comment_text", "message", "sms", "content")
# What a test split has beside its sentences, as in GLUE's own files
_NO_LABEL = re.compile(
    r"idx|index|(#\d )?id|__key__|split|genre|filename|year|source\d?|(prompt|pair)id|notes|.*_parse"
)
_WHOLE = re.compile(r" *(-?\d{1,18})(\.0*)? *")


@dataclass(kw_only=True, eq=False)
class _Bert(Preset):
    tokenizer: Any = PRESET
    max_length: Any = PRESET

    def _build(self) -> None:
        self._may_cut = self.max_length is not None
        self.length: int = self.max_length  # of every row
        if self.max_length is None:
            declared = declared_length(self.tokenizer)
            self._may_cut = declared is not None and declared <= _USUAL_LENGTH
            self.length = min(declared or _USUAL_LENGTH, _USUAL_LENGTH)
        check_count("max_length", self.length, 5)
        self.text_tokenizer = load_tokenizer(self.tokenizer)
        self.vocab_size = self.text_tokenizer.get_vocab_size()

    def in_force(self) -> dict[str, Any]:
        return super().in_force() | {"max_length": None if self.length == _USUAL_LENGTH else self.length}

    def _note_cut(self, samples: Samples, field: str, are_longer: Array) -> None:
        """Only a length that the user or the tokenizer has set cuts anything."""
        cause = f"it has more than {self.length} tokens"
        if not self._may_cut:
            fix = f"give {spelt('max_length', ...)}, to which every sample is then cut and padded"
            samples.refuse(field, are_longer, f"{cause}; {fix}")
        samples.note_cut(field, are_longer, f"{cause}, and is cut to that")


@dataclass(kw_only=True, eq=False)
class BertPretraining(_Bert):
    """Gives `input_ids` and `token_type_ids` [B,L], `next_sentence_label` [B], and the masked tokens.

    Those are `masked_lm_positions`, `masked_lm_ids` and float32 `masked_lm_weights` [B,max_predictions]; or, with
    `transformers_format`, `labels` and `attention_mask` [B,L]. All others are int64.
    """

    defaults, tiny_model = "bert_pretraining", "daliload.presets.text.models.Bert"
    max_predictions: int = PRESET
    mask_rate: float = PRESET
    transformers_format: bool = PRESET

    def _build(self) -> None:
        super()._build()
        check_count("max_predictions", self.max_predictions)
        check_fraction("mask_rate", self.mask_rate)
        check_flags(transformers_format=self.transformers_format)
        self._special = np.array([special_id(self.text_tokenizer, name) for name in ("[CLS]", "[SEP]", "[PAD]")])
        self._mask = special_id(self.text_tokenizer, "[MASK]")
        self.pad_id = int(self._special[2])
        self.fields = {"input_ids": Field("input_ids")}

    def plan(self, samples: Samples, random: Random) -> dict[str, Any]:
        stored, swap = samples.sequences("input_ids"), random.chance("swap", 0.5)
        outside = stored.rows_with((stored.values < 0) | (stored.values >= self.vocab_size))
        samples.reject("input_ids", outside, f"it has ids outside the tokenizer's {self.vocab_size}")
        cls, sep, pad = self._special.tolist()
        ids, types, segments = order_segments(stored, swap, self.length, cls, sep, pad)
        samples.reject("input_ids", segments == 0, "it does not start with this tokenizer's [CLS] and end with [SEP]")
        unpadded_lengths = np.bincount(stored.owners[stored.values != pad], minlength=len(samples))
        self._note_cut(samples, "input_ids", unpadded_lengths > self.length)
        batch = {
            "input_ids": ids,
            "token_type_ids": types,
            "next_sentence_label": (swap & (segments == 2)).astype(np.int64),
        }
        if self.transformers_format:
            batch["attention_mask"] = (ids != pad).astype(np.int64)
        positions, originals, weights = mask_tokens(
            ids,
            self._special,
            float(self.mask_rate),
            self.max_predictions,
            self._mask,
            self.vocab_size,
            random.keys("mask"),
        )
        if not self.transformers_format:
            return batch | {"masked_lm_positions": positions, "masked_lm_ids": originals, "masked_lm_weights": weights}
        labels = np.full_like(ids, IGNORED)
        np.put_along_axis(labels, positions, np.where(weights > 0, originals, IGNORED), axis=1)
        return batch | {"labels": labels}

    def unmasked(self) -> Recipe:
        return replace(self, transformers_format=True)

    def preview_card(self, row: Row) -> Card:
        values, named, line = row.unmasked, self.text_tokenizer.id_to_token, Words()
        for token, label in zip(values["input_ids"].tolist(), values["labels"].tolist(), strict=True):
            if label != IGNORED:
                line += [(str(named(token)), BLUE), (f"({named(label)})", ORANGE)]
            elif token != self.pad_id:
                line.append((str(named(token)), INK))
        title = "swapped" if values["next_sentence_label"] else "in order"
        return Card(lines=[(title, line)], legend=[("A chosen token,", BLUE), ("(and its original).", ORANGE)])

    @classmethod
    def demo_data(cls, folder: Path) -> Demo:
        tokenizer = demo_tokenizer(folder)
        return Demo(partial(demo.sentence_pair, load_tokenizer(tokenizer)), {"tokenizer": tokenizer, "max_length": 48})


@dataclass(kw_only=True, eq=False)
class BertClassification(_Bert, Adaptive, Labelled):
    """Gives `input_ids`, `token_type_ids` and `attention_mask` int64 [B,L], `label` [B] and `idx` int64 [B].

    `label` is int64, or float32 for regression; with `multi_label`, float32 [B,classes].
    It is -1 where the data has no label column, as in a test split.
    With `transformers_format` it is called `labels` and absent there, and there is no `idx`.
    """

    defaults, tiny_model = "bert_classification", "daliload.presets.text.models.BertClassifier"
    text_fields: Sequence[str] | str | None = PRESET
    label_field: str | None = PRESET
    label_names: Sequence[str] | None = PRESET
    regression: bool | None = PRESET
    multi_label: bool | str = PRESET
    transformers_format: bool = PRESET

    def _build(self) -> None:
        super()._build()
        check_flags(transformers_format=self.transformers_format)
        if self.regression is not None:
            check_flags(regression=self.regression)
        check_multi_label(self.multi_label)
        if self.regression and self.multi_label:
            raise ValueError("A label is either a score or several classes. Turn off regression or multi_label.")
        if isinstance(self.text_fields, str):
            self.text_fields = [self.text_fields]
        if self.text_fields is not None and len(self.text_fields) not in (1, 2):
            raise ValueError(f"text_fields must name one or two columns, not {self.text_fields!r}.")
        self.text_tokenizer.enable_truncation(self.length)
        self._pad = special_id(self.text_tokenizer, *pad_tokens(self.tokenizer) or ("[PAD]", "<pad>"))

    def adapted(self, survey: Survey) -> Recipe:
        given = [name.lower() for name in (*(self.text_fields or ()), *filter(None, [self.label_field]))]
        source, columns = survey([*given, *_SINGLES, *_HALVES, *_LABELS])
        for name in given:
            if name not in columns:
                raise DataError(f"{source} has no column {name!r}. {suggestion(name, columns)}")
        recipe = copy.copy(self)
        label = given[-1] if self.label_field else next((name for name in _LABELS if name in columns), None)
        texts = [name.lower() for name in self.text_fields or _text_columns(source, columns)]
        recipe._settle(label_field=label, text_fields=texts)
        recipe.fields = dict(zip(("text", "text_pair"), map(Field, texts), strict=False))
        if label:
            recipe.fields["label"] = Field.label(label)
        elif others := [name for name in columns if name not in texts and not _NO_LABEL.fullmatch(name)]:
            setting = spelt("label_field", others[0] if len(others) == 1 else ...)
            raise DataError(
                f"{source} has no column 'label', and has {listed(others)}. If the label is there, pass {setting}."
            )
        if number := next((name for name in _NUMBERS if name in columns), None):
            recipe.fields["idx"] = Field(number)
        return recipe

    def labelling(self) -> Labelling:
        names = tuple(map(str, self.label_names or ()))
        is_a_score = False if names and not self.regression else self.regression
        return Labelling(names, self.multi_label, is_a_score, settings=("multi_label", "regression"))

    def take_labels(self, labels: Labels) -> None:
        self._commas = labels.commas
        if labels.named:
            self._settle(label_names=list(labels.classes))
        elif self.regression is None and "label" in self.fields:
            self._settle(regression=labels.scores)

    def plan(self, samples: Samples, random: Random) -> dict[str, Any]:
        texts: list[Any] = self._texts(samples, "text")
        if "text_pair" in self.fields:
            texts = list(zip(texts, self._texts(samples, "text_pair"), strict=True))
        labels, numbers = self._labels(samples), self._numbers(samples)
        encoded = self.text_tokenizer.encode_batch_fast(texts)
        ids = Ragged.of([encoding.ids for encoding in encoded])
        self._note_cut(samples, "text", np.array([bool(encoding.overflowing) for encoding in encoded]))
        batch = {
            "input_ids": ids.padded(self.length, self._pad),
            "token_type_ids": Ragged.of([encoding.type_ids for encoding in encoded]).padded(self.length, 0),
            "attention_mask": ids.filled(self.length).astype(np.int64),
        }
        if not self.transformers_format:
            return batch | {"label": labels, "idx": numbers}
        return batch | {"labels": labels} if "label" in self.fields else batch

    def check_samples(self, samples: Samples) -> dict[str, Array]:
        if self.regression or "label" not in self.fields:
            return {}
        return {"label": self._labels(samples).nonzero()[1] if self.multi_label else self._labels(samples)}

    @classmethod
    def demo_data(cls, folder: Path) -> Demo:
        return Demo(demo.labelled_pair, {"tokenizer": demo_tokenizer(folder), "max_length": 32})

    def _texts(self, samples: Samples, field: str) -> list[str]:
        return clipped(self.text_tokenizer, samples.texts(field), self.length)

    def _labels(self, samples: Samples) -> Array:
        if "label" not in self.fields:
            return np.full(len(samples), -1, np.float32 if self.regression else np.int64)
        if self.regression:
            texts = [text.replace(",", ".") if self._commas else text for text in samples.texts("label")]
            return np.array(samples.map("label", _finite, texts), np.float32)
        return samples.multi_hot("label") if self.multi_label else samples.integers("label")

    def _numbers(self, samples: Samples) -> Array:
        """A sample's own number if it has one, and else its place."""
        stored = samples.texts("idx") if "idx" in self.fields else [""] * len(samples)
        own = (int(found[1]) if (found := _WHOLE.fullmatch(text)) else None for text in stored)
        return np.array([place if n is None else n for n, place in zip(own, samples.numbers, strict=True)], np.int64)


def _finite(text: str) -> float:
    if not abs(value := as_number(text)) < 1e38:
        raise ValueError(f"{text[:40]!r} is not a finite number")
    return value


def _text_columns(source: str, columns: Sequence[str]) -> Sequence[str]:
    """The one known pair, or the one known column. Formats such as TFRecord keep no order of their own."""
    if len(pairs := [pair for pair in _PAIRS if set(pair) <= set(columns)]) == 1:
        return pairs[0]
    known = [name for name in columns if name in (*_SINGLES, *_HALVES)]
    if len(known) != 1 or known[0] not in _SINGLES:
        example = (known or [name for name in columns if name not in _LABELS] or columns)[:2]
        raise DataError(
            f"{source} has the columns {listed(columns, 40)}. Name the one or two to read, as in "
            f"{spelt('text_fields', example)}."
        )
    return known
