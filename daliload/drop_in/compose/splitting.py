"""Parts a transform into a head, which runs as it is, and the longest tail that compiles."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from daliload.drop_in.compose.forms import Form, form_of
from daliload.drop_in.compose.program import ImmovableError, Program
from daliload.drop_in.compose.rules import compiled, is_known, name_of

Trace = list[Form | None]  # what each step takes of one image, and then the result


@dataclass(frozen=True)
class Split:
    head: Sequence[Any]
    tail: Sequence[Any]
    taken: Form | None = None  # by the tail
    program: Program | None = None
    obstacle: str = ""  # what keeps the head from being moved

    def __str__(self) -> str:
        """For the log."""
        moved = f"DALI runs {_names(self.tail)}" if self.tail else ""
        kept = f"Python runs {_names(self.head)}, since {self.obstacle}" if self.head else ""
        return "; ".join(filter(None, (moved, kept)))


def run(steps: Sequence[Any], image: Any) -> Any:
    for step in steps:
        image = step(image)
    return image


def traced(steps: Sequence[Any], image: Any) -> tuple[Any, Trace]:
    """The result of running them, and the forms on the way."""
    trace = [form_of(image)]
    for step in steps:
        image = step(image)
        trace.append(form_of(image))
    return image, trace


def split(steps: Sequence[Any], traces: Sequence[Trace]) -> Split:
    """`traces` are those of a few images. The first stands for all, and the others show whether the size is fixed."""
    unknown = [number for number, step in enumerate(steps) if not is_known(step)]
    first = unknown[-1] + 1 if unknown else 0
    obstacle = f"{name_of(steps[first - 1])} has no rule" if unknown else ""
    if len({trace[-1] for trace in traces}) > 1:
        return Split(steps, [], obstacle="the results differ in size or channels")

    for start, taken in enumerate(traces[0][first:-1], first):
        if taken is None or taken.dtype != "uint8":
            obstacle = obstacle or f"{name_of(steps[start])} is given no RGB or grey image of 8 bits"
            continue
        try:
            program = compiled(steps[start:], taken, traces[0][start + 1 :])
        except ImmovableError as error:
            obstacle = str(error)
        else:
            return Split(steps[:start], steps[start:], taken, program, obstacle)
    return Split(steps, [], obstacle=obstacle)


def _names(steps: Sequence[Any]) -> str:
    return ", ".join(map(name_of, steps))
