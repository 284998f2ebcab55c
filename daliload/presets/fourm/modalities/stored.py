"""Modalities that are stored as the model takes them: token ids, embeddings and captions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from daliload.base.arrays import Array, Ragged
from daliload.base.errors import check_count
from daliload.presets.fourm.modalities.base import Batch, Modality, Tokens
from daliload.recipes.fields import Field
from daliload.recipes.text.captions import pick, read_captions
from daliload.recipes.text.tokenizer import clipped

_LARGEST_ID = 2**31 - 1


def check_crop_count(found: int, stored: int) -> None:
    if found != stored:
        raise ValueError(
            f"it has tokens for {found} crops, and crop_settings has {stored}: "
            "they were made with other crop settings than those stored, so tokenize again"
        )


@dataclass(kw_only=True)
class _StoredIds(Modality):
    pretokenized = True

    def _rows(self, batch: Batch) -> Any:
        """Each sample's ids for its crop, flat: [batch, n] if all are alike, or else a list."""
        samples, geometry, stored = batch.samples, batch.geometry, batch.samples.arrays(self.field)
        alike = isinstance(stored, np.ndarray) and stored.ndim > 2 and stored.dtype.kind in "iu"
        if alike and (geometry.stored_crops == len(stored[0])).all():
            return np.asarray(stored)[np.arange(len(samples)), geometry.choices].reshape(len(samples), -1)

        def row(table: Array, choice: int, crops: int) -> Array:
            if table.dtype.kind not in "iu" or table.ndim < 2:
                raise ValueError(f"it is {table.dtype} {list(table.shape)}, and tokens are integers [crops, tokens]")
            check_crop_count(len(table), crops)
            return table[choice].reshape(-1)

        return samples.map(self.field, row, stored, geometry.choices.tolist(), geometry.stored_crops.tolist())

    def _reject_outside(self, batch: Batch, outside: Array) -> None:
        batch.samples.reject(
            self.field, outside, f"it has ids outside its vocabulary of {self.vocab_size or _LARGEST_ID}"
        )


@dataclass(kw_only=True)
class ImageTokens(_StoredIds):
    type = "img"

    def read(self, batch: Batch) -> Array:
        rows = self._rows(batch)
        if not isinstance(rows, np.ndarray) or rows.shape[1] != self.max_tokens:
            rows = np.array(batch.samples.map(self.field, self._whole, rows))
        self._reject_outside(batch, (rows.min(axis=1) < 0) | (rows.max(axis=1) >= (self.vocab_size or _LARGEST_ID)))
        return rows.astype(np.int64)

    def _whole(self, row: Array) -> Array:
        if len(row) != self.max_tokens:
            raise ValueError(f"it has {len(row)} tokens a crop, and {self.name} has {self.max_tokens}")
        return row.astype(np.int64)


@dataclass(kw_only=True)
class TokenSequence(_StoredIds):
    type = "seq_token"
    vocab_offset: int = 0

    def read(self, batch: Batch) -> Tokens:
        ids = Ragged.of_arrays(self._rows(batch))
        self._reject_outside(batch, ids.rows_with((ids.values < 0) | (ids.values >= (self.vocab_size or _LARGEST_ID))))
        return Tokens(Ragged(ids.values + self.vocab_offset, ids.bounds))


@dataclass(kw_only=True)
class ClassIndex(Modality):
    """From `cls`, or from the place of a sample's subfolder among the sorted ones."""

    def stored_as(self) -> Field:
        return Field(self.field, "cls")

    def read(self, batch: Batch) -> Array:
        return batch.samples.integers(self.field)


def _caption_choices(batch: Batch, name: str) -> Array:
    return batch.geometry.choices if batch.aligned_captions else batch.random.integers(f"{name} choice", 2**31)


@dataclass(kw_only=True)
class Text(Modality):
    """A caption as a string."""

    def stored_as(self) -> Field:
        return Field(self.field, "text", extensions=("txt",)) if self.field == "caption" else Field(self.field)

    def read(self, batch: Batch) -> Any:
        choices = _caption_choices(batch, self.name)
        return read_captions(batch.samples, self.field, choices, wrap=not batch.aligned_captions)


@dataclass(kw_only=True)
class Caption(Text):
    type = "seq"

    def read(self, batch: Batch) -> Tokens:
        texts = clipped(batch.vocabulary.tokenizer, super().read(batch), self.max_tokens + 1)
        return Tokens(batch.vocabulary.words.encode(texts))


@dataclass(kw_only=True)
class Embedding(Modality):
    type = "seq_emb"
    dim: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count(f"dim of {self.name}", self.dim)

    def read(self, batch: Batch) -> list[Array]:
        def valid_rows(arrays: list[Array], choice: int) -> Array:
            rows, valid = arrays
            if (
                rows.ndim != 3
                or rows.shape != (*valid.shape, self.dim)
                or {rows.dtype.kind, valid.dtype.kind} - set("biuf")
            ):
                raise ValueError(
                    f"emb is {list(rows.shape)} and mask_valid {list(valid.shape)}, not [n, L, {self.dim}] and [n, L]"
                )
            number = pick(len(rows), choice, not batch.aligned_captions, "embeddings")
            return rows[number, valid[number] != 0]

        stored = batch.samples.archives(self.field, "emb", "mask_valid")
        return batch.samples.map(self.field, valid_rows, stored, _caption_choices(batch, self.name).tolist())
