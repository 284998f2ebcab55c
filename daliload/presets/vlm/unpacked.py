"""One sample to a row, with an attention mask: preference pairs, and prompts to generate from."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from daliload.base.arrays import Array
from daliload.base.errors import check_flags, spelt
from daliload.presets.vlm import demo
from daliload.presets.vlm.base import ChatPreset, Fitted, Shown
from daliload.presets.vlm.chat import shared_start
from daliload.presets.vlm.conversations import ASSISTANT, Conversation, Turn
from daliload.presets.vlm.qwen import PIXEL_KEYS
from daliload.recipes.base import Recipe
from daliload.recipes.fields import CAPTION, Field
from daliload.recipes.hooks.demo import Demo
from daliload.recipes.preset import PRESET
from daliload.recipes.samples import Samples
from daliload.sources.labels import IGNORED

_TOKEN_KEYS = {"input_ids", "attention_mask", "labels", "mm_token_type_ids"}


@dataclass(kw_only=True, eq=False)
class _Unpacked(ChatPreset):
    def _build(self) -> None:
        for name, value in {"packing": False, "flatten": False, "too_long": "leave_out"}.items():
            if getattr(self, name) != value:
                raise ValueError(
                    f"This preset gives each sample whole in its own row, so it needs {spelt(name, value)}."
                )
        super()._build()

    def finish(self, batch: dict[str, Any]) -> dict[str, Any]:
        used = batch["attention_mask"].any(dim=0).nonzero()
        first, last = int(used[0]), int(used[-1])
        for key in batch.keys() & _TOKEN_KEYS:
            batch[key] = batch[key][:, first : last + 1].contiguous()
        if "__key__" in batch:
            batch["__key__"] = [keys[0] for keys in batch["__key__"]]
        return super().finish(batch)

    def _padded(self, samples: Samples, found: list[Fitted], *, left: bool) -> dict[str, Array]:
        """Each is [batch, texts, max_length]."""

        def tokens_of(fitted: Fitted) -> list[tuple[Array, Array, list[int]]]:
            return [self._tokens(text, fitted.pictures) for text in fitted.texts]

        ids = np.full((len(found), len(found[0].texts), self.max_length), self.pad_id)
        labels = np.full_like(ids, IGNORED)
        mask = np.zeros_like(ids)
        for row, texts in enumerate(samples.map("conversation", tokens_of, found)):
            for number, (text_ids, text_labels, _) in enumerate(texts):
                columns = slice(-len(text_ids), None) if left else slice(len(text_ids))
                ids[row, number, columns] = text_ids
                labels[row, number, columns] = text_labels
                mask[row, number, columns] = 1
        return {"input_ids": ids, "attention_mask": mask, "labels": labels}


@dataclass(kw_only=True, eq=False)
class VlmPreference(_Unpacked):
    """Gives `input_ids`, `attention_mask`, `completion_mask` and `labels` [2B,T], and the pixels.

    The chosen rows come first.
    """

    defaults = "vlm_preference"
    labels: bool = PRESET

    def _build(self) -> None:
        if self.prompt is not None:
            raise ValueError(f"{spelt('prompt')} is for captions, and a caption is no pair. Leave it out.")
        check_flags(labels=self.labels)
        super()._build()

    def finish(self, batch: dict[str, Any]) -> dict[str, Any]:
        for key in batch.keys() & _TOKEN_KEYS:
            batch[key] = batch[key].transpose(0, 1).flatten(0, 1)
        batch = super().finish(batch)
        for key in batch.keys() & PIXEL_KEYS:
            batch[key] = batch[key].repeat(2, *[1] * (batch[key].ndim - 1))
        labels = batch["labels"] if self.labels else batch.pop("labels")
        return batch | {"completion_mask": (labels != IGNORED).long()}

    def unmasked(self) -> Recipe:
        return replace(self, labels=True)

    @classmethod
    def demo_data(cls, folder: Path) -> Demo:
        return super().demo_data(folder)._replace(members=demo.preference)

    def _fitted(self, conversation: Conversation, shown: Shown) -> Fitted:
        """As in TRL, all that follows the generation prompt carries loss, to the text's end."""
        if conversation.disapproval:
            raise conversation.disapproval.doubt()
        conversation = conversation.as_pair()
        if not conversation.chosen:
            raise ValueError("it has no `chosen` and `rejected`, and no `rejected_response`")
        write = partial(self._chat.text, tools=conversation.tools, videos=shown.videos)
        texts = []
        bare, asking = (write(conversation.turns, generating=flag).content for flag in (False, True))
        for answer in (conversation.chosen, conversation.rejected):
            text = write([*conversation.turns, *answer])
            if not (spans := text.answers):
                raise ValueError("one of its answers carries no loss")
            if (start := len(shared_start(asking, text.content))) > len(bare):
                spans[0] = start, spans[0][1]
            if answer[-1].role == ASSISTANT and answer[-1].learnt:
                spans[-1] = spans[-1][0], len(text.content)
            texts.append(text)
        return self._measured(texts, shown.pictures)

    def _text_keys(self, samples: Samples, found: list[Fitted]) -> dict[str, Any]:
        return self._padded(samples, found, left=False)


@dataclass(kw_only=True, eq=False)
class VlmPrompts(_Unpacked):
    """Gives `input_ids` and `attention_mask` [B,T], padded on the left; the pixels; and the list `answer`."""

    defaults = "vlm_prompts"

    def _build(self) -> None:
        super()._build()
        if self.prompt is not None:
            self.fields = {
                **self.fields,
                "conversation": Field(*CAPTION.names, extensions=CAPTION.extensions, required=False),
            }

    def _captions(self, samples: Samples) -> list[list[Turn]]:
        """Data with captions has one for every sample, and other data none."""
        return super()._captions(samples) if samples.is_stored("conversation") else [[]] * len(samples)

    def _fitted(self, conversation: Conversation, shown: Shown) -> Fitted:
        if conversation.disapproval and not conversation.disapproval.may_be_a_class:  # Its answer is no reference.
            raise conversation.disapproval.doubt()
        turns = [*conversation.turns, *conversation.chosen]
        answer = conversation.answer
        if turns[-1].role == ASSISTANT:
            answer = turns.pop().text
        if not turns or turns[-1].role == ASSISTANT:
            raise ValueError("it has no question before its answer")
        text = self._chat.text(turns, conversation.tools, generating=True, videos=shown.videos)
        return self._measured([text], shown.pictures)._replace(answer=answer)

    def _text_keys(self, samples: Samples, found: list[Fitted]) -> dict[str, Any]:
        padded = self._padded(samples, found, left=True)
        tokens = {key: padded[key][:, 0] for key in ("input_ids", "attention_mask")}
        return tokens | {"answer": [fitted.answer for fitted in found]}
