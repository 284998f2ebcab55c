"""The rules for RandAugment, AutoAugment and TrivialAugmentWide. Their lists are read from the user's own object."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from daliload.base.arrays import Array
from daliload.drop_in.compose.arguments import fill_levels, filter_name, need_levels
from daliload.drop_in.compose.forms import PILLOW, type_name
from daliload.drop_in.compose.program import ImmovableError, Program
from daliload.recipes.augmentation.policies import ByWeight, Choice, Independently, Luck, Policy, Together
from daliload.recipes.augmentation.rand_augment import TIMM_OPERATIONS, Magnitude

_AUTO_AUGMENT_BINS = 10
_TIMMS_FULL_MAGNITUDE = 10
_TIMMS_OPERATION = "timm.data.auto_augment.AugmentOp"
# By torchvision's name: our operation, and its amount for a signed magnitude.
_OPERATIONS: dict[str, tuple[str | None, Callable[[Array], Any]]] = {
    "Identity": (None, lambda m: 0),
    "ShearX": ("shear_x", lambda m: m),
    "ShearY": ("shear_y", lambda m: m),
    "TranslateX": ("shift_x", lambda m: -np.trunc(m)),
    "TranslateY": ("shift_y", lambda m: -np.trunc(m)),
    "Rotate": ("rotate", lambda m: m),
    "Brightness": ("brightness", lambda m: 1 + m),
    "Color": ("saturation", lambda m: 1 + m),
    "Contrast": ("contrast", lambda m: 1 + m),
    "Sharpness": ("sharpness", lambda m: 1 + m),
    "Posterize": ("bits", lambda m: m),
    "Solarize": ("threshold", np.ceil),
    "AutoContrast": ("auto_contrast", lambda m: True),
    "Equalize": ("equalize", lambda m: True),
    "Invert": ("threshold", lambda m: 0),
}
_Space = dict[str, tuple[Array, bool]]  # each operation's magnitudes by bin, and whether they have a sign


def rand_augment(step: Any, program: Program) -> None:
    space = _space(step, step.num_magnitude_bins, program)
    choices = [_choice(name, space, step.magnitude) for name in space]
    _add(step, program, choices, Independently(len(choices), step.num_ops))


def trivial_augment(step: Any, program: Program) -> None:
    space = _space(step, step.num_magnitude_bins, program)
    choices = [_choice(name, space, None) for name in space]
    _add(step, program, choices, Independently(len(choices), 1))


def auto_augment(step: Any, program: Program) -> None:
    space = _space(step, _AUTO_AUGMENT_BINS, program)
    sub_policies = step._policies if _is_v2(step) else step.policies
    choices = [
        _choice(name, space, number, probability) for listed in sub_policies for name, probability, number in listed
    ]
    _add(step, program, choices, _together(sub_policies))


def timms_rand_augment(step: Any, program: Program) -> None:
    if step.choice_weights is None:
        _add_timms(step.ops, program, Independently(len(step.ops), step.num_layers))
    else:
        _add_timms(step.ops, program, ByWeight(list(step.choice_weights), step.num_layers))


def timms_auto_augment(step: Any, program: Program) -> None:
    _add_timms([operation for listed in step.policy for operation in listed], program, _together(step.policy))


def _is_v2(step: Any) -> bool:
    return ".v2." in type_name(step)


def _space(step: Any, bins: int, program: Program) -> _Space:
    if _is_v2(step):
        listed = {
            name: (magnitudes_of(bins, *program.form.size), signed)
            for name, (magnitudes_of, signed) in step._AUGMENTATION_SPACE.items()
        }
    elif type(step).__name__ == "TrivialAugmentWide":
        listed = step._augmentation_space(bins)
    else:
        listed = step._augmentation_space(bins, program.form.size)

    space = {}
    for name, (magnitudes, signed) in listed.items():
        if name not in _OPERATIONS:
            raise ImmovableError(f"has the operation {name}")
        numbers = np.broadcast_to(0.0 if magnitudes is None else magnitudes.tolist(), bins)
        in_levels = 255 if name == "Solarize" and _is_v2(step) else 1
        space[name] = numbers * in_levels, signed
    return space


def _choice(name: str, space: _Space, number: int | None, probability: float = 1.0) -> Choice:
    """With the magnitude of the bin of that `number`, or else of any bin."""
    operation, amount_of = _OPERATIONS[name]
    magnitudes, signed = space[name]

    def amount(luck: Luck) -> Any:
        bins = (luck.uniform * len(magnitudes)).astype(int) if number is None else number
        return amount_of(magnitudes[bins] * (luck.sign if signed else 1))

    return Choice(operation, amount, probability)


def _together(sub_policies: Sequence[Sequence[Any]]) -> Together:
    lengths = set(map(len, sub_policies))
    if len(lengths) != 1:
        raise ImmovableError("has sub-policies of several lengths")
    return Together(len(sub_policies), lengths.pop())


def _add(step: Any, program: Program, choices: list[Choice], pick: Independently | Together) -> None:
    name = filter_name(step.interpolation)
    known = ("nearest", "bilinear", "bicubic") if program.form.kind == PILLOW else ("nearest", "bilinear")
    _add_policy(program, choices, pick, name, known, step.fill)


def _add_timms(operations: Sequence[Any], program: Program, pick: Independently | ByWeight | Together) -> None:
    for operation in operations:
        if type_name(operation) != _TIMMS_OPERATION or operation.name not in TIMM_OPERATIONS:
            raise ImmovableError(f"has the operation {getattr(operation, 'name', type(operation).__name__)}")
        if operation.kwargs != operations[0].kwargs:
            raise ImmovableError("has operations with several fills or filters")
    choices = [_timms_choice(operation, program.form.size) for operation in operations]
    warps = operations[0].kwargs
    known = ("nearest", "bilinear", "bicubic", "random")
    _add_policy(program, choices, pick, filter_name(warps["resample"]), known, warps["fillcolor"])


def _timms_choice(given: Any, shape: tuple[int, int]) -> Choice:
    operation, amount_of = TIMM_OPERATIONS[given.name]
    reaches = {name: given.hparams[name] for name in ("translate_pct", "translate_const") if name in given.hparams}

    def amount(luck: Luck) -> Any:
        if given.magnitude_std == np.inf:
            magnitudes = given.magnitude * luck.uniform
        else:
            magnitudes = given.magnitude + max(given.magnitude_std, 0) * luck.normal
        strengths = magnitudes.clip(0, given.magnitude_max or _TIMMS_FULL_MAGNITUDE) / _TIMMS_FULL_MAGNITUDE
        return amount_of(Magnitude(strengths, luck.sign, shape, **reaches))

    return Choice(operation, amount, given.prob)


def _add_policy(
    program: Program,
    choices: list[Choice],
    pick: Independently | ByWeight | Together,
    interpolation: str,
    known: Sequence[str],
    fill: Any,
) -> None:
    need_levels(program)
    if interpolation not in known:
        raise ImmovableError(f"warps {program.form.kind} with the filter {interpolation}")
    levels = fill_levels(fill, program).tolist()
    program.add(Policy(choices, pick, shape=program.form.size, interpolation=interpolation, fill=levels))
