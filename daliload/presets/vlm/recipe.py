"""Conversations, packed into rows of tokens, labels, positions and images."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from daliload.base.arrays import Array
from daliload.presets.vlm.base import ChatPreset, Fitted, Shown
from daliload.presets.vlm.conversations import ASSISTANT, Conversation
from daliload.presets.vlm.families import Qwen
from daliload.presets.vlm.qwen import Grid, rotary_positions
from daliload.recipes.attention import attention_keys
from daliload.recipes.samples import Samples
from daliload.sources.labels import IGNORED


@dataclass(kw_only=True, eq=False)
class Vlm(ChatPreset):
    """Gives what `model(**batch)` takes: `input_ids`, `labels`, `position_ids`, the pixels, and the samples' bounds."""

    defaults = "vlm"

    def finish(self, batch: dict[str, Any]) -> dict[str, Any]:
        # Without the bounds as keys, flash attention finds them only in a single row.
        if self.flatten or (self.packing and not self.family.takes_bounds):
            for key in batch.keys() & {"input_ids", "labels", "position_ids", "mm_token_type_ids"}:
                batch[key] = batch[key].flatten(0, 1)[None]
            if self.family.pieces.per_row:
                batch["pixel_values"] = batch["pixel_values"].flatten(0, 1)[None]
        positions = batch["position_ids"].permute(2, 0, 1).contiguous()
        batch["position_ids"] = positions if isinstance(self.family, Qwen) else positions[0]
        bounded = self.family.takes_bounds and (self.packing or self.flatten)
        return super().finish(batch) | (attention_keys(positions[0]) if bounded else {"use_cache": False})

    def _fitted(self, conversation: Conversation, shown: Shown) -> Fitted:
        """The whole conversation if it fits, or if no start of it that ends with an answer does."""

        def start(count: int) -> Fitted:
            text = self._chat.text(turns[:count], conversation.tools, videos=shown.videos)
            return self._measured([text], shown.pictures)

        if conversation.disapproval:
            raise conversation.disapproval.doubt()
        turns = conversation.answered().turns
        if conversation.chosen:
            raise ValueError("it has a chosen and a rejected answer, which the preset vlm_preference reads")
        ends = [count for count, turn in enumerate(turns, 1) if turn.role == ASSISTANT and turn.learnt]
        if not ends:
            raise ValueError("it has no answer that carries loss")
        whole = start(len(turns))
        if self._fits(whole) or self.too_long == "leave_out":
            return whole
        fitting = bisect_left(ends, True, key=lambda count: not self._fits(start(count)))
        return start(ends[fitting - 1])._replace(shortened=True) if fitting else whole

    def _text_keys(self, samples: Samples, found: list[Fitted]) -> dict[str, Any]:
        ids, labels, positions = zip(*samples.map("conversation", self._sequences, found), strict=True)
        join = partial(samples.joined, "conversation", length=self.max_length)
        batch = {
            "input_ids": join(ids, fill=self.pad_id),
            "labels": join(labels, fill=IGNORED),
            "position_ids": join(positions, fill=0),
        }
        used = np.bincount(samples.rows, list(map(len, ids))).astype(int)
        for row, end in zip(batch["position_ids"], used.tolist(), strict=True):
            row[end:] = np.arange(self.max_length - end)[:, None]  # The padding counts as one more sample.
        return batch

    def _sequences(self, fitted: Fitted) -> tuple[Array, Array, Array]:
        """The ids, the labels, and the positions [tokens, 1], or for Qwen [tokens, 4]."""
        ids, labels, starts = self._tokens(fitted.texts[0], fitted.pictures)
        positions = np.arange(len(ids))[:, None]
        if isinstance(self.family, Qwen):
            grids = [Grid.of(picture, self.family) for picture in fitted.pictures]
            rotary = rotary_positions(
                len(ids), starts, grids, self.family.pieces.merge, self._filming.tokens_per_second
            )
            positions = np.column_stack([positions, rotary])
        return ids, labels, positions
