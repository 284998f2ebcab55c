"""What release 0.3.0 has stored with buckets and weights opens, and goes on with the same samples."""

import pytest

import daliload
from tests.builders import FIXTURES, fixture, load

STORED = FIXTURES / "release3"


def loader_of(name):
    settings, options = {"size": 16, "step": 4, "group_size": 4}, {"batch_size": 2, "seed": 5, "shuffle_window": 2}
    if name == "latents":
        return load(STORED / "latents", daliload.preset("diffusion", latents=True, **settings), **options)
    source = daliload.Source(STORED / "photos", weights="balanced" if name == "weights" else None)
    return load(source, daliload.preset("diffusion", **settings) if name == "buckets" else None, **options)


def following(loader):
    batches = [*loader, *loader]
    return [
        [batch["__key__"], batch["target_sizes"][0].tolist() if "target_sizes" in batch else None] for batch in batches
    ]


@pytest.mark.parametrize("name", ["buckets", "weights", "latents"])
def test_a_state_goes_on_with_the_same_samples(name):
    stored = fixture("release3/states.json")[name]
    (loader := loader_of(name)).load_state_dict(stored["state"])
    assert following(loader) == stored["following"]
