"""What keeps the samples of a packed row from seeing one another in transformers' models."""

from typing import Any


def attention_keys(position_ids: Any) -> dict[str, Any]:
    """The keys to add to a packed batch in `finish`, for eager, sdpa and flash attention alike.

    `position_ids` is a tensor [rows, length] that counts from 0 in each sample. The batch must have no
    `attention_mask`: with one, or with a cache, transformers does not look for the samples' bounds.
    """
    starts = (position_ids.flatten() == 0).nonzero().flatten().tolist()
    bounds = position_ids.new_tensor([*starts, position_ids.numel()]).int()
    longest = max(end - start for start, end in zip(starts, [*starts[1:], position_ids.numel()], strict=True))
    return {
        "cu_seq_lens_q": bounds,
        "cu_seq_lens_k": bounds,
        "max_length_q": longest,
        "max_length_k": longest,
        "use_cache": False,
    }
