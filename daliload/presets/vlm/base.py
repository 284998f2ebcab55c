"""What the presets of conversations share: a processor, the records, their tokens and their images."""

import math
import os
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from daliload.base.arrays import Array, Ragged
from daliload.base.draws import Random
from daliload.base.errors import check_choice, check_count, check_flags, require
from daliload.pixels.views import Crops, View
from daliload.presets.vlm import agreement, demo
from daliload.presets.vlm.cards import conversation_card
from daliload.presets.vlm.chat import PROBE, Chat, Text
from daliload.presets.vlm.conversations import ASSISTANT, USER, VIDEO, Conversation, Turn
from daliload.presets.vlm.families import Picture, Qwen, Size, family_of, pixel_settings
from daliload.presets.vlm.filming import filming_of
from daliload.presets.vlm.qwen import Grid, pixel_keys
from daliload.presets.vlm.records import RECORD, RECORDING, conversation_of
from daliload.recipes.abilities import ModelChecking, Reshaping
from daliload.recipes.fields import CAPTION, Field
from daliload.recipes.hooks.cards import (
    Card,
    Row,
)
from daliload.recipes.hooks.demo import Demo, demo_tokenizer
from daliload.recipes.preset import PRESET, Preset
from daliload.recipes.samples import Samples
from daliload.recipes.text.captions import read_captions
from daliload.sources.labels import IGNORED

_GRIDS = "grids"
_UNLIMITED = 2**31
_LONGEST_TOKEN = 256  # characters; a text that is longer for each token of a row is not even tokenized


class Shown(NamedTuple):
    """A sample's images and videos, in the order of their places."""

    pictures: list[Picture]
    videos: list[str]  # the text that stands for each


class _Limits(NamedTuple):
    max_length: int
    max_images: int
    samples: int


class Fitted(NamedTuple):
    """As much of a sample as is used."""

    texts: list[Text]  # one, or a pair
    pictures: list[Picture]
    length: int  # of the longest
    shortened: bool = False
    answer: Any = None  # that was taken off


