"""The recipe: conversations to rows of tokens, labels, positions and images."""

import os
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from daliload.base.arrays import Array, Ragged
from daliload.base.draws import Random
from daliload.base.errors import check_choice, check_count, check_flags, require
from daliload.pixels.views import Crops, View
from daliload.presets.vlm import demo
from daliload.presets.vlm.cards import conversation_card
from daliload.presets.vlm.chat import Chat, Text
from daliload.presets.vlm.conversations import ASSISTANT, USER, Turn, read_turns
from daliload.presets.vlm.families import Qwen, Size, family_of, pixel_settings
from daliload.recipes.captions import read_captions
from daliload.recipes.fields import CAPTION, CONVERSATION, Field
from daliload.recipes.hooks.cards import (
    Card,
    Row,
)
from daliload.recipes.hooks.demo import Demo, demo_tokenizer
from daliload.recipes.preset import PRESET, Preset
from daliload.recipes.samples import Samples
from daliload.sources.labels import IGNORED

_GRIDS, _LENGTHS = "image_grid_thw", "sample lengths"
_UNLIMITED = 2**31
_LONGEST_TOKEN = 256  # characters; a text that is longer for each token of a row is not even tokenized


class _Limits(NamedTuple):
    max_length: int
    max_images: int
    samples: int


class _Conversation(NamedTuple):
    """As much of one as is used."""

    text: Text
    outputs: list[tuple[Size, ...]]  # for each of its images
    length: int
    shortened: bool


