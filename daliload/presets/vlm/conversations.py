"""The ways in which people store a conversation, read strictly into one form. A fault is a ValueError."""

import base64
import json
import re
from collections.abc import Mapping
from itertools import takewhile
from typing import Any

import msgspec
from msgspec.structs import replace

from daliload.base.errors import DoubtError, listed, spelt
from daliload.sources.content.python_values import is_empty, plain

USER, ASSISTANT, SYSTEM, TOOL = "user", "assistant", "system", "tool"
COLUMNS = ("conversations", "messages", "texts", "conversation")
OTHER_COLUMNS = (
    *(SYSTEM, "system_prompt", "tools", "prompt", "completion", "instruction", "input", "output", "history"),
    *("chosen", "rejected", "rejected_response", "rejected_messages", "question", "answer"),
)
_PARTS_OF_A_QUESTION = ("choices", "options", "A", "context", "contexts", "passage", "hint")
_ROLES = {"human": USER, USER: USER, "gpt": ASSISTANT, ASSISTANT: ASSISTANT, SYSTEM: SYSTEM}
_ROLES |= dict.fromkeys((TOOL, "observation", "tool_response"), TOOL)
_CALLS = ("function_call", "tool_call")  # roles whose text is a call, as JSON
_LEARNT = ("weight", "loss", "train")
_TURN_KEYS = {"role", "from", "content", "value", "reasoning_content", "tool_calls", "name", "tool_call_id", *_LEARNT}
_PICTURES = ("image", "image_url", "url", "path")
# The line break belongs to the mark: a template adds its own.
_MARK = re.compile(r"\n?(<image>|<img>[^<>]+</img>)\n?")
_MARK_OR_VIDEO = re.compile(r"\n?(<image>|<img>[^<>]+</img>|<video>)\n?")
_OTHER_MARK = re.compile(r"^<(?:video|audio)>|<(?:video|audio)>$", re.MULTILINE)
VIDEO = 0  # as a piece. Like an image's None, it is false.
Piece = str | int | None


class Turn(msgspec.Struct, frozen=True, array_like=True):
    role: str
    pieces: tuple[Piece, ...]  # texts, None for an image, and VIDEO
    learnt: bool = True  # for an answer: whether it carries loss
    reasoning: str | None = None
    extras: str = ""  # what else the chat template is given of it, as a JSON object: tool calls, and names

    @property
    def text(self) -> str:
        return "".join(piece for piece in self.pieces if isinstance(piece, str))


class Disapproval(msgspec.Struct, array_like=True):
    """A cell by which data for KTO marks an answer as one not to learn."""

    column: str
    may_be_a_class: bool

    def doubt(self) -> DoubtError:
        keeping = spelt("storage.where", [(self.column, "==", 1 if self.may_be_a_class else True)])
        return DoubtError(
            f"its {self.column!r} marks its answer as one not to learn; keep the others, as with {keeping}, or if "
            "that column means something else, rename it to 'unused'"
        )


class Conversation(msgspec.Struct, array_like=True):
    turns: list[Turn]
    tools: str = ""  # as JSON
    marked: bool = False  # whether its layout always marks the places of images
    chosen: list[Turn] = []  # of a pair: the two ways in which `turns` go on
    rejected: list[Turn] = []
    videos: int | None = None  # how many of its row's files are said to be videos
    answer: Any = None  # a column beside a question that no turn answers
    rejected_last: list[Turn] = []  # what stands against the last answer of `turns`
    rejected_fault: str = ""  # why that cannot be read, which matters only for a pair
    disapproval: Disapproval | None = None

    def as_pair(self) -> "Conversation":
        if self.rejected_fault:
            raise ValueError(f"its rejected answer cannot be read: {self.rejected_fault}")
        if not self.rejected_last:
            return self
        turns = self.answered().turns
        start = 1 + max((number for number, turn in enumerate(turns) if turn.role == USER), default=-1)
        if not 0 < start < len(turns):
            raise ValueError("it has a rejected answer, and no other at the end of its turns")
        shared = list(map(_unlearnt, turns[:start]))
        return replace(self, turns=shared, chosen=turns[start:], rejected=self.rejected_last, rejected_last=[])

    def answered(self) -> "Conversation":
        """With its column `answer` as its last turn."""
        if self.answer is None:
            return self
        if not isinstance(self.answer, str | int | float):
            raise ValueError(f"its answer is {self.answer!r:.40}, and not one text")
        return replace(self, turns=[*self.turns, Turn(ASSISTANT, (str(self.answer),))], answer=None)

    def with_places(self, images: int, videos: int = 0) -> "Conversation":
        """With a place for each of its sample's images and videos."""
        if self.videos not in (None, videos):
            raise ValueError(
                f"it names {self.videos} videos, and has {videos}; a video is one such file, or a folder of frames"
            )
        turns = list(self.turns)
        if videos and not images and not any(VIDEO in turn.pieces for turn in turns):  # LLaVA-Video writes <image>.
            turns = list(map(_with_videos_for_images, turns))
        first = next((number for number, turn in enumerate(turns) if turn.role == USER), None)
        for piece, count, name in ((VIDEO, videos, "video"), (None, images, "image")):
            places = sum(turn.pieces.count(piece) for turn in turns)
            if first is not None and count and not places and not self.marked:
                turns[first] = replace(turns[first], pieces=(*[piece] * count, *turns[first].pieces))
            elif places != count:
                raise ValueError(
                    f"it has places for {places} {name}s, and the sample has {count}; a place is the mark <{name}> or "
                    "a piece of that type"
                )
        return replace(self, turns=turns)


