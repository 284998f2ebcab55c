"""LayoutLMv3: masked language, masked image and word-patch alignment labels for document pages."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import pre_tokenizers

from daliload.base.arrays import Array
from daliload.base.draws import Random
from daliload.base.errors import check_count, check_flags, check_fraction
from daliload.masking.patches import hide_blocks
from daliload.masking.tokens import hide_poisson_spans
from daliload.pixels.views import Crops
from daliload.presets.images.base import ImagePreset
from daliload.presets.text import demo
from daliload.recipes.crops import whole_image
from daliload.recipes.fields import Field
from daliload.recipes.hooks.cards import (
    BLUE,
    GREEN,
    RED,
    Card,
    Row,
    outline,
    picture,
    token_colors,
)
from daliload.recipes.hooks.demo import Demo, demo_tokenizer
from daliload.recipes.hooks.scenes import CODES
from daliload.recipes.preset import PRESET
from daliload.recipes.samples import Samples
from daliload.recipes.text.tokenizer import load_tokenizer, special_id
from daliload.recipes.text.words import Words
from daliload.sources.content.extensions import IMAGE_EXTENSIONS
from daliload.sources.labels import IGNORED

SCALE = 1000
_COLUMNS = ("text", "x", "y", "x2", "y2")


@dataclass(kw_only=True, eq=False)
class LayoutLMv3(ImagePreset):
    """One random page of a document.

    Gives `input_ids`, `attention_mask`, `text_labels` and `wpa_labels` int64 [B,L], `bbox` [B,L,4], `pixel_values`
    float32 [B,3,S,S], `image_labels` [B,1 + grid * grid] and `doc_id` [B].
    """

    defaults, tiny_model = "layoutlmv3", "daliload.presets.text.models.Layout"
    tokenizer: Any = PRESET
    max_length: int = PRESET
    size: int = PRESET
    grid: int = PRESET
    image_vocab_size: int = PRESET
    boxes_in_pixels: bool = PRESET
    span_probability: float = PRESET
    span_length: float = PRESET
    image_mask_rate: float = PRESET
    min_block: int = PRESET
    min_aspect: float = PRESET
    wpa_threshold: float = PRESET

    def _build(self) -> None:
        for name in ("size", "image_vocab_size", "min_block"):
            check_count(name, getattr(self, name))
        check_count("max_length", self.max_length, 3)
        for name in ("span_probability", "image_mask_rate", "min_aspect", "wpa_threshold"):
            check_fraction(name, getattr(self, name))
        if not self.min_aspect or not isinstance(self.span_length, int | float) or not 0 < self.span_length < 500:
            raise ValueError("min_aspect must be above 0, and span_length between 0 and 500.")
        check_flags(boxes_in_pixels=self.boxes_in_pixels)
        self.text_tokenizer = load_tokenizer(self.tokenizer)
        if isinstance(self.text_tokenizer.pre_tokenizer, pre_tokenizers.ByteLevel):
            self.text_tokenizer.pre_tokenizer.add_prefix_space = True
        spellings = (("<s>", "[CLS]"), ("</s>", "[SEP]"), ("<pad>", "[PAD]"), ("<mask>", "[MASK]"))
        self._start, self._end, self.pad_id, self._mask = (
            special_id(self.text_tokenizer, *names) for names in spellings
        )
        self.vocab_size = self.text_tokenizer.get_vocab_size()
        self._words = Words(self.text_tokenizer)
        self.fields = {
            "page_ids": Field("page_ids"),
            "image": Field(extensions=IMAGE_EXTENSIONS, parts=True),
            "word": Field(extensions=("word",), parts=True),
            "image_tokens": Field(extensions=("image_tokens",), parts=True),
        }
        self.views = {"pixel_values": self._view("image", size=self.size, mean=0.5, std=0.5, grid=self.grid)}

    def plan(self, samples: Samples, random: Random) -> dict[str, Any]:
        documents = np.array(samples.map("page_ids", _document_id, samples.keys), np.int64)
        pages = samples.map("page_ids", _page, samples.json("page_ids", list[int | str]), random.uniform("page"))
        tables = samples.map("word", _read_words, samples.json("word", parts=pages))
        stored = samples.json("image_tokens", list[int | list[int]], pages)
        image_tokens = np.array(samples.map("image_tokens", self._image_tokens, stored))
        sizes = samples.sizes("image", pages)
        if not self.boxes_in_pixels:
            beyond = np.array([corners.max(initial=0) > 1.05 * SCALE for _, corners in tables])
            samples.reject("word", beyond, "its boxes go beyond 1000; if they are in pixels, pass boxes_in_pixels=True")
        ids, boxes, whole_lengths = self._encode(tables, sizes)
        cause = f"its page has more than {self.max_length} tokens, and is cut to that"
        samples.note_cut("word", whole_lengths > self.max_length, cause)
        lengths = np.minimum(whole_lengths, self.max_length)
        places = np.arange(self.max_length)
        words = (places > 0) & (places < lengths[:, None] - 1)
        masked = hide_poisson_spans(words, float(self.span_probability), float(self.span_length), random.keys("text"))
        most = int(self.image_mask_rate * self.grid**2)
        hidden = hide_blocks(self.grid, most, self.min_block, float(self.min_aspect), random.keys("image"))
        image_labels = np.full((len(samples), 1 + self.grid**2), IGNORED)
        image_labels[:, 1:] = np.where(hidden.reshape(len(samples), -1), image_tokens, IGNORED)
        unaligned = hidden_shares(boxes, hidden, self.size) > self.wpa_threshold
        return {
            "input_ids": np.where(masked, self._mask, ids),
            "attention_mask": (places < lengths[:, None]).astype(np.int64),
            "bbox": boxes,
            "text_labels": np.where(masked, ids, IGNORED),
            "pixel_values": Crops(whole_image(sizes), hidden=hidden),
            "image_labels": image_labels,
            "wpa_labels": np.where(masked | ~boxes.any(axis=2), IGNORED, unaligned.astype(np.int64)),
            "doc_id": documents,
        }

    def preview_card(self, row: Row) -> Card:
        values, used = row.values, row.values["bbox"].any(axis=1)
        page = picture(values["pixel_values"], self.views["pixel_values"], 448)
        colors = [{0: GREEN, 1: RED, IGNORED: BLUE}[label] for label in values["wpa_labels"][used].tolist()]
        for box, color in zip(values["bbox"][used], colors, strict=True):
            outline(page, box / SCALE, color)
        labels = token_colors((values["image_labels"][1:] + 1).clip(0).reshape(self.grid, -1), 448, zero_is_black=True)
        pieces = [self.text_tokenizer.decode([token], False).strip() for token in values["input_ids"][used].tolist()]
        legend = [("Words are aligned,", GREEN), ("unaligned,", RED), ("or masked.", BLUE)]
        return Card(
            [("pixel_values", page), ("image_labels", labels)],
            [("text", list(zip(pieces, colors, strict=True)))],
            legend,
        )

    @classmethod
    def demo_data(cls, folder: Path) -> Demo:
        return Demo(demo.document, {"tokenizer": demo_tokenizer(folder), "max_length": 96, "image_vocab_size": CODES})

    def _image_tokens(self, stored: list[Any]) -> Array:
        tokens = np.array(stored).reshape(-1)
        if len(tokens) != self.grid**2:
            raise ValueError(f"it has {len(tokens)} ids, and grid={self.grid} needs {self.grid**2}")
        if tokens.min() < 0 or tokens.max() >= self.image_vocab_size:
            raise ValueError(f"it has ids outside image_vocab_size={self.image_vocab_size}")
        return tokens.astype(np.int64)

    def _encode(self, tables: list[tuple[list[str], Array]], sizes: Array) -> tuple[Array, Array, Array]:
        """The ids [B,L], their boxes [B,L,4], and each row's length before it was cut."""
        ids = np.full((len(tables), self.max_length), self.pad_id)
        boxes = np.zeros((*ids.shape, 4), np.int64)
        lengths = np.empty(len(tables), np.int64)
        for row, (words, corners) in enumerate(tables):
            pieces = self._words.each(words)
            lengths[row] = len(pieces.values) + 2
            count = min(len(pieces.values), self.max_length - 2)
            if self.boxes_in_pixels:
                corners = SCALE * corners / sizes[row, [1, 0, 1, 0]]
            ids[row, 0] = self._start
            ids[row, 1 : count + 1] = pieces.values[:count]
            ids[row, count + 1] = self._end
            boxes[row, 1 : count + 1] = corners.clip(0, SCALE)[pieces.owners[:count]]
        return ids, boxes, lengths


