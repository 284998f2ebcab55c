"""What a state records of the present parts."""

import hashlib
import json
from collections.abc import Iterator, Sequence

import msgspec

from daliload.base.identity import digest
from daliload.base.parallel.properties import cached_property
from daliload.loader.states.contents import contents_of
from daliload.loader.states.meanings import classes_mark
from daliload.loader.states.phases import PartRecord, Phase
from daliload.planning.measuring.scanner import class_field
from daliload.planning.parts import OpenPart
from daliload.planning.selecting.cuts import Outline, outline_of
from daliload.recipes.contract.signature import signature


class Records:
    def __init__(
        self, parts: Sequence[OpenPart], names: Sequence[str | None], repeats: Sequence[int], bucket_run: int
    ) -> None:
        self.parts = parts
        shards = [part.dataset.identity() for part in parts]
        self.shards_digest = hashlib.sha256(json.dumps(shards).encode()).hexdigest()[:16]
        self.samples = sum(int(part.dataset.counts.sum()) for part in parts)
        self.first_phase = Phase([])
        for number, part in enumerate(parts):
            outline = outline_of(part.selection)
            record = PartRecord(
                shards=digest(shards[number])[:8],
                sizes=digest(part.dataset.sizes())[:8],
                recipe=signature(part.recipe),
                name=names[number],
                selection=outline.digest,
                repeats=repeats[number],
                number=number,
                classes=classes_mark(part.dataset.labels.classes) if part.dataset.examined else "",
                label_offset=part.dataset.source.label_offset or 0,
                labels_from=part.dataset.settled.fields.get(class_field(part.dataset.request) or "") or "",
                outline=outline.bands,
                shares=outline.shares,
                bucket_run=bucket_run,
            )
            self.first_phase.parts.append(record)

    @cached_property
    def complete(self) -> list[PartRecord]:
        """With their contents, for which a start need not wait."""
        pairs = zip(self.first_phase.parts, self.parts, strict=True)
        return [msgspec.structs.replace(record, contents=contents_of(part.dataset)) for record, part in pairs]

    def bucket_run_in(self, earlier: Phase | None) -> int:
        """That of a phase which has any of these parts; otherwise 0."""
        shards = {record.shards for record in self.first_phase.parts}
        for record in earlier.parts if earlier else ():
            if record.shards in shards:
                return record.bucket_run
        return 0

    def with_other_selections(self, earlier: Phase | None) -> Iterator[tuple[int, Outline]]:
        """The place of each part that a phase knows only with another selection, and that selection's outline."""
        if earlier is None:
            return
        for place, new in enumerate(self.first_phase.parts):
            alike = [old for old in earlier.parts if (old.shards, old.name) == (new.shards, new.name)]
            if not alike or any(old.selection == new.selection for old in alike):
                continue
            # Parts may have the same shards and no names, and differ in their filters.
            old = next((old for old in alike if earlier.parts[place : place + 1] == [old]), alike[0])
            yield place, Outline(old.selection, old.outline, old.shares)
