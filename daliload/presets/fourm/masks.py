"""One modality's value with its masks, as 4M's models take it."""

from typing import Any

import numpy as np

from daliload.base.arrays import Array, Ragged
from daliload.masking.patches import split_patches
from daliload.masking.spans import mask_spans
from daliload.presets.fourm.modalities.base import Modality, Tokens
from daliload.presets.fourm.vocabulary import Vocabulary

_KEYS = ("tensor", "input_mask", "target_mask", "decoder_attention_mask")


def with_masks(
    modality: Modality, value: Any, vocabulary: Vocabulary, keep: Array, inputs: Array, targets: Array, keys: Array
) -> dict[str, Any]:
    """`keep` is each sample's probability of keeping a token, and `inputs` and `targets` are its budgets."""
    arrays: tuple[Any, ...]
    if modality.type == "img":
        arrays = (value, *split_patches(modality.max_tokens, inputs, targets, keys))
    elif modality.type == "seq_emb":
        arrays = _embeddings(value, modality.max_tokens, keep, inputs, keys)
    else:
        ids, starts = _ended(value, vocabulary.eos) if modality.type == "seq" else value
        starts = np.ones(len(ids.values), bool) if starts is None else starts
        arrays = mask_spans(
            ids, starts, modality.max_tokens, keep, inputs, targets, vocabulary.sentinels, vocabulary.pad, keys
        )
    return dict(zip(_KEYS, arrays, strict=True))


def _ended(tokens: Tokens, eos: int) -> Tokens:
    (values, bounds), starts = tokens
    ids = Ragged(np.insert(values, bounds[1:], eos), bounds + np.arange(len(bounds)))
    return Tokens(ids, None if starts is None else np.insert(starts, bounds[1:], True))


def _embeddings(rows: list[Array], most: int, keep: Array, inputs: Array, keys: Array) -> tuple[Array, ...]:
    """The row numbers are masked as tokens would be, with -1 for each sentinel."""
    numbers = Ragged.of([range(len(found)) for found in rows])
    starts, sentinels = np.ones(len(numbers.values), bool), np.full(most + 1, -1)
    chosen, input_mask, _, _ = mask_spans(
        numbers, starts, most, keep, inputs, np.zeros_like(inputs), sentinels, -1, keys
    )
    tensor = np.zeros((len(rows), most, rows[0].shape[1]), np.float32)
    for out, found, picks in zip(tensor, rows, chosen[:, :most], strict=True):
        out[picks >= 0] = found[picks[picks >= 0]]
    return tensor, input_mask[:, :most], np.ones((len(rows), most), bool), np.zeros((len(rows), most), np.int32)
