"""The ways in which people store a conversation, read into one form. A fault is a ValueError with its cause."""

import re
from typing import Any, NamedTuple

USER, ASSISTANT, SYSTEM = "user", "assistant", "system"
_ROLES = {"human": USER, USER: USER, "gpt": ASSISTANT, ASSISTANT: ASSISTANT, SYSTEM: SYSTEM}
# The line break belongs to the mark: a template adds its own.
_MARK = re.compile(r"\n?<image>\n?")


class Turn(NamedTuple):
    role: str
    pieces: list[str | None]  # None is an image


def read_turns(record: Any, images: int) -> list[Turn]:
    """From LLaVA's, the_cauldron's or TRL's form. The result has a place for each of the sample's `images`."""
    if isinstance(record, dict) and record and all(isinstance(column, list) for column in record.values()):
        record = [dict(zip(record, values, strict=False)) for values in zip(*record.values(), strict=False)]
    if not isinstance(record, list) or not record or not all(isinstance(entry, dict) for entry in record):
        raise ValueError("it is no list of turns; for captions, give the recipe a `prompt`")
    turns = [turn for entry in record for turn in _turns(entry)]
    places = sum(turn.pieces.count(None) for turn in turns)
    marks_images = any("from" in entry or isinstance(entry.get("content"), list) for entry in record)
    question = next((turn for turn in turns if turn.role == USER), None)
    if question and not places and not marks_images:
        question.pieces[:0] = [None] * images
    elif places != images:
        raise ValueError(
            f"it has places for {places} images, and the sample has {images}; a place is an <image> mark or image piece"
        )
    if not any(turn.role == ASSISTANT for turn in turns):
        raise ValueError("it has no answer")
    return turns


def _turns(entry: dict[str, Any]) -> list[Turn]:
    if USER in entry and ASSISTANT in entry:
        return [
            Turn(role, [_text(entry[role])]) for role in (SYSTEM, USER, ASSISTANT) if role != SYSTEM or entry.get(role)
        ]
    speaker, content = (
        (entry.get("from"), entry.get("value")) if "from" in entry else (entry.get("role"), entry.get("content"))
    )
    if (role := _ROLES.get(str(speaker).lower())) is None:
        raise ValueError(f"a turn is from {speaker!r:.40}, and not from one of {', '.join(_ROLES)}")
    if entry.get("tool_calls"):
        raise ValueError("a turn has tool_calls, which cannot be read")
    if isinstance(content, list):
        return [Turn(role, list(map(_piece, content)) or [""])]
    text = _text(content)
    # A model is not shown images in its own turns, so there the mark is a word like any other.
    if role == ASSISTANT or "<image>" not in text:
        return [Turn(role, [text])]
    pieces = [piece for between in _MARK.split(text) for piece in (between, None)][:-1]
    return [Turn(role, [piece for piece in pieces if piece != ""])]


def _piece(piece: Any) -> str | None:
    kind = piece.get("type") if isinstance(piece, dict) else None
    if kind in ("image", "image_url"):
        return None
    if kind != "text":
        raise ValueError(f"a piece of a turn has the type {kind!r:.40}, and only text and images can be read")
    return _text(piece.get("text"))


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"a turn has {value!r:.40} in place of a text")
    return value
