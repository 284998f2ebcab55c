"""The order and the draws of `daliload.DataLoader`, and its state."""

import itertools
import json
import random

import numpy as np
import pytest
import torch
from torch.utils import data as theirs

from tests.builders import fixture
from tests.drop_in.sets import TRAIN, Held, ours, photos, rows


class Noisy:
    def __init__(self, count=22):
        self.count, self.read = count, []

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        self.read.append(index)
        return torch.tensor([random.random(), np.random.rand(), torch.rand(()).item()]), index


class Lazy:
    """Draws each index when it is asked for, without end."""

    def __iter__(self):
        while True:
            yield (random.randrange(22) + int(np.random.randint(22))) % 22


class Uneven:
    def __iter__(self):
        return (own.tolist() for own in torch.randperm(22).split([5, 1, 7, 2, 7]))


class Counting:
    """Goes on to the next epoch by itself."""

    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        self.epoch += 1
        return iter(np.random.default_rng(self.epoch).permutation(22))


ORDERS = {
    "in turn": dict,
    "shuffled": lambda: {"shuffle": True, "drop_last": True},
    "own generator": lambda: {"shuffle": True, "generator": torch.Generator().manual_seed(4)},
    "weighted": lambda: {"sampler": theirs.WeightedRandomSampler([1, 3] * 11, 18)},
    "distributed": lambda: {"sampler": theirs.DistributedSampler(range(22), 2, 1)},
    "batches": lambda: {"batch_sampler": Uneven()},
    "counting": lambda: {"sampler": Counting()},
}


def listed(batches):
    return [rows([batch]) for batch in batches]


