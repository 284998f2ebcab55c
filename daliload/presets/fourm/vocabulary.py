"""The ids of 4M's special tokens, so that structured modalities need not pass through strings."""

from itertools import count, takewhile
from typing import Any

import numpy as np

from daliload.base.arrays import Array
from daliload.recipes.text.tokenizer import ids_of, load_tokenizer
from daliload.recipes.text.words import Words

BINS = 1000
_CODE_SPLIT = 512


class Vocabulary:
    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = load_tokenizer(tokenizer)
        self.pad, self.eos = ids_of(self.tokenizer, ["[PAD]", "[EOS]"], "which 4M's sequences need").tolist()
        found = (self.tokenizer.token_to_id(f"[S_{number}]") for number in count(1))
        self.sentinels = np.array(list(takewhile(lambda token: token is not None, found)), np.int64)
        self.values = np.empty((4, 0), np.int64)  # values[k, n] is the id of `vK=N`
        self.words = Words(self.tokenizer)
        self._keywords: dict[str, list[int]] = {}

    def require_sentinels(self, max_tokens: int) -> None:
        """Every other token may open a hidden run, and one more sentinel closes the target."""
        needed = [f"[S_{number}]" for number in range(1, (max_tokens + 1) // 2 + 2)]
        ids_of(self.tokenizer, needed, f"the sentinels that masking up to {max_tokens} tokens needs")

    def require_values(self, modality: str) -> None:
        if not self.values.size:
            names = [f"v{kind}={number}" for kind in range(4) for number in range(BINS)]
            self.values = ids_of(self.tokenizer, names, f"the value tokens that {modality} needs").reshape(4, BINS)

    def word(self, text: str) -> list[int]:
        """The ids of a keyword, such as "polygon"."""
        if text not in self._keywords:
            self._keywords[text] = self.words.each([text]).values.tolist()
        return self._keywords[text]

    def of_values(self, kind: Any, numbers: Any) -> Array:
        """The ids of `vK=N`, with each N rounded and clipped to its range."""
        return self.values[kind, np.rint(numbers).clip(0, BINS - 1).astype(np.int64)]

    def of_boxes(self, boxes: Array) -> Array:
        """[n, 4] from boxes of 0 to 1."""
        return self.of_values(np.arange(4), boxes * (BINS - 1))

    def of_codes(self, codes: Array) -> Array:
        """A tokenizer's 1024 codes, as `v0=N` and then `v1=N`."""
        return self.of_values(
            (codes >= _CODE_SPLIT).astype(np.int64), np.where(codes >= _CODE_SPLIT, codes - _CODE_SPLIT, codes)
        )
