"""Counts a text's tokens a word at a time, from a dictionary, wherever the tokenizer's settings make that exact."""

import json
import re
from typing import Any

from tokenizers import Tokenizer

_REMEMBERED, _LONGEST_WORD = 250_000, 48
_GAP = re.compile(r" (?<=[^\s▁] )")  # a space right after a word
# Like GPT-2's, Qwen's and Llama 3's pattern neither matches across such a gap nor looks back over it.
_PATTERNS = {
    rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|\p{{N}}{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
    for digits in ("", "{1,3}")
}


class TokenCounter:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer, self.by_word = tokenizer, _cuts_at_gaps(json.loads(tokenizer.to_str()))
        self._counts: dict[str, int] = {}  # of each word with a space before it

    def count(self, text: str) -> int:
        """Without the special tokens that the tokenizer would add."""
        first, *words = _GAP.split(text) if self.by_word else [text]
        if len(self._counts) > _REMEMBERED:
            self._counts = {}
        known = list(map(self._counts.get, words))
        new = [word for word, count in zip(words, known, strict=True) if count is None]
        found = self._tokenizer.encode_batch_fast([first, *(" " + word for word in new)], add_special_tokens=False)
        counts = list(map(len, found))
        self._counts.update(pair for pair in zip(new, counts[1:], strict=True) if len(pair[0]) <= _LONGEST_WORD)
        return sum(filter(None, known)) + sum(counts)


def _cuts_at_gaps(config: dict[str, Any]) -> bool:
    """Whether a text has the tokens that its pieces have alone, if it is cut before each gap."""
    normalizer, splitter = config["normalizer"] or {"normalizers": []}, config["pre_tokenizer"] or {"pretokenizers": []}
    if (
        config["model"]["type"] != "BPE"
        or any(config["model"].get(name) for name in ("dropout", "continuing_subword_prefix", "end_of_word_suffix"))
        or any(step["type"] != "NFC" for step in normalizer.get("normalizers", [normalizer]))
        or any(token["rstrip"] or " " in token["content"] for token in config["added_tokens"])
    ):
        return False
    steps = [step for step in splitter.get("pretokenizers", [splitter]) if step["type"] != "Digits"]
    match steps:
        case [{"type": "ByteLevel", "use_regex": True}]:
            return True
        case [{"type": "Split", "behavior": "Isolated", "invert": False} as split, {"type": "ByteLevel"} as rest]:
            return split["pattern"].get("Regex") in _PATTERNS and not rest["add_prefix_space"]
        case [{"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"}]:
            # Llama's merges see the whole text, but none of them makes a token with a gap in it.
            vocabulary = config["model"]["vocab"]
            plain = "▁" in vocabulary and not config["model"].get("ignore_merges")
            return plain and not any("▁" in token.lstrip("▁") for token in vocabulary)
    return False
