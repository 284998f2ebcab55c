"""Rows that depend on one another stay together, whatever the ranks and the batch size."""

import pytest
import torch

from daliload import Mixture, Part
from tests.builders import assert_same, joined, labelled, load, read, small, with_stand_ins, write_shards

DEIT = {"auto_augment": "rand-m9-mstd0.5-inc1", "random_erase": 0.5, "mixup": 0.8, "cutmix": 1.0, "num_classes": 45}


def by_position(source, world_size, batch_size, state=None, **options):
    """The rest of an epoch on all ranks, without the padding."""
    found = {}
    for rank in range(world_size):
        settings = {"batch_size": batch_size, "rank": rank, "world_size": world_size, "drop_last": False, **options}
        with load(source, small(**DEIT), **settings) as loader:
            if state:
                loader.load_state_dict(state)
            offset = state["offset"] if state else 0
            for step, batch in enumerate(loader, offset // (batch_size * world_size)):
                for row, told in enumerate(loader.explain(step)):
                    assert (told["key"], told["padding"]) == (batch["__key__"][row], batch["__filler__"][row])
                    if not told["padding"]:
                        assert (
                            found.setdefault(told["position"], own := (batch["image"][row], batch["target"][row]))
                            is own
                        )
    return found


def assert_same_rows(found, expected):
    assert found.keys() == expected.keys()
    assert all(
        torch.equal(a, b) for position in found for a, b in zip(found[position], expected[position], strict=True)
    )


@pytest.mark.parametrize("lanes", [1, 3])
def test_mixed_pixels_and_noise_are_the_same_on_other_ranks_and_after_a_resume(shards, lanes):
    whole = by_position(shards, 1, 6, lanes=lanes)
    assert sorted(whole) == list(range(45))
    assert_same_rows(by_position(shards, 3, 4, lanes=lanes), whole)
    with load(shards, small(**DEIT), batch_size=12, lanes=lanes) as loader:
        next(iter(loader))
        rest = by_position(shards, 2, 6, loader.state_dict(), lanes=lanes)
    assert_same_rows(rest, {position: row for position, row in whole.items() if position >= 12})


def test_a_group_spans_the_parts_of_a_mixture(shards, tmp_path):
    mixture = Mixture([Part(shards), Part(write_shards(tmp_path, [5]), recipe=small(**DEIT))])
    assert_same_rows(by_position(mixture, 2, 2, epoch_size=24), by_position(mixture, 1, 8, epoch_size=24))
    with pytest.raises(ValueError, match="Give all parts the same recipe"):
        load(Mixture([Part(shards), Part(shards, recipe=small(**DEIT | {"mixup": 0.2}))]), small(**DEIT), epoch_size=8)


def test_a_bad_sample_changes_only_its_own_group(tmp_path):
    sound = read(write_shards(tmp_path / "sound", [12]), small(**DEIT))
    damaged = write_shards(tmp_path / "damaged", [12], lambda numbers: labelled(numbers) | {"0005.jpg": b"no image"})
    found = with_stand_ins(damaged, small(**DEIT))
    assert found["__filler__"].nonzero().tolist() == [[5]]
    others = [row for row in range(12) if row not in (4, 5)]
    assert_same(*({key: batch[key][others] for key in ("image", "target")} for batch in (found, sound)))


@pytest.mark.parametrize("options", [{"batch_size": 3}, {"batch_size": 4, "lanes": 4}])
def test_a_batch_that_would_split_a_group_is_refused(shards, options):
    with pytest.raises(ValueError, match="groups of 2 rows"):
        load(shards, small(**DEIT), **options)


def test_a_state_within_a_group_is_refused(shards):
    with load(shards, batch_size=3) as odd, load(shards, small(**DEIT)) as loader:
        assert len(joined([next(iter(odd))])["label"]) == 3
        with pytest.raises(ValueError, match="within one of this recipe's groups"):
            loader.load_state_dict(odd.state_dict())
