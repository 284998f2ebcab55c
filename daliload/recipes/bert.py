"""BERT: masked language modelling with sentence-order prediction, and GLUE-style classification."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from daliload.base.arrays import Array, Ragged
from daliload.base.draws import Random
from daliload.base.errors import DataError, check_count, check_flags, check_fraction, listed, suggestion
from daliload.masking.tokens import mask_tokens, order_segments
from daliload.recipes.base import Adaptive, Recipe, Survey, Surveyor
from daliload.recipes.fields import Field
from daliload.recipes.presets import PRESET, Preset
from daliload.recipes.samples import Samples
from daliload.recipes.tokenizer import clipped, load_tokenizer, special_id
from daliload.sources.content.values import as_number

IGNORED = -100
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
)
# GLUE's own files carry more text columns than the sentences.
_GLUE_EXTRAS = {"genre", "filename", "year", "source1", "source2", "promptid", "pairid", "source", "notes"}


@dataclass(kw_only=True, eq=False)
class BertPretraining(Preset):
    """Gives `input_ids` and `token_type_ids` [B,L], `next_sentence_label` [B], and the masked tokens.

    Those are `masked_lm_positions`, `masked_lm_ids` and float32 `masked_lm_weights` [B,max_predictions]; or, with
    `transformers_format`, `labels` and `attention_mask` [B,L]. All others are int64.
    """

    defaults = "bert_pretraining"
    tokenizer: Any = PRESET
    max_length: int = PRESET
    max_predictions: int = PRESET
    mask_rate: float = PRESET
    transformers_format: bool = PRESET

    def _build(self) -> None:
        check_count("max_length", self.max_length, 5)
        check_count("max_predictions", self.max_predictions)
        check_fraction("mask_rate", self.mask_rate)
        check_flags(transformers_format=self.transformers_format)
        self.text_tokenizer = tokenizer = load_tokenizer(self.tokenizer)
        self._special = np.array([special_id(tokenizer, name) for name in ("[CLS]", "[SEP]", "[PAD]")])
        self._mask, self.vocab_size = special_id(tokenizer, "[MASK]"), tokenizer.get_vocab_size()
        self.pad_id = int(self._special[2])
        self.fields = {"input_ids": Field("input_ids")}

    def plan(self, samples: Samples, random: Random) -> dict[str, Any]:
        stored, swap = samples.sequences("input_ids"), random.chance("swap", 0.5)
        outside = stored.rows_with((stored.values < 0) | (stored.values >= self.vocab_size))
        samples.reject("input_ids", outside, f"it has ids outside the tokenizer's {self.vocab_size}")
        cls, sep, pad = self._special.tolist()
        ids, types, segments = order_segments(stored, swap, self.max_length, cls, sep, pad)
        samples.reject("input_ids", segments == 0, "it does not start with this tokenizer's [CLS] and end with [SEP]")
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

    def absent(self, key: str) -> Any:
        return IGNORED if key == "labels" else 0


@dataclass(kw_only=True, eq=False)
class BertClassification(Preset, Adaptive):
    """Gives `input_ids`, `token_type_ids` and `attention_mask` int64 [B,L], `label` [B] and `idx` int64 [B].

    `label` is int64, or float32 for regression. It is -1 where the data has no label column, as in a test split.
    With `transformers_format` it is called `labels` and absent there, and there is no `idx`.
    """

    defaults = "bert_classification"
    tokenizer: Any = PRESET
    max_length: int = PRESET
    text_fields: Sequence[str] | str | None = PRESET
    label_field: str | None = PRESET
    label_names: Sequence[str] | None = PRESET
    regression: bool | None = PRESET
    transformers_format: bool = PRESET

    def _build(self) -> None:
        check_count("max_length", self.max_length, 5)
        check_flags(transformers_format=self.transformers_format)
        if self.regression is not None:
            check_flags(regression=self.regression)
        if isinstance(self.text_fields, str):
            self.text_fields = [self.text_fields]
        if self.text_fields is not None and len(self.text_fields) not in (1, 2):
            raise ValueError(f"text_fields must name one or two columns, not {self.text_fields!r}.")
        self.text_tokenizer = load_tokenizer(self.tokenizer)
        self.text_tokenizer.enable_truncation(self.max_length)
        self._pad, self.vocab_size = (
            special_id(self.text_tokenizer, "[PAD]", "<pad>"),
            self.text_tokenizer.get_vocab_size(),
        )

    def adapted(self, data: Surveyor) -> Recipe:
        survey, recipe = data.survey(), copy.copy(self)
        for name in (*(self.text_fields or ()), *filter(None, [self.label_field])):
            if name.lower() not in survey.kinds:
                raise DataError(f"{survey.label} has no column {name!r}. {suggestion(name.lower(), survey.kinds)}")
        label = self.label_field or next((name for name in _LABELS if name in survey.kinds), None)
        label = label and label.lower()
        texts = [name.lower() for name in self.text_fields or _text_columns(survey, label)]
        recipe._settle(label_field=label, text_fields=texts)
        number = next((name for name in _NUMBERS if survey.kinds.get(name) == "int"), None)
        names = {"text": texts[0], "text_pair": texts[1] if len(texts) > 1 else None, "label": label, "idx": number}
        recipe.fields = {key: Field(name) for key, name in names.items() if name}
        if label is None:
            if (
                unused := survey.kinds.keys()
                - {*texts, *_NUMBERS, *_GLUE_EXTRAS, "id", "#1 id", "#2 id", "__key__"}
                - {name for name in survey.kinds if name.endswith("_parse")}
            ):
                raise DataError(
                    f"{survey.label} has no column 'label'. Name it with label_field: {listed(sorted(unused))}?"
                )
        elif survey.kinds[label] == "text" and self.label_names is None:
            recipe._settle(label_names=data.classes(Field(label)))
        elif self.regression is None:
            recipe._settle(regression=survey.kinds[label] == "float" and self.label_names is None)
        return recipe

    def plan(self, samples: Samples, random: Random) -> dict[str, Any]:
        texts: list[Any] = self._texts(samples, "text")
        if "text_pair" in self.fields:
            texts = list(zip(texts, self._texts(samples, "text_pair"), strict=True))
        labels, numbers = self._labels(samples), samples.integers("idx") if "idx" in self.fields else samples.numbers
        encoded = self.text_tokenizer.encode_batch_fast(texts)
        ids = Ragged.of([found.ids for found in encoded])
        batch = {
            "input_ids": ids.padded(self.max_length, self._pad),
            "token_type_ids": Ragged.of([found.type_ids for found in encoded]).padded(self.max_length, 0),
            "attention_mask": ids.filled(self.max_length).astype(np.int64),
        }
        if not self.transformers_format:
            return batch | {"label": labels, "idx": numbers}
        return batch | {"labels": labels} if "label" in self.fields else batch

    def _texts(self, samples: Samples, field: str) -> list[str]:
        return clipped(self.text_tokenizer, samples.texts(field), self.max_length)

    def _labels(self, samples: Samples) -> Array:
        if "label" not in self.fields:
            return np.full(len(samples), -1, np.float32 if self.regression else np.int64)
        if self.regression:
            return np.array(samples.map("label", _finite, samples.texts("label")), np.float32)
        if self.label_names is None:
            return samples.integers("label")
        ids = {str(name): number for number, name in enumerate(self.label_names)}

        def number(name: str) -> int:
            if name.strip() not in ids:
                raise ValueError(f"{name!r} is not among the labels {listed(ids)}")
            return ids[name.strip()]

        return np.array(samples.map("label", number, samples.texts("label")), np.int64)


def _finite(text: str) -> float:
    if not abs(value := as_number(text)) < 1e38:
        raise ValueError(f"{text[:40]!r} is not a finite number")
    return value


def _text_columns(survey: Survey, label: str | None) -> Sequence[str]:
    texts = [
        name
        for name, kind in survey.kinds.items()
        if kind == "text" and name not in (label, "__key__", "id", *_NUMBERS)
    ]
    if len(texts) > 2 or {"source", "notes", "sentence"} <= survey.kinds.keys():
        extras = [name for name in texts if name in _GLUE_EXTRAS or name.endswith("_parse") or name[:-1] == "label"]
        texts = [name for name in texts if name not in extras] or texts
    if len(pairs := [pair for pair in _PAIRS if set(pair) <= set(texts)]) == 1:
        return pairs[0]  # Formats such as TFRecord keep no order of their own.
    if len(texts) not in (1, 2):
        found = f"the text columns {listed(texts)}" if texts else f"no text column among {listed(survey.kinds)}"
        raise DataError(
            f"{survey.label} has {found}. Which one or two should be read? Name them with text_fields=[...]."
        )
    return texts