@pytest.mark.parametrize("name", ORDERS)
def test_a_resume_at_every_step_gives_the_rest_and_reads_nothing_else(name):
    loader, batches, states = ours(Noisy(), **ORDERS[name]()), [], []
    for epoch in range(3):
        if name == "distributed":
            loader.sampler.set_epoch(epoch)
        for batch in loader:
            batches.append(rows([batch]))
            states.append(json.loads(json.dumps(loader.state_dict())))
    each = len(batches) // 3
    assert len({pixels for batch in batches for _, pixels in batch}) == sum(map(len, batches))

    for done, state in enumerate(states[: 2 * each], 1):
        resumed = ours(Noisy(), **ORDERS[name]())
        resumed.load_state_dict(state)
        rest = []
        for epoch in range(done // each, 3):
            if name == "distributed":
                resumed.sampler.set_epoch(epoch)
            rest += listed(resumed)
        assert rest == batches[done:]
        assert resumed.dataset.read == [index for batch in rest for index, _ in batch]


def test_an_endless_sampler_resumes_with_another_batch_size():
    loader = ours(Noisy(), sampler=Lazy())
    batches = iter(loader)
    list(itertools.islice(batches, 200))
    resumed = ours(Noisy(), sampler=Lazy(), batch_size=3)
    resumed.load_state_dict(loader.state_dict())
    assert rows(itertools.islice(resumed, 400)) == rows(itertools.islice(batches, 300))


def test_a_distributed_sampler_gives_its_own_indices_and_its_set_epoch_acts():
    sampler = theirs.DistributedSampler(range(22), 3, 2, seed=5)
    loader = ours(Noisy(), sampler=sampler)
    for epoch in (0, 0, 7, 3):
        sampler.set_epoch(epoch)
        assert [index for index, _ in rows(loader)] == list(sampler)


@pytest.mark.parametrize(("before", "after"), [(2, 1), (1, 3), (3, 2), (2, 4)])
def test_a_resume_on_other_ranks_neither_repeats_nor_drops_a_sample(before, after):
    def on(rank, ranks, batch_size):
        sampler = theirs.DistributedSampler(range(22), ranks, rank)
        return ours(Held(photos(22), TRAIN), sampler=sampler, batch_size=batch_size)

    stopped = [on(rank, before, 5) for rank in range(before)]
    first = [row for loader in stopped for row in rows([next(iter(loader))])]
    assert all(loader.state_dict() == stopped[0].state_dict() for loader in stopped)
    rests = []
    for rank in range(after):
        (resumed := on(rank, after, 2)).load_state_dict(stopped[0].state_dict())
        rests.append(rows(resumed))
    assert len(set(map(len, rests))) == 1  # or a rank would wait forever
    in_order = [row for turn in zip(*rests, strict=True) for row in turn]
    assert sorted(first + in_order[: 22 - len(first)]) == sorted(rows(on(0, 1, 4)))
    assert len(first + in_order) < 22 + after


class Rarely(Noisy):
    def __getitem__(self, index):
        return torch.tensor([random.random() + np.random.rand() if index % 9 == 8 else 0.0]), index


class Albumentation:
    """Keeps a generator of its own, as those of Albumentations 2 do."""

    generator = np.random.default_rng()

    def set_random_seed(self, seed):
        self.generator = np.random.default_rng(seed)

    def __call__(self, image):
        return torch.tensor([self.generator.random()])


@pytest.mark.parametrize("dataset", [Noisy(), Rarely(), Held(photos(22), TRAIN), Held(range(22), Albumentation())])
def test_the_stream_is_the_same_for_any_workers_and_batch_size(dataset):
    expected = rows(ours(dataset, seed=2))
    assert rows(ours(dataset, seed=2, num_workers=2, batch_size=3)) == expected
    assert rows(ours(dataset, seed=2, batch_size=22)) == expected != rows(ours(dataset, seed=3))


def test_without_a_seed_torchs_own_decides_and_two_loaders_differ():
    torch.manual_seed(0)
    first, second = (rows(ours(Noisy(), shuffle=True)) for _ in range(2))
    torch.manual_seed(0)
    assert rows(ours(Noisy(), shuffle=True)) == first != second


class Repeating:
    def __init__(self, rank, num_replicas=2):
        self.rank, self.num_replicas = rank, num_replicas

    def __iter__(self):
        return iter(range(8))


def test_ranks_that_get_one_index_crop_it_differently_and_cannot_resume_on_others():
    loaders = [ours(Noisy(), sampler=Repeating(rank), seed=0) for rank in range(2)]
    assert not set(rows([next(iter(loaders[0]))])) & set(rows(loaders[1]))
    with pytest.raises(ValueError, match="on 2 ranks, and this run has 3"):
        ours(Noisy(), sampler=Repeating(0, 3)).load_state_dict(loaders[0].state_dict())


def test_ranks_with_their_own_seeds_keep_them_under_the_first_ranks_state(monkeypatch, caplog):
    def on(rank):
        monkeypatch.setenv("RANK", str(rank))
        torch.manual_seed(rank)
        return ours(Noisy(), sampler=theirs.WeightedRandomSampler([1] * 22, 12))

    monkeypatch.setenv("WORLD_SIZE", "2")
    next(iter(stopped := on(0)))
    state = stopped.state_dict()
    (resumed := on(1)).load_state_dict(state)
    assert rows(resumed) == rows(on(1))[4:] and "state of rank 0" in caplog.text


class ByNumPy:
    def __init__(self, rank=0, ranks=1):
        self.share = slice(rank, None, ranks)

    def __iter__(self):
        return iter(np.random.permutation(22)[self.share].tolist())


def test_a_sampler_keeps_what_the_ranks_have_seeded_alike_and_apart():
    def indices(numpy_seed, torch_seed, sampler):
        torch.manual_seed(0)
        loader = ours(Noisy(), sampler=sampler)
        np.random.seed(numpy_seed)
        torch.manual_seed(torch_seed)
        return [index for index, _ in rows(loader)]

    assert sorted(indices(0, 1, ByNumPy(0, 2)) + indices(0, 2, ByNumPy(1, 2))) == list(range(22))
    assert indices(1, 0, ByNumPy()) != indices(2, 0, ByNumPy())
    assert indices(0, 1, theirs.RandomSampler(range(22))) != indices(0, 2, theirs.RandomSampler(range(22)))


class Budgeted(Repeating):
    def __iter__(self):
        return iter([[[0, 1, 2], [3], [4]], [[5], [6], [7, 2**63]]][self.rank])


def test_ranks_whose_batches_differ_in_size_resume_from_the_first_ranks_state():
    next(iter(stopped := ours(Noisy(), batch_sampler=Budgeted(0), seed=0, collate_fn=list)))
    resumed = ours(Noisy(), batch_sampler=Budgeted(1), seed=0, collate_fn=list)
    resumed.load_state_dict(stopped.state_dict())
    assert [[index for _, index in batch] for batch in resumed] == [[6], [7, 2**63]]


def test_without_workers_a_sampler_is_asked_only_when_its_batch_is_due():
    def wishes():
        for _ in range(5):
            yield len(seen)

    seen = []
    for _, indices in ours(Noisy(), sampler=wishes(), batch_size=1):
        seen += indices.tolist()
    assert seen == [0, 1, 2, 3, 4]


def test_a_sampler_that_is_put_in_later_acts():
    loader = ours(Noisy())
    loader.batch_sampler.sampler = [7, 3]
    assert [index for index, _ in rows(loader)] == [7, 3]


def test_a_look_at_another_iterator_does_not_take_the_position_from_the_loop():
    loader = ours(Noisy(), shuffle=True)
    batches = iter(loader)
    next(batches), next(iter(loader)), next(batches)
    (resumed := ours(Noisy(), shuffle=True)).load_state_dict(loader.state_dict())
    assert rows(resumed) == rows(batches)


def test_a_state_of_another_order_is_refused():
    next(iter(loader := ours(Noisy(), sampler=list(range(22)))))
    state = loader.state_dict()
    with pytest.raises(ValueError, match="22 samples"):
        ours(Noisy(23), sampler=list(range(22))).load_state_dict(state)
    with pytest.raises(ValueError, match="version 2"):
        loader.load_state_dict(state | {"version": 2})
    with pytest.raises(ValueError, match="damaged"):
        loader.load_state_dict(state | {"offset": "4"})
    (other := ours(Noisy(), sampler=list(range(21, -1, -1)))).load_state_dict(state)
    with pytest.raises(ValueError, match="other indices"):
        next(iter(other))


def test_set_epoch_picks_an_epochs_order_and_draws():
    loader = ours(Noisy(), shuffle=True, seed=0)
    epochs = [rows(loader) for _ in range(3)]
    loader.set_epoch(1)
    assert [rows(loader), rows(loader)] == epochs[1:]


def test_a_stored_state_of_version_1_gives_its_stream():
    stored = fixture("data_loader_state_1.json")
    loader = ours(Noisy(), shuffle=True)
    loader.load_state_dict(stored["state"])
    draws, indices = next(iter(loader))
    assert (indices.tolist(), draws.tolist()) == (stored["indices"], stored["draws"])


@pytest.mark.parametrize("stop", range(1, 7))
def test_the_usual_loop_with_the_samplers_set_epoch_resumes_at_any_step(stop):
    def run(state=None):
        loader = ours(range(12), batch_size=4, sampler=theirs.DistributedSampler(range(12), 1, 0))
        if state:
            loader.load_state_dict(state)
        for epoch in range(state["epoch"] if state else 0, 3):
            loader.sampler.set_epoch(epoch)
            yield from ((batch.tolist(), loader.state_dict()) for batch in loader)

    batches, states = zip(*run(), strict=True)
    assert tuple(batch for batch, _ in run(states[stop - 1])) == batches[stop:]