class Parser:
    """Of one record. `padded`: whether its objects have a null for each key that they lack."""

    def __init__(self, *, padded: bool = False, has_videos: bool = False) -> None:
        self.pictures: list[Any] = []  # the images that lie within its turns: paths, bytes or objects
        self.videos: list[Any] = []
        self._marks = _MARK_OR_VIDEO if has_videos else _MARK
        self._padded = padded
        self._marked = False
        self._places = 0

    def conversation(self, record: Mapping[str, Any]) -> Conversation:
        cells = {name: plain(record.get(name)) for name in (*COLUMNS, *OTHER_COLUMNS)}
        given = {name: cell for name, cell in cells.items() if not is_empty(cell)}
        conversation = Conversation([])
        if given.keys() & {"chosen", "rejected"}:
            conversation.turns, conversation.chosen, conversation.rejected = self._pair(given, record)
        else:
            conversation.turns = self._exchange(given, record)
            try:
                conversation.rejected_last = self._rejected_last(given, conversation.turns)
            except ValueError as error:
                conversation.rejected_fault = str(error)
            if conversation.turns[-1].role != ASSISTANT:
                conversation.answer = _as_plain(given.get("answer"))
        conversation.turns = _with_system_prompt(conversation.turns, given)
        if tools := self._objects(given.get("tools", []), "tools"):
            conversation.tools = json.dumps(tools)
        conversation.marked = self._marked
        conversation.disapproval = _disapproval(record)
        return conversation

    def _exchange(self, given: Mapping[str, Any], record: Mapping[str, Any]) -> list[Turn]:
        answers = [name for name in ("completion", "output") if name in given]
        if given.keys() & COLUMNS and not answers:
            return self._column(given)
        turns = self._question(given, record)
        if "completion" in given:
            turns = list(map(_unlearnt, turns))
        for name in answers:
            turns += self._turns(given[name], ASSISTANT)
        return turns

    def _rejected_last(self, given: Mapping[str, Any], turns: list[Turn]) -> list[Turn]:
        """As ms-swift stores it: by itself, or at the end of a second conversation."""
        if "rejected_response" in given:
            response = given["rejected_response"]
            is_listed_text = isinstance(response, list) and len(response) == 1 and isinstance(response[0], str)
            return self._apart()._turns(response[0] if is_listed_text else response, ASSISTANT)
        if "rejected_messages" not in given:
            return []
        *start, last = self._apart()._turns(_parsed(given["rejected_messages"], "rejected_messages"), None)
        if start != turns[:-1] or last.role != ASSISTANT:
            raise ValueError("its rejected_messages differ from its messages in more than the last answer")
        return [last]

    def _apart(self) -> "Parser":
        """For turns whose images are not this record's own."""
        return Parser(padded=self._padded, has_videos=self._marks is not _MARK)

    def _column(self, given: Mapping[str, Any]) -> list[Turn]:
        name, *others = (name for name in COLUMNS if name in given)
        if any(given[other] != given[name] for other in others):
            raise ValueError(f"it has conversations in both {name!r} and {others[0]!r}; rename one of them to 'unused'")
        return self._turns(_parsed(given[name], name), None)

    def _question(self, given: Mapping[str, Any], record: Mapping[str, Any]) -> list[Turn]:
        """All that comes before an answer which has a column of its own."""
        asked = [name for name in (*COLUMNS, "instruction", "prompt") if name in given]
        if not asked and "question" in given:
            _check_self_contained(record)
            asked = ["question"]
        if not asked:
            raise ValueError(
                f"it is no list of turns, and has no {listed([*COLUMNS[:2], 'prompt', 'instruction'])} among its "
                f"columns ({listed(record) or 'none'}); for captions, give the recipe a `prompt`"
            )
        if len(asked) > 1 and not ("chosen" in given and self._repeats_a_question(given, asked)):
            raise ValueError(f"it has questions in both {asked[0]!r} and {asked[1]!r}; rename one of them to 'unused'")
        earlier = _parsed(given.get("history", []), "history")
        if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in earlier):
            raise ValueError("its history is no list of pairs")
        turns = [turn for pair in earlier for turn in self._turn(dict(zip((USER, ASSISTANT), pair, strict=True)))]
        if asked[0] in COLUMNS:
            turns += self._column(given)
        elif "input" in given:
            turns += self._turns(f"{_text(given[asked[0]])}\n{_text(given['input'])}", USER)
        else:
            turns += self._turns(given[asked[0]], USER)
        question = _MARK_OR_VIDEO.sub("", given["question"]).strip() if isinstance(given.get("question"), str) else ""
        if not any(question in text for text in _asked_in(turns) or [""]):
            raise ValueError(f"it has questions in both {asked[0]!r} and 'question'; rename one of them to 'unused'")
        return turns

    def _repeats_a_question(self, given: Mapping[str, Any], asked: list[str]) -> bool:
        """Whether the other columns of a pair only repeat what the user says in the first."""
        first = self._asked_in_column(given, asked[0])
        return all(self._asked_in_column(given, other) <= first for other in asked[1:])

    def _asked_in_column(self, given: Mapping[str, Any], name: str) -> set[str]:
        value = _parsed(given[name], name) if name in COLUMNS else given[name]
        return _asked_in(self._apart()._turns(value, USER))

    def _pair(self, given: Mapping[str, Any], record: Mapping[str, Any]) -> tuple[list[Turn], list[Turn], list[Turn]]:
        if not given.keys() >= {"chosen", "rejected"}:
            raise ValueError("it has only one of `chosen` and `rejected`")
        chosen = self._apart()._turns(given["chosen"], ASSISTANT)
        rejected = self._apart()._turns(given["rejected"], ASSISTANT)
        if chosen[0].role == ASSISTANT:
            shared = self._question(given, record)
            if shared[-1].role == ASSISTANT and shared.pop().text not in (chosen[-1].text, rejected[-1].text):
                raise ValueError("its turns end with an answer that is neither `chosen` nor `rejected`")
        else:  # Each is a whole conversation.
            both = zip(chosen[:-1], rejected[:-1], strict=False)
            count = len(list(takewhile(lambda turns: turns[0] == turns[1], both)))
            shared = self._turns(given["chosen"], ASSISTANT)[:count]
            chosen = chosen[count:]
            rejected = rejected[count:]
            self._check_no_turn_is_lost(given, shared)
        if not shared or {chosen[0].role, rejected[0].role} != {ASSISTANT}:
            raise ValueError("`chosen` and `rejected` are not two answers to one prompt")
        if any(None in turn.pieces or VIDEO in turn.pieces for turn in (*chosen, *rejected)):
            raise ValueError("it has an image after its prompt")
        return list(map(_unlearnt, shared)), chosen, rejected

    def _check_no_turn_is_lost(self, given: Mapping[str, Any], shared: list[Turn]) -> None:
        """Beside two whole conversations, a bare text is only a copy of a question, as TRL takes it."""
        for name in (*COLUMNS, "prompt"):
            has_turns = name in given and (name in COLUMNS or not isinstance(given[name], str))
            if has_turns and not self._asked_in_column(given, name) <= _asked_in(shared):
                raise ValueError(
                    f"its {name!r} has turns that `chosen` and `rejected` lack; leave only answers in those"
                )
        if "history" in given:
            raise ValueError("it has a history beside two whole conversations; rename it to 'unused' if they repeat it")

    def _turns(self, value: Any, role: str | None) -> list[Turn]:
        """A bare text is one turn of `role`."""
        if role and isinstance(value, str):
            return [Turn(role, self._pieces(value, role))]
        if isinstance(value, dict) and all(isinstance(plain(column), list) for column in value.values()):
            value = [dict(zip(value, row, strict=True)) for row in zip(*value.values(), strict=False)]
        entries = [value] if role and isinstance(value, dict) else value
        if (
            not isinstance(entries, list | tuple)
            or not entries
            or not all(isinstance(entry, dict) for entry in entries)
        ):
            raise ValueError("it is no list of turns; for captions, give the recipe a `prompt`")
        return [turn for entry in entries for turn in self._turn(entry)]

    def _turn(self, entry: dict[str, Any]) -> list[Turn]:
        if USER in entry and ASSISTANT in entry:
            _known(entry, {SYSTEM, USER, ASSISTANT, "source"}, "turn")
            roles = [role for role in (SYSTEM, USER, ASSISTANT) if role != SYSTEM or entry.get(role)]
            return [Turn(role, self._pieces(_text(entry[role]), role)) for role in roles]
        entry = _known(entry, _TURN_KEYS, "turn")
        speaker, content = str(_either(entry, "role", "from")).lower(), plain(_either(entry, "content", "value"))
        if speaker in _CALLS:
            calls = self._objects(content, speaker)
            entry["tool_calls"] = [{"type": "function", "function": call} for call in calls]
            speaker, content = ASSISTANT, None
        if (role := _ROLES.get(speaker)) is None:
            raise ValueError(f"a turn is from {speaker!r:.40}, and not from one of {', '.join(_ROLES)}")
        extras: dict[str, Any] = {name: _text(entry[name]) for name in ("name", "tool_call_id") if name in entry}
        if calls := self._objects(entry.get("tool_calls", []), "tool_calls"):
            extras["tool_calls"] = calls
        reasoning = _text(entry.get("reasoning_content", "")) or None
        if role != ASSISTANT and (calls or reasoning):
            raise ValueError(f"a turn of the {role} has tool_calls or reasoning_content")
        self._marked |= "from" in entry or isinstance(content, list)
        pieces = () if calls and is_empty(content) else self._pieces(content, role)
        return [Turn(role, pieces, _is_learnt(entry, role), reasoning, json.dumps(extras) if extras else "")]

    def _pieces(self, content: Any, role: str) -> tuple[Piece, ...]:
        if isinstance(content, list):
            return tuple(map(self._piece, content)) or ("",)
        text = _text(content)
        # A model is not shown images in its own turns, so there a mark is a word like any other.
        if role == ASSISTANT or "<" not in text:
            return (text,)
        first, *rest = self._marks.split(text)
        pieces: list[Piece] = [first]
        for mark, between in zip(rest[::2], rest[1::2], strict=True):
            if mark != "<video>":
                self._place(mark.removeprefix("<image>").removeprefix("<img>").removesuffix("</img>"))
            pieces += VIDEO if mark == "<video>" else None, between
        if other := next(filter(None, map(_OTHER_MARK.search, (first, *rest[1::2]))), None):
            raise ValueError(f"it has the mark {other[0]}, and no such recording that can be read")
        return tuple(piece for piece in pieces if piece != "")

    def _piece(self, piece: Any) -> Piece:
        if not isinstance(piece, dict):
            raise ValueError(f"a piece of a turn is {piece!r:.40}, and not an object with a type")
        kind = piece.get("type") or next((name for name in piece if piece[name] is not None), None)
        if kind == "text":
            return _text(_either(_known(piece, {"type", "text", "value"}, "piece"), "text", "value"))
        if kind == "video":
            names = "value", "video", "url", "path"
            video = _either(_known(piece, {"type", *names}, "piece"), *names)
            if not is_empty(video):
                self.videos.append(video.removeprefix("file://") if isinstance(video, str) else video)
            return VIDEO
        if kind not in ("image", "image_url"):
            raise ValueError(
                f"a piece of a turn has the type {kind!r:.40}, and only text, images and video can be read"
            )
        piece = _known(piece, {"type", "index", "value", *_PICTURES}, "piece")
        if piece.get("index", self._places) != self._places:
            raise ValueError(f"image {self._places} of its turns has the index {piece['index']!r:.20}")
        picture = _either(piece, "value", *_PICTURES)
        self._place(picture.get("url", picture) if isinstance(picture, dict) else picture)
        return None

    def _place(self, picture: Any) -> None:
        self._places += 1
        if isinstance(picture, str):
            picture = picture.strip().removeprefix("file://")
            picture = base64.b64decode(picture.partition(",")[2]) if picture.startswith("data:") else picture
        if not is_empty(picture):
            self.pictures.append(picture)

    def _objects(self, value: Any, name: str) -> list[Any]:
        parsed = _parsed(plain(value), name)
        entries = [_parsed(entry, name) for entry in ([parsed] if isinstance(parsed, dict) else parsed)]
        if not all(isinstance(entry, dict) for entry in entries):
            raise ValueError(f"its {name} are no JSON objects")
        return list(map(_without_nulls, entries)) if self._padded else entries


