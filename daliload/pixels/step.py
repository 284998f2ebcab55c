"""The seam for pixel steps: what happens to a view after it has been cropped, resized and flipped."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Protocol

from daliload.base.arrays import Array

LUMA = (0.299, 0.587, 0.114)
Values = Mapping[str, Array]


class StepInputs(Protocol):
    """A step's parameters as inputs of the graph. They lie on the CPU, and arithmetic with the image moves them."""

    def __getitem__(self, name: str) -> Any:
        """A parameter: float32, or int32 if its default is whole. "size" is the image's height and width."""

    def derived(self, function: Callable[[Values], Array]) -> Any:
        """What `function` makes in NumPy of all parameters, each an array [batch, ...]. Cheaper than operators."""

    def partner(self, image: Any) -> Any:
        """For a `paired` step: the partner's image."""


class PixelStep(ABC):
    """Changes the pixels of a view. List it in `View(steps=...)`, and choose its parameters in `Crops(steps=...)`.

    Attributes:
        parameters: Each parameter's name and default: a number or an array. Whole numbers may go up to 2**24.
        selective: Run only on the images for which some parameter differs from its default.
        whole_levels: `operators` takes and returns uint8, and `kernel` whole numbers. Otherwise they have float32.
        normalized: Run after normalising. Otherwise the pixels are levels from 0 to 255.
        paired: Also see another row's image, which the parameter "partner" names: 1 is the next row, -1 the one before.
        rgb_only: Refuse a view with one channel.
        kernel: Optional, for speed on the CPU: a static method `kernel(planes, values)` that Numba can compile. It
            changes float32 `planes` [3, height, width] in place; `values` is the parameters, flat and in order. A
            paired step's is `kernel(planes, values, partner)`. No index is checked, and it must not raise.
    """

    parameters: Mapping[str, Any] = {}
    selective: ClassVar[bool] = False
    whole_levels: ClassVar[bool] = False
    normalized: ClassVar[bool] = False
    paired: ClassVar[bool] = False
    rgb_only: ClassVar[bool] = True
    kernel: ClassVar[Any] = None

    @abstractmethod
    def operators(self, image: Any, inputs: StepInputs) -> Any:
        """The step in DALI's operators, for both devices: from [height, width, channels] to the same shape and type.

        `inputs[name]` is a parameter. `inputs.derived(function)` is an input that NumPy computes from a dict of all
        parameters. DALI's random operators are refused, since a resumed run could not repeat their draws.
        """

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(type(self))


class KernelStep(PixelStep):
    """A built-in step. It needs no operators, since its `kernel` is written as `team` says, and runs on a GPU too."""

    operators: ClassVar[Any] = None
