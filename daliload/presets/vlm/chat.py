"""A conversation's tokens, as a processor's chat template and tokenizer give them.

The template is rendered once for each shape of conversation, with holes for the texts. Its own special tokens are
renamed to aliases that no text contains, and the tokenizer knows only those. So a text that spells one stays text.
"""

import json
import os
import re
import secrets
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from tokenizers import AddedToken, Tokenizer

from daliload.base.arrays import Array
from daliload.presets.vlm.conversations import ASSISTANT, USER, VIDEO, Conversation, Turn
from daliload.presets.vlm.counting import TokenCounter
from daliload.presets.vlm.families import Family
from daliload.recipes.contract.signature import tokenizer_digest
from daliload.recipes.text.tokenizer import load_tokenizer, special_id

_HOLE = re.compile("\ufdd0(\\d+)\ufdd1")
# What templates look for in a text, and so must see. They also trim it.
_THINKING = re.compile(r"(</?think>)")
_MEDIA: dict[Any, dict[str, Any]] = {None: {"type": "image"}, VIDEO: {"type": "video"}}
_MOST_FORMS = 10_000
_PROBE = ' Él said "a < b" &\n left\\ '
PROBE = Turn(USER, (None, _PROBE)), Turn(ASSISTANT, (_PROBE,))


class _Form(NamedTuple):
    """A rendered template."""

    literals: list[str]
    holes: list[int]  # the text between each two literals
    answers: list[tuple[int, int, int, int]]  # the literal that each begins in and where, and so for its end
    opened: bool  # whether the template has its own start token


class Text(NamedTuple):
    content: str
    answers: list[tuple[int, int]]  # their first and last characters, the latter exclusive
    opened: bool
    images: int


class _Marks(NamedTuple):
    """By which a text shows that it has been through the template."""

    before_question: tuple[str, ...]
    before_answer: tuple[str, ...]
    closings: tuple[str, ...]  # of either