def _check_self_contained(record: Mapping[str, Any]) -> None:
    for name in _PARTS_OF_A_QUESTION:
        if not is_empty(plain(record.get(name))):
            raise ValueError(
                f"its question has {name!r} beside it; join them in a column `prompt`, or rename that to 'unused'"
            )


def _with_system_prompt(turns: list[Turn], given: Mapping[str, Any]) -> list[Turn]:
    for name in (SYSTEM, "system_prompt"):
        if name not in given:
            continue
        system = Turn(SYSTEM, (_text(given[name]),))
        if turns[0].role != SYSTEM:
            turns = [system, *turns]
        elif turns[0].pieces != system.pieces:
            raise ValueError(f"its column {name!r} and its first turn have two system prompts")
    return turns


def _with_videos_for_images(turn: Turn) -> Turn:
    return replace(turn, pieces=tuple(VIDEO if piece is None else piece for piece in turn.pieces))


def _disapproval(record: Mapping[str, Any]) -> Disapproval | None:
    tag = plain(record.get("kto_tag"))
    if not is_empty(tag) and str(tag).strip().lower() not in ("true", "1", "1.0"):
        return Disapproval("kto_tag", may_be_a_class=False)
    label = str(plain(record.get("label"))).strip().lower().removesuffix(".0")
    if label in ("false", "0", "-1"):
        return Disapproval("label", may_be_a_class=label != "false")
    return None


