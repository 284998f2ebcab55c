"""Whether a part's samples still mean what they did when a state was saved. Otherwise a model would be misled."""

import logging
from collections.abc import Sequence

from daliload.base.errors import listed, printable, spelt
from daliload.base.identity import digest
from daliload.loader.states.phases import PartRecord
from daliload.planning.parts import OpenPart
from daliload.recipes.contract.signature import changes, tokenizers_of

_log = logging.getLogger("daliload")
_IF_MEANT = "If that is meant, pass strict=False to load_state_dict."


def classes_mark(names: Sequence[str]) -> str:
    return f"{len(names)}:{digest(list(names))[:8]}"


def check_meaning(old: PartRecord, new: PartRecord, part: OpenPart) -> None:
    _check_classes(old, part.dataset.labels.classes)
    if old.label_offset not in (None, new.label_offset):
        raise ValueError(
            f"The state was saved with label_offset={old.label_offset}, which is now {new.label_offset}, so every "
            f"label would change its meaning. {_IF_MEANT}"
        )
    if old.labels_from and new.labels_from and old.labels_from != new.labels_from:
        raise ValueError(
            printable(f"The state was saved with the labels in {old.labels_from}, and they are now read from ")
            + printable(f"{new.labels_from}. {_IF_MEANT}")
        )
    for name in tokenizers_of(part.recipe):
        was_a_tokenizer = old.recipe.get(name, "").startswith("#")
        if was_a_tokenizer and old.recipe[name] != new.recipe[name]:
            raise ValueError(
                f"The state was saved with another vocabulary than the recipe's {name} has, so token ids would change "
                f"their meaning. {_IF_MEANT}"
            )


def warn_of_changes(old: PartRecord, new: PartRecord, part: OpenPart, whose: str) -> None:
    """Of those that a run may well make on purpose."""
    if not _class_count(old).isdecimal():
        warn_of_new_numbers([part], 2)
    differences = changes(old.recipe, new.recipe, part.recipe) if old.recipe else []
    if old.sizes != new.sizes:
        differences.append("the shards have the same counts but other byte lengths, and may hold other samples")
    if differences:
        _log.warning("Resuming with changes%s: %s.", whose, printable("; ".join(differences)))


def warn_of_new_numbers(parts: Sequence[OpenPart], version: int) -> None:
    """For a state of this version that does not record the classes."""
    if any(part.dataset.labels.changed_since >= version for part in parts):
        _log.warning(
            "This state is from a release that numbered these classes otherwise. That is corrected, as the "
            f"changelog says, so some labels differ from before. {spelt('storage.classes', [...])} gives any order."
        )


def _check_classes(old: PartRecord, classes: Sequence[str]) -> None:
    """Classes may be added at the end."""
    count = _class_count(old)
    if count.isdecimal() and classes and old.classes != classes_mark(classes[: int(count[:9])]):
        raise ValueError(
            f"The state was saved with other classes than {listed(classes, 5)}, so labels would change their "
            "meaning. Give each Source the earlier loader's `classes`, or pass strict=False to load_state_dict."
        )


def _class_count(record: PartRecord) -> str:
    return record.classes.partition(":")[0]