@dataclass(kw_only=True, eq=False)
class Vlm(Preset):
    """Gives what `model(**batch)` takes: `input_ids`, `labels`, `position_ids`, the pixels, and `use_cache=False`."""

    defaults, row_wise, tiny_model = "vlm", False, "daliload.presets.vlm.models.Chatter"
    processor: Any = PRESET
    max_length: int = PRESET
    packing: bool = PRESET
    max_images: int | None = PRESET
    too_long: str = PRESET
    prompt: str | None = PRESET
    flatten: bool = PRESET
    dtype: str = PRESET
    exif_transpose: bool = PRESET

    def _build(self) -> None:
        check_count("max_length", self.max_length)
        check_flags(packing=self.packing, flatten=self.flatten)
        check_choice("too_long", self.too_long, ("drop_turns", "leave_out"))
        check_choice("dtype", str(self.dtype).removeprefix("torch."), ("float32", "float16", "bfloat16"))
        if self.max_images is not None:
            check_count("max_images", self.max_images)
        if not isinstance(self.prompt, str | None):
            raise ValueError(f"prompt must be a text, not {self.prompt!r}.")
        processor = _loaded(self.processor)
        self.family = family_of(processor)
        self._chat = Chat(processor, self.family)
        self.text_tokenizer, self.image_id = self._chat.tokenizer, self._chat.image_id
        self.vocab_size = max(self.text_tokenizer.get_vocab().values()) + 1
        fillers = processor.tokenizer.pad_token_id, processor.tokenizer.eos_token_id, 0, 1
        self.pad_id = next(token for token in fillers if token not in (None, self.image_id))
        self._image_ids: dict[tuple[Size, ...], Array] = {}
        self._most_images = self.max_images or _UNLIMITED
        self.capacity = _Limits(self.max_length, self._most_images, _UNLIMITED if self.packing else 1)
        words = CONVERSATION if self.prompt is None else CAPTION
        self.fields = {"images": Field.images(), "conversation": words, "id": Field.key("id")}
        shared = {"dtype": self.dtype, "exif_transpose": self.exif_transpose, **pixel_settings(processor)}
        self.views = {"pixel_values": View("images", on_white=True, pieces=self.family.pieces, **shared)}

    def lengths_key(self) -> Any:
        return self._chat.key, vars(self.family), self.too_long, self.prompt, self.exif_transpose

    def lengths(self, samples: Samples) -> Array:
        found = self._conversations(samples, samples.all_sizes("images"))
        cause = "it is too long for a row, so its last turns are dropped"
        samples.warn("conversation", np.array([own.shortened for own in found]), cause)
        return np.array([(own.length, len(own.outputs), 1) for own in found])

    def plan(self, samples: Samples, random: Random) -> dict[str, Any]:
        sizes = samples.all_sizes("images")
        found = self._conversations(samples, sizes)
        too_long = np.array([not self._fits(own) for own in found])
        samples.reject("conversation", too_long, "it has grown too long for a row since it was measured")
        ids, labels, positions = zip(*samples.map("conversation", self._sequences, found), strict=True)
        join = partial(samples.joined, "conversation")
        batch: dict[str, Any] = {
            "input_ids": join(ids, self.max_length, self.pad_id),
            "labels": join(labels, self.max_length, IGNORED),
            "position_ids": join(positions, self.max_length, 0),
        }
        lengths: list[list[int]] = [[] for _ in batch["input_ids"]]
        grids: list[list[Any]] = [[] for _ in lengths]
        for row, own, tokens in zip(samples.rows.tolist(), found, ids, strict=True):
            lengths[row].append(len(tokens))
            grids[row] += [(1, *(side // self.family.pieces.side for side in outputs[0])) for outputs in own.outputs]
        for row, own_lengths in zip(batch["position_ids"], lengths, strict=True):
            if padding := self.max_length - sum(own_lengths):  # which counts as one more sample
                row[-padding:] = np.arange(padding)[:, None]
                own_lengths.append(padding)
        if isinstance(self.family, Qwen):
            batch |= {"mm_token_type_ids": (batch["input_ids"] == self.image_id).astype(np.int64), _GRIDS: grids}
        return batch | {"pixel_values": self._crops(found, sizes), _LENGTHS: lengths}

    def finish(self, batch: dict[str, Any]) -> dict[str, Any]:
        lengths = [length for row in batch.pop(_LENGTHS) for length in row]
        if self.flatten:
            for key in batch.keys() & {"input_ids", "labels", "position_ids", "mm_token_type_ids"}:
                batch[key] = batch[key].flatten(0, 1)[None]
            if self.family.pieces.per_row:
                batch["pixel_values"] = batch["pixel_values"].flatten(0, 1)[None]
            bounds = batch["input_ids"].new_tensor([0, *accumulate(lengths)]).int()
            batch |= {"cu_seq_lens_q": bounds, "cu_seq_lens_k": bounds}
            batch |= {"max_length_q": max(lengths), "max_length_k": max(lengths)}
        if isinstance(self.family, Qwen):
            batch["position_ids"] = batch["position_ids"].permute(2, 0, 1).contiguous()
            batch["pixel_values"] = batch["pixel_values"].flatten(1)
            batch[_GRIDS] = batch["input_ids"].new_tensor([grid for row in batch[_GRIDS] for grid in row])
        else:
            batch["position_ids"] = batch["position_ids"][..., 0]
        if not batch["pixel_values"].numel():
            batch = {key: value for key, value in batch.items() if key not in ("pixel_values", _GRIDS)}
        # With a cache, transformers does not look for the samples' bounds, and they would see one another.
        return batch | {"use_cache": False}

    def preview_card(self, row: Row) -> Card:
        return conversation_card(row, self)

    @classmethod
    def demo_data(cls, folder: Path) -> Demo:
        if not (processor := folder / "processor").exists():
            demo.write_processor(demo_tokenizer(folder), processor)
        return Demo(demo.conversation, {"processor": str(processor), "max_length": 128})

    def _conversations(self, samples: Samples, sizes: Ragged) -> list[_Conversation]:
        outputs = samples.map("images", lambda own: [self.family.outputs(*size) for size in own.tolist()], sizes.rows())
        if self.prompt is None:
            turns = samples.map("conversation", read_turns, samples.records("conversation"), map(len, outputs))
        else:
            samples.reject("images", sizes.lengths == 0, "the sample has a caption, and no image")
            # A length may not depend on a draw, so of several captions the first is taken.
            captions = read_captions(samples, "conversation", np.zeros(len(samples), int), wrap=True)
            turns = [
                [Turn(USER, [*[None] * len(own), self.prompt]), Turn(ASSISTANT, [caption])]
                for own, caption in zip(outputs, captions, strict=True)
            ]
        return samples.map("conversation", self._fitted, turns, outputs)

    def _fitted(self, turns: list[Turn], outputs: list[tuple[Size, ...]]) -> _Conversation:
        """The whole conversation if it fits, or if no start of it that ends with an answer does."""

        def start(count: int) -> _Conversation:
            text = self._chat.text(turns[:count])
            shown, least = outputs[: text.images], len(text.content) // _LONGEST_TOKEN
            length = least if least > self.max_length else self._chat.count(text)
            return _Conversation(
                text, shown, length + sum(len(self._ids_of(own)) - 1 for own in shown), count < len(turns)
            )

        whole = start(len(turns))
        if self._fits(whole) or self.too_long == "leave_out":
            return whole
        ends = [count for count, turn in enumerate(turns[:-1], 1) if turn.role == ASSISTANT]
        fitting = bisect_left(ends, True, key=lambda count: not self._fits(start(count)))
        return start(ends[fitting - 1]) if fitting else whole

    def _fits(self, conversation: _Conversation) -> bool:
        return conversation.length <= self.max_length and len(conversation.outputs) <= self._most_images

    def _ids_of(self, outputs: tuple[Size, ...]) -> Array:
        if (ids := self._image_ids.get(outputs)) is None:
            text = self.family.text(outputs)
            if isinstance(self.family, Qwen):  # whose images have too many sizes to keep them all
                return np.broadcast_to(self.image_id, len(text) // len(self.family.image_token))
            ids = self._image_ids[outputs] = np.array(self.text_tokenizer.encode(text, add_special_tokens=False).ids)
        return ids

    def _sequences(self, conversation: _Conversation) -> tuple[Array, Array, Array]:
        """The ids, the labels, and the positions [tokens, 1], or for Qwen [tokens, 4]."""
        short, answered = self._chat.tokens(conversation.text)
        places, images = (short == self.image_id).nonzero()[0], list(map(self._ids_of, conversation.outputs))
        uses = np.ones_like(short)
        uses[places], answered[places], answered[0] = list(map(len, images)), False, False
        ids, starts = short.repeat(uses), (uses.cumsum() - uses)[places].tolist()
        for start, image in zip(starts, images, strict=True):
            ids[start : start + len(image)] = image
        positions = np.arange(len(ids))[:, None]
        if isinstance(self.family, Qwen):
            blocks = [np.array(outputs[0]) // self.family.block for outputs in conversation.outputs]
            positions = np.column_stack([positions, _rotary_positions(len(ids), starts, blocks)])
        return ids, np.where(answered.repeat(uses), ids, IGNORED), positions

    def _crops(self, conversations: Sequence[_Conversation], sizes: Ragged) -> Crops:
        entries = [
            (first + number, *size)
            for first, own in zip(sizes.bounds.tolist(), conversations, strict=False)
            for number, outputs in enumerate(own.outputs)
            for size in outputs
        ]
        table = np.array(entries, np.int64).reshape(-1, 3)
        return Crops(self.family.boxes(sizes.values[table[:, 0]]), image=table[:, 0], size=table[:, 1:])


def _rotary_positions(length: int, starts: Sequence[int], blocks: Sequence[Array]) -> Array:
    """[length, 3]. Text counts up in all three; an image's tokens have its start, plus their row and column."""
    positions = np.tile(np.arange(length)[:, None], 3)
    for start, (rows, columns) in zip(starts, blocks, strict=True):
        end = start + rows * columns
        positions[start:end] = positions[start, 0] + np.indices((1, rows, columns)).reshape(3, -1).T
        positions[end:] -= rows * columns - max(rows, columns)
    return positions


def _loaded(processor: Any) -> Any:
    if not isinstance(processor, str | os.PathLike):
        return processor
    transformers = require("transformers", "vlm", "The vlm recipe")
    try:
        return transformers.AutoProcessor.from_pretrained(os.path.expanduser(processor), trust_remote_code=False)
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise ValueError(
            f"processor={os.fspath(processor)!r} cannot be loaded ({cause}). Give a Hub name or a folder."
        ) from None