class Chat:
    def __init__(self, processor: Any, family: Family) -> None:
        self._processor, self._image_token = processor, family.image_token
        self._video_token = str(getattr(processor, "video_token", "<video>"))
        self.tokenizer = load_tokenizer(processor.tokenizer)
        self._guarded = Tokenizer.from_str(self.tokenizer.to_str())
        self._name_aliases(family)
        self._counter = TokenCounter(self._guarded)
        wrapped = self.tokenizer.encode(self._image_token).ids
        self.image_id = special_id(self.tokenizer, self._image_token)
        self._before, self._after = wrapped[: wrapped.index(self.image_id)], wrapped[wrapped.index(self.image_id) + 1 :]
        self._forms: dict[Any, _Form] = {}
        self._end = self._added_end = ""  # the alias that ends an answer; the token, if the template lacks it
        self._knows: dict[str, bool] = {}  # whether the template shows tools, and reasoning
        self.key = (
            self._probe(),
            tokenizer_digest(self.tokenizer),
            self._before,
            self._after,
            processor.chat_template,
            self._added_end,
        )
        self._marks = self._template_marks()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._guarded.encode_special_tokens = True  # Pickling forgets it.

    def _name_aliases(self, family: Family) -> None:
        added = {token.content: token for token in self._guarded.get_added_tokens_decoder().values()}
        if family.image_token not in added:
            raise ValueError(f"The processor's tokenizer lacks the added token {family.image_token!r}.")
        specials = [
            token for name, token in added.items() if token.special or name in (family.image_token, family.boundary)
        ]
        nonce, aliases = secrets.token_hex(4), []
        self._aliases = {token.content: f"\ufdd2{nonce}{number}\ufdd3" for number, token in enumerate(specials)}
        for token in specials:
            # An image's place meets the text around it as the token at its ends does.
            like = added.get(family.boundary, token) if token.content == family.image_token else token
            rules = {"lstrip": like.lstrip, "rstrip": like.rstrip, "normalized": like.normalized}
            aliases.append(AddedToken(self._aliases[token.content], special=False, **rules))
        self._guarded.add_special_tokens([token.content for token in specials if not token.special])
        self._guarded.add_tokens(aliases)
        self._guarded.encode_special_tokens = True
        self._specials = re.compile("|".join(map(re.escape, sorted(self._aliases, key=len, reverse=True))))
        # From the guarded ids to the model's. A special token that came from a text would be -1.
        self._ids = np.arange(max(self._guarded.get_vocab().values()) + 1)
        for name, alias in self._aliases.items():
            self._ids[self._guarded.token_to_id(alias)] = real = special_id(self.tokenizer, name)
            if name != self._processor.tokenizer.unk_token:
                self._ids[real] = -1

    def _probe(self) -> list[int]:
        """Refuses a template whose texts are more than holes, and finds the token that ends an answer."""
        turns = PROBE
        try:
            text, expected = self.text(turns), self.render(turns)
        except ValueError as error:
            raise ValueError(f"The processor cannot write a plain conversation: {error}.") from None
        if text.content != self._aliased(expected) or not text.answers:
            raise ValueError("The processor's chat template changes or drops its texts. Give it one that does not.")
        rest = text.content[text.answers[0][1] :].lstrip()
        self._end = next((alias for alias in self._aliases.values() if rest.startswith(alias)), "")
        self._forms = {}  # They were made without it.
        if not self._end:  # A model could not learn to stop.
            self._added_end = str(self._processor.tokenizer.eos_token)
            if not (end := self._aliases.get(self._added_end)):
                raise ValueError("The chat template has no end token after an answer. Give the tokenizer an eos_token.")
            self._end = end
        return self.tokens(self.text(turns))[0].tolist()

    def _template_marks(self) -> _Marks:
        before, _, after = self.render([Turn(USER, (_PROBE,))], generating=True).partition(_PROBE.strip())
        start_token = str(self._processor.tokenizer.bos_token or "")
        lines = before.strip().splitlines() or [""]
        openings = {form for line in (lines[0], lines[-1]) for form in (line, line.removeprefix(start_token))}
        end_token = next(token for token, alias in self._aliases.items() if alias == self._end)
        generation_prompt = after.strip().splitlines()[-1:]
        return _Marks(tuple(filter(None, openings)), tuple(generation_prompt), (end_token, *generation_prompt))

    def check_untemplated(self, conversation: Conversation) -> None:
        """Raises ValueError for one that would get its template twice."""
        turns = *conversation.turns, *conversation.chosen
        question = next((turn.text for turn in turns if turn.role == USER), "")
        answer = turns[-1].text if turns[-1].role == ASSISTANT else ""
        is_opened = question.lstrip().startswith(self._marks.before_question)
        is_opened |= answer.lstrip().startswith(self._marks.before_answer)
        if is_opened and any(turn.text.rstrip().endswith(self._marks.closings) for turn in turns):
            raise ValueError("its texts have been through the chat template already; give them without it")

    def text(
        self, turns: Sequence[Turn], tools: str = "", *, generating: bool = False, videos: Sequence[str] = ()
    ) -> Text:
        """Raises ValueError if the template refuses the conversation, or would drop a part of it.

        `videos` has what stands for each of those: a text with image tokens.
        """
        texts: list[str] = []
        shape = tuple(_holed_turn(turn, texts) for turn in turns)
        images = sum(turn.pieces.count(None) for turn in turns)
        form = self._forms.get((shape, tools, generating)) or self._form(shape, tools, generating, images, len(texts))
        for video in videos[: sum(turn.pieces.count(VIDEO) for turn in turns)] if videos else ():
            texts.append(self._aliased(video))
            images += video.count(self._image_token)
        pieces, starts = [form.literals[0]], [0]
        for hole, literal in zip(form.holes, form.literals[1:], strict=True):
            starts.append(starts[-1] + len(pieces[-1]) + len(texts[hole]))
            pieces += texts[hole], literal
        answers = [(starts[first] + start, starts[last] + end) for first, start, last, end in form.answers]
        return Text("".join(pieces), answers, form.opened, images)

    def _form(self, turns: Sequence[Turn], tools: str, generating: bool, images: int, texts: int) -> _Form:
        def written(turns: Sequence[Turn]) -> str:
            """Each video has a hole, after those of the texts."""
            first, *rest = self.render(turns, tools, generating).split(self._video_token)
            if len(rest) != (videos := sum(turn.pieces.count(VIDEO) for turn in turns)):
                raise ValueError(f"the chat template gives a place to {len(rest)} of its {videos} videos")
            return first + "".join(f"\ufdd0{texts + number}\ufdd1{part}" for number, part in enumerate(rest))

        if self._specials.search(tools + "".join(turn.extras for turn in turns)):
            raise ValueError("its tools or tool calls spell a special token")
        rendered = written(turns)
        if (places := rendered.count(self._image_token)) != images:
            raise ValueError(f"the chat template gives a place to {places} of its {images} images")
        whole, start = self._aliased(rendered), self._processor.tokenizer.bos_token
        parts = _HOLE.split(whole)
        literals, holes = parts[::2], list(map(int, parts[1::2]))
        self._check_shown(turns, tools, holes)
        answers = []
        span: tuple[int, int, int, int] | None
        for number, turn in enumerate(turns):
            if turn.role == ASSISTANT and (turn.reasoning or '"tool_calls"' in turn.extras):
                plain = [*turns[:number], Turn(ASSISTANT, (f"\ufdd0{10**9}\ufdd1",)), *turns[number + 1 :]]
                span = self._longer_answer(turn, whole, self._aliased(written(plain)))
            else:
                span = self._answer(turn, literals, holes) if turn.role == ASSISTANT else None
            answers += [span] if span and turn.learnt else []
        if len(self._forms) >= _MOST_FORMS:
            self._forms = {}
        form = _Form(literals, holes, answers, bool(start and rendered.startswith(start)))
        self._forms[turns, tools, generating] = form
        return form

    def _check_shown(self, turns: Sequence[Turn], tools: str, holes: list[int]) -> None:
        """A template may drop earlier answers' reasoning, as its model expects. It may drop nothing else."""
        for turn in turns:
            of_turn = _HOLE.findall(turn.text)
            if turn.role != ASSISTANT and not set(map(int, of_turn)) <= set(holes):
                raise ValueError(f"the chat template drops a text of the {turn.role}")
        if tools and not self._shows("tools", PROBE, '[{"type": "function", "function": {"name": "a"}}]'):
            raise ValueError("it has tools, which the chat template does not show")
        if any(turn.reasoning for turn in turns) and not self._shows(
            "reasoning", [PROBE[0], replace(PROBE[1], reasoning="a")]
        ):
            raise ValueError("it has reasoning_content, which the chat template does not show")

    def _shows(self, what: str, turns: Sequence[Turn], tools: str = "") -> bool:
        if what not in self._knows:
            self._knows[what] = self.render(turns, tools) != self.render(PROBE)
        return self._knows[what]

    def _longer_answer(self, turn: Turn, whole: str, plain: str) -> tuple[int, int, int, int]:
        """One with reasoning or tool calls begins where the rendering differs from that with a `plain` answer."""
        start = len(re.sub("\ufdd0\\d*$", "", shared_start(whole, plain)))
        end = whole.find(self._end, start) + len(self._end)
        for call in json.loads(turn.extras or "{}").get("tool_calls", ()):
            function = call.get("function", call)
            if not isinstance(function, dict) or str(function.get("name")) not in whole[start:end]:
                raise ValueError("it has tool_calls, which the chat template does not show")
        if end < start + len(self._end):
            raise ValueError("the chat template gives no end token to an answer with reasoning or tool calls")
        before, through = _HOLE.split(whole[:start]), _HOLE.split(whole[:end])
        return len(before) // 2, len(before[-1]), len(through) // 2, len(through[-1])

    def _answer(self, turn: Turn, literals: list[str], holes: list[int]) -> tuple[int, int, int, int] | None:
        """From what it has before its first hole, such as <think>, to its end token. None if the template drops it."""
        parts = _HOLE.split(self._aliased(turn.text))
        of_answer = set(map(int, parts[1::2]))
        if not (places := [place for place, hole in enumerate(holes) if hole in of_answer]):
            return None
        before, after = literals[places[0]], literals[places[-1] + 1]
        lead = next(lead for lead in (parts[0], parts[0].lstrip(), "") if before.endswith(lead))
        end = after.index(self._end) + len(self._end) if after.lstrip().startswith(self._end) else 0
        return places[0], len(before) - len(lead), places[-1] + 1, end

    def render(self, turns: Sequence[Turn], tools: str = "", generating: bool = False) -> str:
        def message(turn: Turn) -> dict[str, Any]:
            content = [_MEDIA.get(piece) or {"type": "text", "text": piece} for piece in turn.pieces]
            if self._added_end and turn.role == ASSISTANT and content and "text" in content[-1]:
                content[-1]["text"] += self._added_end
            reasoning = {"reasoning_content": turn.reasoning} if turn.reasoning else {}
            return {"role": turn.role, "content": content or "", **reasoning, **json.loads(turn.extras or "{}")}

        options = {"add_generation_prompt": generating} | ({"tools": json.loads(tools)} if tools else {})
        try:
            return str(self._processor.apply_chat_template(list(map(message, turns)), tokenize=False, **options))
        except Exception as error:  # A template may raise anything.
            raise ValueError(f"the chat template refuses it ({error})") from None

    def _aliased(self, rendered: str) -> str:
        return self._specials.sub(lambda found: self._aliases[found[0]], rendered)

    def count(self, text: Text) -> int:
        """Its tokens, with one for each image."""
        return self._counter.count(text.content) + (0 if text.opened else len(self._before) + len(self._after))

    def tokens(self, text: Text) -> tuple[Array, Array]:
        """The ids, with one for each image, and which of them belong to an answer."""
        found = self._guarded.encode(text.content, add_special_tokens=False)
        ids, offsets = self._ids[found.ids], np.array(found.offsets).reshape(-1, 2)
        if (ids < 0).any() or (ids == self.image_id).sum() != text.images:
            raise ValueError("its text spells a special token, which this tokenizer cannot write as text")
        answered = np.zeros(len(ids), bool)
        for start, end in text.answers:
            if start < end:
                answered[offsets[:, 1].searchsorted(start, "right") : offsets[:, 0].searchsorted(end)] = True
        if text.opened:
            return ids, answered
        return np.concatenate([self._before, ids, self._after]).astype(np.int64), np.pad(
            answered, (len(self._before), len(self._after))
        )


def shared_start(first: str, second: str) -> str:
    return os.path.commonprefix([first, second])  # noqa: RUF071 (These are no paths.)


def _holed_turn(turn: Turn, texts: list[str]) -> Turn:
    reasoning = turn.reasoning and _holed(turn.reasoning, False, texts)
    pieces = tuple(
        [_holed(piece, turn.role == ASSISTANT, texts) if isinstance(piece, str) else piece for piece in turn.pieces]
    )
    return Turn(turn.role, pieces, turn.learnt, reasoning, turn.extras)


def _holed(piece: str, answer: bool, texts: list[str]) -> str:
    """A text with holes in place of all but what a template may look at. Adds what it takes out to `texts`."""
    parts = _THINKING.split(piece) if "think>" in piece else [piece]
    for place in range(0, len(parts), 2):
        part, core = parts[place], parts[place].strip()
        # Even an empty answer needs a hole, for its end token to be found.
        if core or (answer and place == len(parts) - 1):
            lead = len(part) - len(part.lstrip())
            parts[place] = f"{part[:lead]}\ufdd0{len(texts)}\ufdd1{part[lead + len(core) :]}"
            texts.append(core)
    return "".join(parts)