def hidden_shares(boxes: Array, hidden: Array, size: int) -> Array:
    """The share of each box [B,L,4] (x0, y0, x1, y1 of 1000) that lies in hidden patches. 0 for a box without area."""
    corners, grid = np.rint(boxes * size / SCALE).astype(np.float32), hidden.shape[1]
    edges = np.arange(grid + 1, dtype=np.float32) * (size // grid)
    across, down = (
        np.diff(edges.clip(corners[..., axis, None], corners[..., axis + 2, None]), axis=2) for axis in (0, 1)
    )
    covered = ((down @ hidden.astype(np.float32)) * across).sum(axis=2, dtype=float)
    return covered / np.maximum(across.sum(axis=2) * down.sum(axis=2), 1)


def _document_id(key: str) -> int:
    if not (digits := re.search(r"\d+$", key)) or int(digits[0]) >= 2**63:
        raise ValueError("its key does not end in a document id of up to 18 digits")
    return int(digits[0])


def _page(pages: list[int | str], draw: float) -> str:
    if not pages:
        raise ValueError("the document has no pages")
    return str(pages[int(draw * len(pages))])


def _read_words(table: Any) -> tuple[list[str], Array]:
    """The words of a table as pandas writes it, and their boxes, float [words, 4]."""
    try:
        if isinstance(table, list):
            columns = [[record[name] for record in table] for name in _COLUMNS]
        elif not table or isinstance(table["text"], list):
            columns = [table[name] if table else [] for name in _COLUMNS]
        else:
            rows = sorted(table["text"], key=int)
            columns = [list(map(table[name].__getitem__, rows)) for name in _COLUMNS]
        words, boxes = columns[0], np.array(columns[1:], float).T.reshape(len(columns[0]), 4)
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError):
        raise ValueError(f"it is not a table with the columns {', '.join(_COLUMNS)}, by column or as records") from None
    if None in words:
        boxes, words = boxes[[word is not None for word in words]], [word for word in words if word is not None]
    if not np.isfinite(boxes).all():
        raise ValueError("a word's box is null")
    return list(map(str, words)), boxes
