"""One list of classes for the parts of a mixture, and for the loaders that share a recipe."""

from collections.abc import Sequence

from daliload.base.errors import DataError, listed, spelt
from daliload.sources.classes.numbering import refuse_twins
from daliload.sources.indexing.dataset import Dataset
from daliload.sources.labels import UNUSED, folded, joined_classes


def share_classes(datasets: Sequence[Dataset]) -> None:
    """Give a mixture's parts one list: the one that was given, else the first part's, and then what the others add."""
    free = [dataset for dataset in datasets if dataset.labels.classes and not dataset.request.labelling.classes]
    named = list(filter(_has_names, free))
    _refuse_numbers_beside_names(named, [dataset for dataset in free if dataset not in named])
    parts = [dataset for dataset in named or free if not dataset.labels.offset]
    if len({part.labels.classes for part in parts}) < 2:
        return  # Two ids may have one name, and keep their numbers.
    given_first = sorted(parts, key=lambda part: not part.source.classes)
    classes = joined_classes([part.labels.classes for part in given_first])
    for part in parts:
        given = tuple(part.source.classes or ())
        if given != classes[: len(given)]:
            raise ValueError(
                f"The parts have different classes, {listed(given, 5)} among them. Give all the same list."
            )
    if not given_first[0].source.classes:
        refuse_twins(classes, "the mixture")
    for part in parts:
        if part.labels.classes != classes:
            part.labels = part.labels.among(classes)


def follow_earlier(dataset: Dataset, earlier: tuple[str, ...]) -> None:
    """Number a holdout set's classes as its recipe has numbered those of other data, if they have any in common."""
    own = dataset.labels.classes
    if dataset.request.classes or dataset.labels.offset or not _has_names(dataset):
        return
    names = _spellings(own)
    earlier_names = _spellings(earlier)
    if names.isdisjoint(earlier_names) or own[: len(earlier)] == earlier:
        return
    if earlier_names < names:
        raise DataError(
            f"This recipe has numbered the classes {listed(earlier, 5)} for another loader, and "
            f"{dataset.layout.source} has more, in another order. Build the training loader first, or give each "
            f"{spelt('storage.classes', [...])}."
        )
    # `Cat` counts as the earlier `cat`, as it would if those had been given as `classes`.
    as_earlier = {folded(name): name for name in earlier}
    dataset.labels = dataset.labels.among(
        joined_classes([earlier, [as_earlier.get(folded(name), name) for name in own]])
    )


def _spellings(classes: Sequence[str]) -> set[str]:
    return {folded(name) for name in classes if not name.startswith(UNUSED)}


def _has_names(dataset: Dataset) -> bool:
    return dataset.labels.named or not all(map(str.isdecimal, dataset.labels.classes))


def _refuse_numbers_beside_names(named: Sequence[Dataset], numbered: Sequence[Dataset]) -> None:
    numbers = [dataset for dataset in numbered if not dataset.labels.offset]
    names = [dataset for dataset in named if not dataset.source.classes and not dataset.labels.offset]
    if numbers and names:
        raise DataError(
            f"The classes of {numbers[0].layout.source} are numbers, and those of {names[0].layout.source} names. "
            f"Give each Source the same {spelt('storage.classes', [...])}, or one of them a label_offset."
        )
