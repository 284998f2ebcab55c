"""Samples of which all is known from their numbers, and a recipe that can be given any arrangement."""

import numpy as np

import daliload
from tests.builders import load, write_shards


def class_of(number):
    return int(number % 7 == 0) + int(number % 5 < 2)


def score_of(number):
    return number * number % 11


def length_of(number):
    return 1 + number * 3 % 7


def bucket_of(number):
    return number // 2 % 3


def members(numbers):
    values = {n: {"cls": class_of(n), "txt": str(n), "json": {"score": score_of(n)}} for n in numbers}
    return {f"{n:04d}.{ending}": value for n in numbers for ending, value in values[n].items()}


def write_set(folder, counts, first=0):
    return write_shards(folder, counts, lambda numbers: members([first + number for number in numbers]))


class Arranged(daliload.Recipe):
    """Each row lists its samples' numbers, with their draws, buckets and places."""

    fields = {"label": daliload.Field.label(), "number": daliload.Field(extensions="txt")}

    def __init__(self, buckets=False, packing=False, groups=False):
        self.buckets = [(2, 1), (1, 1), (1, 2)] if buckets else None
        self.capacity = 12 if packing else None
        self.group_size = 2 if groups else 1

    def bucket_of(self, samples):
        return bucket_of(samples.integers("number"))

    def lengths(self, samples):
        return length_of(samples.integers("number"))

    def plan(self, samples, random):
        columns = {
            "numbers": samples.integers("number"),
            "draws": random.integers("draw", 2**40),
            "shared": random.group.integers("shared", 2**40),
            "places": random.places,
            "buckets": samples.buckets if self.buckets else np.zeros(len(samples), int),
        }
        rows = range(samples.rows[-1] + 1)
        return {name: [column[samples.rows == row].tolist() for row in rows] for name, column in columns.items()}


def batches_of(loader):
    """Each batch as a list of rows."""
    return [
        [
            {name: values[row] for name, values in batch.items() if name != "__key__"}
            for row in range(len(batch["draws"]))
        ]
        for batch in (batch | {"__filler__": batch["__filler__"].tolist()} for batch in loader)
    ]


def rows_on_ranks(source, recipe, world_size, state=None, **options):
    """The rest of an epoch, in the order of its positions."""
    of_ranks = []
    for rank in range(world_size):
        with load(source, recipe, rank=rank, world_size=world_size, **options) as loader:
            if state:
                loader.load_state_dict(state)
            of_ranks.append(batches_of(loader))
    return [row for step in zip(*of_ranks, strict=True) for batch in step for row in batch]