def _asked_in(turns: list[Turn]) -> set[str]:
    return {turn.text.strip() for turn in turns if turn.role == USER}


def _as_plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _known(entry: dict[str, Any], keys: set[str], what: str) -> dict[str, Any]:
    """Without its nulls. A key that is not known could change what the sample means."""
    filled = {name: value for name, value in entry.items() if value is not None}
    for name in filled.keys() - keys:
        if not is_empty(plain(filled.pop(name))):
            raise ValueError(f"a {what} has the key {name!r:.40}, which is not known; remove it, if it means nothing")
    return filled


def _either(entry: Mapping[str, Any], *names: str) -> Any:
    found = [name for name in names if name in entry]
    if len(found) > 1:
        raise ValueError(f"a turn has both {found[0]!r} and {found[1]!r}")
    return entry[found[0]] if found else None


def _is_learnt(entry: Mapping[str, Any], role: str) -> bool:
    flags = {name: entry[name] for name in _LEARNT if name in entry}
    if any(value not in (0, 1) for value in flags.values()) or len(set(flags.values())) > 1:
        raise ValueError(f"a turn has {flags!r:.60}, and only one of 0 and 1, or false and true, can be honoured")
    if role != ASSISTANT and any(flags.values()):
        raise ValueError(f"a turn of the {role} has {flags!r:.60}, and only answers can carry loss")
    return role != ASSISTANT or all(flags.values())


def _unlearnt(turn: Turn) -> Turn:
    return replace(turn, learnt=False)


def _parsed(value: Any, name: str) -> Any:
    """A list or an object, which a cell may hold as JSON text."""
    try:
        found = json.loads(value) if isinstance(value, str | bytes) else value
    except (ValueError, RecursionError):
        found = None
    if not isinstance(found, list | tuple | dict):
        hint = (
            "no list of turns; for captions, give the recipe a `prompt`"
            if name in COLUMNS
            else "neither a list nor JSON"
        )
        raise ValueError(f"its {name!r} is {hint}")
    return found


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_nulls(inner) for name, inner in value.items() if inner is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"a turn has {value!r:.40} in place of a text")
    return value
