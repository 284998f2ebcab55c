"""A recipe of a user's own that makes several rows of one sample."""

import numpy as np
import pytest

import daliload
from daliload import Mixture, Part, Source
from daliload.recipes.abilities import Spanning
from tests.builders import assert_same, joined, load, read, write_shards

WIDTH = 4
COUNTS = [5, 1, 8]


def length_of(number):
    return number * 7 % 23


class Chunks(Spanning):
    fields = {"ids": daliload.Field("ids")}

    def span_counts(self, samples):
        return samples.array_lengths("ids") // WIDTH

    def plan(self, samples, random):
        places = samples.spans[:, None] * WIDTH + np.arange(WIDTH)
        return {"ids": samples.entries("ids", places), "draw": random.integers("draw", 2**40)}

    def for_evaluation(self):
        return self


def document(number):
    return 100 * number + np.arange(length_of(number))


def members(numbers):
    return {
        f"{number:04d}.{name}": value
        for number in numbers
        for name, value in (("ids.npy", document(number)), ("json", {"odd": number % 2, "weight": number % 3}))
    }


def chunks_of(numbers):
    return [
        document(number)[start : start + WIDTH].tolist()
        for number in numbers
        for start in range(0, length_of(number) - WIDTH + 1, WIDTH)
    ]


@pytest.fixture(scope="module")
def documents(tmp_path_factory):
    return write_shards(tmp_path_factory.mktemp("documents"), COUNTS, members)


def one_pass(source, recipe=None, **options):
    return read(source, recipe or Chunks(), shuffle=True, batch_size=1, **options)


def test_a_pass_has_each_row_once_with_draws_of_its_own(documents):
    batch = one_pass(documents)
    assert sorted(batch["ids"].tolist()) == chunks_of(range(14)) != batch["ids"].tolist()
    assert len(set(batch["draw"].tolist())) == len(batch["draw"])


@pytest.mark.parametrize("world_size", [1, 3])
def test_an_evaluation_has_each_row_once(documents, world_size):
    options = {"evaluation": True, "shuffle": None, "world_size": world_size}
    found = [
        row
        for rank in range(world_size)
        for row in read(documents, Chunks(), rank=rank, batch_size=4, **options)["ids"].tolist()
    ]
    assert (found if world_size == 1 else sorted(found)) == chunks_of(range(14))


def test_a_list_in_python_has_spans_too():
    items = [{"ids": document(number).tolist()} for number in range(1, 9)]
    assert sorted(one_pass(items)["ids"].tolist()) == chunks_of(range(1, 9))


def test_a_filter_and_weights_act_on_all_rows_of_a_sample(documents):
    odd = one_pass(Source(documents, where=[("odd", "==", 1)]))
    assert sorted(odd["ids"].tolist()) == chunks_of(range(1, 14, 2))
    weighted = one_pass(Source(documents, weights="weight"))
    assert sorted(weighted["ids"].tolist()) == sorted(chunks_of(n for n in range(14) for _ in range(n % 3)))


def test_a_mixtures_weights_count_rows(documents):
    long = [{"ids": 10**6 + np.arange(400)}]
    batch = read(Mixture([Part(documents, 0.75), Part(long, 0.25)]), Chunks(), shuffle=True, epoch_size=1600)
    assert 350 < (batch["ids"][:, 0] >= 10**6).sum() < 450


def test_a_resume_at_every_step_on_two_ranks_gives_the_same_rows(documents):
    with load(documents, Chunks()) as loader:
        stops = [(batch, loader.state_dict()) for batch in loader]
    for step, (_, state) in enumerate(stops[:-1], 1):
        halves = []
        for rank in range(2):
            with load(documents, Chunks(), batch_size=2, rank=rank, world_size=2) as half:
                half.load_state_dict(state)
                halves.append(list(half))
        resumed = joined(batch for pair in zip(*halves, strict=True) for batch in pair)
        assert_same(resumed, joined(batch for batch, _ in stops[step:]))


def test_an_excluded_sample_has_stand_ins_for_all_its_rows(documents):
    batch = one_pass(documents, exclude=["0003"])
    assert batch["__filler__"].sum() == len(chunks_of([3])) == 5
    assert not (batch["ids"] // 100 == 3).any()


@pytest.mark.parametrize(
    "counts", [lambda n: -np.ones(n, int), lambda n: np.full(n, 1.5), lambda n: np.ones(n + 1, int)]
)
def test_counts_are_whole_numbers_one_for_each_sample(documents, counts):
    class Wrong(Chunks):
        def span_counts(self, samples):
            return counts(len(samples))

    with pytest.raises(ValueError, match="span_counts"):
        load(documents, Wrong())


def test_spans_cannot_be_packed(documents):
    class Packed(Chunks):
        capacity = 8

    with pytest.raises(ValueError, match="Leave out `capacity`"):
        load(documents, Packed())