@dataclass(kw_only=True, eq=False)
class ChatPreset(Preset, Reshaping, ModelChecking):
    row_wise, tiny_model = False, "daliload.presets.vlm.models.Chatter"
    processor: Any = PRESET
    max_length: int = PRESET
    packing: bool = PRESET
    max_images: int | None = PRESET
    too_long: str = PRESET
    prompt: str | None = PRESET
    flatten: bool = PRESET
    video_fps: float | None = PRESET
    tokens_per_second: float | None = PRESET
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
        for name in ("video_fps", "tokens_per_second"):
            if (value := getattr(self, name)) is not None and not (isinstance(value, int | float) and value > 0):
                raise ValueError(f"{name} must be a number above 0, not {value!r}.")
        processor = _loaded(self.processor)
        self.family, config = family_of(processor), agreement.model_config(processor)
        per_second = self.tokens_per_second or agreement.tokens_per_second(processor, config)
        self._filming = filming_of(processor, self.family, self.video_fps, per_second)
        self.video_id = processor.video_token_id if isinstance(self.family, Qwen) else -1
        self._chat = Chat(processor, self.family)
        self.text_tokenizer, self.image_id = self._chat.tokenizer, self._chat.image_id
        self.vocab_size = max(self.text_tokenizer.get_vocab().values()) + 1
        fillers = processor.tokenizer.pad_token_id, processor.tokenizer.eos_token_id, 0, 1
        self.pad_id = next(token for token in fillers if token not in (None, self.image_id))
        self._image_ids: dict[tuple[Size, ...], Array] = {}
        self._most_images = self.max_images or _UNLIMITED
        self.capacity = _Limits(self.max_length, self._most_images, _UNLIMITED if self.packing else 1)
        media = Field.images(videos=True)
        if self.prompt is None:
            self.fields = {"images": media, "conversation": RECORD, "id": Field.key("id"), "recording": RECORDING}
        else:  # A caption in a row with a video is that video's.
            names = "videos", "video", *media.names
            media = Field(*names, extensions=media.extensions, required=False, parts="all", kind=media.kind)
            self.fields = {"images": media, "conversation": CAPTION, "id": Field.key("id")}
        shared = {"dtype": self.dtype, "exif_transpose": self.exif_transpose, **pixel_settings(processor)}
        self.views = {"pixel_values": View("images", on_white=True, pieces=self.family.pieces, **shared)}
        probe = self._tokens(self._chat.text(PROBE), [Picture(0, self.family.outputs(*agreement.SIZE))])[0]
        agreement.compare(processor, self._chat, self.family, probe)
        if self.packing or self.flatten:
            agreement.check_packing(config)

    def check_model(self, model: Any) -> None:
        if (self.packing or self.flatten) and hasattr(getattr(model, "config", None), "to_dict"):
            agreement.check_packing(model.config.to_dict())

    def lengths_key(self) -> Any:
        return self._chat.key, vars(self.family), repr(self._filming), self.too_long, self.prompt, self.exif_transpose

    def lengths(self, samples: Samples) -> Array:
        found = self._read(samples, samples.all_sizes("images"))
        cause = "it is too long for a row, so its last turns are dropped"
        samples.note_cut("conversation", np.array([fitted.shortened for fitted in found]), cause)
        return np.array([(fitted.length, len(fitted.pictures), 1) for fitted in found])

    def plan(self, samples: Samples, random: Random) -> dict[str, Any]:
        sizes = samples.all_sizes("images")
        found = self._read(samples, sizes)
        too_long = np.array([not self._fits(fitted) for fitted in found])
        samples.reject("conversation", too_long, "it has grown too long for a row since it was measured")
        batch = self._text_keys(samples, found)
        if isinstance(self.family, Qwen):
            grids: list[list[Any]] = [[] for _ in batch["input_ids"]]
            for row, fitted in zip(samples.rows.tolist(), found, strict=True):
                grids[row] += [Grid.of(picture, self.family) for picture in fitted.pictures]
            kinds = (batch["input_ids"] == self.image_id) + 2 * (batch["input_ids"] == self.video_id)
            batch |= {"mm_token_type_ids": kinds, _GRIDS: grids}
        return batch | {"pixel_values": self._crops(found, sizes)}

    def finish(self, batch: dict[str, Any]) -> dict[str, Any]:
        if isinstance(self.family, Qwen):
            patches, grids = batch.pop("pixel_values"), [grid for row in batch.pop(_GRIDS) for grid in row]
            return batch | pixel_keys(patches, grids, batch["input_ids"], timed=bool(self._filming.tokens_per_second))
        if not batch["pixel_values"].numel():
            del batch["pixel_values"]
        return batch

    def batch_axis(self, key: str) -> int | None:
        if key in ("input_ids", "labels", "attention_mask", "completion_mask", "mm_token_type_ids", "__filler__"):
            return 0
        return int(isinstance(self.family, Qwen)) if key == "position_ids" else None

    def preview_card(self, row: Row) -> Card:
        return conversation_card(row, self)

    @classmethod
    def demo_data(cls, folder: Path) -> Demo:
        if not (processor := folder / "processor").exists():
            demo.write_processor(demo_tokenizer(folder), processor)
        return Demo(demo.conversation, {"processor": str(processor), "max_length": 128})

    @abstractmethod
    def _fitted(self, conversation: Conversation, shown: Shown) -> Fitted: ...

    @abstractmethod
    def _text_keys(self, samples: Samples, found: list[Fitted]) -> dict[str, Any]: ...

    def _read(self, samples: Samples, sizes: Ragged) -> list[Fitted]:
        frames, rates, _ = samples.videos("images")
        media = list(zip(frames.tolist(), rates.tolist(), sizes.values.tolist(), strict=True))
        rows = [media[start:end] for start, end in pairwise(sizes.bounds.tolist())]
        videos = np.bincount(sizes.owners[frames > 0], minlength=len(samples))
        counts = (sizes.lengths - videos).tolist(), videos.tolist()
        if self.prompt is None:
            samples.reject("recording", samples.has("recording"), "it has a recording that cannot be read")
            found = samples.map("conversation", conversation_of, samples.records("conversation"), *counts)
            samples.map("conversation", self._chat.check_untemplated, found)
        else:
            samples.reject("images", sizes.lengths == 0, "the sample has a caption, and no image")
            found = [
                Conversation([Turn(USER, (self.prompt,)), *answer]).with_places(image_count, video_count)
                for answer, image_count, video_count in zip(self._captions(samples), *counts, strict=True)
            ]
        return samples.map("conversation", self._fitted, found, samples.map("images", self._shown, found, rows))

    def _shown(self, conversation: Conversation, media: list[tuple[int, float, Size]]) -> Shown:
        """`media` has each file's count of frames, which is 0 for an image; its rate; and its size."""
        shown = Shown([], [])
        if not media:
            return shown
        images = (number for number, (frames, _, _) in enumerate(media) if not frames)
        videos = (number for number, (frames, _, _) in enumerate(media) if frames)
        for piece in (piece for turn in conversation.turns for piece in turn.pieces):
            if piece is None:
                number = next(images)
                shown.pictures.append(Picture(number, self.family.outputs(*media[number][2])))
            elif piece == VIDEO:
                number = next(videos)
                text, pictures = self._filming.film(number, *media[number])
                shown.videos.append(text)
                shown.pictures.extend(pictures)
        return shown

    def _captions(self, samples: Samples) -> list[list[Turn]]:
        # A length may not depend on a draw, so of several captions the first is taken.
        captions = read_captions(samples, "conversation", np.zeros(len(samples), int), wrap=True)
        return [[Turn(ASSISTANT, (caption,))] for caption in captions]

    def _measured(self, texts: list[Text], pictures: list[Picture]) -> Fitted:
        shown = pictures[: texts[0].images]
        least = max(len(text.content) for text in texts) // _LONGEST_TOKEN
        length = least if least > self.max_length else max(map(self._chat.count, texts))
        return Fitted(texts, shown, length + sum(len(self._ids_of(picture)) - 1 for picture in shown))

    def _fits(self, fitted: Fitted) -> bool:
        return fitted.length <= self.max_length and len(fitted.pictures) <= self._most_images

    def _ids_of(self, picture: Picture) -> Array:
        if isinstance(self.family, Qwen):
            count = math.prod(Grid.of(picture, self.family)[:3]) // self.family.pieces.merge**2
            return np.broadcast_to(self.video_id if picture.frames else self.image_id, count)
        if (ids := self._image_ids.get(picture.sizes)) is None:
            encoded = self.text_tokenizer.encode(self.family.text(picture.sizes), add_special_tokens=False)
            ids = self._image_ids[picture.sizes] = np.array(encoded.ids)
        return ids

    def _tokens(self, text: Text, pictures: list[Picture]) -> tuple[Array, Array, list[int]]:
        """The ids, the labels, and where each image's tokens start."""
        short, answered = self._chat.tokens(text)
        places = np.flatnonzero(short == self.image_id)
        images = list(map(self._ids_of, pictures))
        uses = np.ones_like(short)
        uses[places] = list(map(len, images))
        answered[places] = False
        answered[0] = False
        ids = short.repeat(uses)
        starts = (uses.cumsum() - uses)[places].tolist()
        for start, image in zip(starts, images, strict=True):
            ids[start : start + len(image)] = image
        return ids, np.where(answered.repeat(uses), ids, IGNORED), starts

    def _crops(self, conversations: Sequence[Fitted], sizes: Ragged) -> Crops:
        entries = [
            (first + picture.number, frame, *size)
            for first, fitted in zip(sizes.bounds.tolist(), conversations, strict=False)
            for picture in fitted.pictures
            for frame in picture.frames or (0,)
            for size in picture.sizes
        ]
        table = np.array(entries, np.int64).reshape(-1, 4)
        boxes = self.family.boxes(sizes.values[table[:, 0]])
        return Crops(boxes, image=table[:, 0], frames=table[:, 1], size=table[:, 2:])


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
