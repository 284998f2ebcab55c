"""The one table of the transforms that can be moved, and the compiler that goes by it."""

import copy
import re
from collections.abc import Callable, Sequence
from typing import Any

from daliload.base.draws import Random
from daliload.drop_in.compose import colours, geometry, policies
from daliload.drop_in.compose.forms import ARRAY, TENSOR, Form, type_name
from daliload.drop_in.compose.program import ImmovableError, Program, draws_of, where_chosen
from daliload.pixels.step import PixelStep
from daliload.recipes.augmentation.base import Augmentation, Drawn

Rule = Callable[[Any, Program], None]


class _AllOrNone:
    """Augmentations that are applied together, with some probability."""

    def __init__(self, augmentations: Sequence[Augmentation], probability: float) -> None:
        self._augmentations = augmentations
        self._probability = probability
        self.steps: Sequence[PixelStep] = [step for augmentation in augmentations for step in augmentation.steps]

    def draw(self, random: Random) -> Drawn:
        chosen = random.chance("apply", self._probability)
        drawn: Drawn = []
        for number, augmentation in enumerate(self._augmentations):
            drawn += augmentation.draw(draws_of(random, f"step {number}"))
        return [where_chosen(chosen, values, step) for values, step in zip(drawn, self.steps, strict=True)]


def _random_apply(step: Any, program: Program) -> None:
    inner = program.for_steps_alone()
    for member in step.transforms:
        for own in steps_of(member):
            if rule_of(own) not in _KEEP_THE_FORM:
                raise ImmovableError(f"holds {type(own).__name__}")
            rule_of(own)(own, inner)
    program.add(_AllOrNone(inner.augmentations, step.p))


def _weights_transform(step: Any, program: Program) -> None:
    """What `weights.transforms()` gives for one of torchvision's classifiers."""
    geometry.resize(_with(step, size=step.resize_size), program)
    geometry.center_crop(_with(step, size=step.crop_size), program)
    if program.form.dtype == "uint8":
        program.normalise(0, 255)
    colours.normalize(step, program)


def _with(step: Any, **settings: Any) -> Any:
    changed = copy.copy(step)
    vars(changed).update(settings)
    return changed


# By library and class. torchvision's two APIs share the rules.
_RULES: dict[str, dict[str, Rule]] = {
    "torchvision": {
        "AutoAugment": policies.auto_augment,
        "CenterCrop": geometry.center_crop,
        "ColorJitter": colours.color_jitter,
        "ConvertImageDtype": colours.to_dtype,
        "GaussianBlur": colours.gaussian_blur,
        "ImageClassification": _weights_transform,
        "Normalize": colours.normalize,
        "PILToTensor": colours.same_levels,
        "RandAugment": policies.rand_augment,
        "RandomApply": _random_apply,
        "RandomCrop": geometry.random_crop,
        "RandomErasing": colours.random_erasing,
        "RandomGrayscale": colours.random_grayscale,
        "RandomHorizontalFlip": geometry.horizontal_flip,
        "RandomResizedCrop": geometry.random_resized_crop,
        "RandomSolarize": colours.random_solarize,
        "RandomVerticalFlip": geometry.vertical_flip,
        "Resize": geometry.resize,
        "ToDtype": colours.to_dtype,
        "ToImage": colours.same_levels,
        "ToPILImage": colours.to_pillow,
        "ToPureTensor": colours.same_levels,
        "ToTensor": colours.to_tensor,
        "TrivialAugmentWide": policies.trivial_augment,
    },
    "timm": {
        "AutoAugment": policies.timms_auto_augment,
        "CenterCropOrPad": geometry.center_crop,
        "MaybePILToTensor": colours.same_levels,
        "MaybeToTensor": colours.to_tensor,
        "RandAugment": policies.timms_rand_augment,
        "RandomErasing": colours.timms_erasing,
        "RandomResizedCropAndInterpolation": geometry.random_resized_crop,
        "ResizeKeepRatio": geometry.resize_keeping_ratio,
    },
}
# These give an image of the form that they take, so they can be applied to some rows alone.
_KEEP_THE_FORM = (
    *(colours.color_jitter, colours.gaussian_blur, colours.random_grayscale, colours.random_solarize),
    *(geometry.horizontal_flip, geometry.vertical_flip, _random_apply),
    *(policies.auto_augment, policies.rand_augment, policies.trivial_augment),
    *(policies.timms_auto_augment, policies.timms_rand_augment),
)
_TAKE_ARRAYS = (colours.same_levels, colours.to_pillow, colours.to_tensor)
_COMPOSES = ("torchvision.transforms.transforms.Compose", "torchvision.transforms.v2._container.Compose")
_SEQUENTIAL = "torch.nn.modules.container.Sequential"


def _unknown(step: Any, program: Program) -> None:
    raise ImmovableError("has no rule")


def rule_of(step: Any) -> Rule:
    """By its exact type, since a subclass may do anything."""
    library = type(step).__module__.partition(".")[0]
    return _RULES.get(library, {}).get(type(step).__qualname__, _unknown)


def steps_of(transform: Any) -> list[Any]:
    """With nested chains flattened. Any other transform is one step."""
    if type_name(transform) in _COMPOSES:
        return [step for member in transform.transforms for step in steps_of(member)]
    if type_name(transform) == _SEQUENTIAL:
        return [step for member in transform for step in steps_of(member)]
    return [transform]


def is_known(transform: Any) -> bool:
    """Whether it is a chain, or a step that has a rule."""
    return type_name(transform) in (*_COMPOSES, _SEQUENTIAL) or rule_of(transform) is not _unknown


def name_of(step: Any) -> str:
    return str(getattr(step, "__name__", type(step).__name__))


def without_addresses(text: str) -> str:
    """A `repr` that is the same in every run."""
    return re.sub(r" at 0x[0-9a-f]+", "", text)


def compiled(steps: Sequence[Any], taken: Form, results: Sequence[Form | None]) -> Program:
    """`results` has the form that each step gives. Raises `ImmovableError`, which names a step."""
    program = Program(taken)
    for step, result in zip(steps, results, strict=True):
        try:
            if program.form.kind == ARRAY and rule_of(step) not in _TAKE_ARRAYS:
                raise ImmovableError("is given an array")  # The steps of v2 pass one on as it is.
            rule_of(step)(step, program)
            if result is None or result.channels != program.form.channels:
                raise ImmovableError("changes the channels")
        except ImmovableError as error:
            raise ImmovableError(f"{name_of(step)} {error}") from None
        program.form = result

    if program.form.kind != TENSOR:
        raise ImmovableError(f"{name_of(steps[-1])} gives no tensor")
    try:
        program.view()
    except ValueError:
        raise ImmovableError(f"{name_of(steps[-1])} gives values on a scale that a view cannot have") from None
    return program
