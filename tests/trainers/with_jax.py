"""Checks daliload.jax against the torch loader, on two CPU devices."""

import os
import sys

import jax
import numpy as np
import pytest

import daliload.jax
from tests.builders import FIXTURES, Numbers, load, small
from tests.documents import blocks

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
shards, options = sys.argv[1], {"batch_size": 4, "with_info": True, "num_threads": 1}
sharding = jax.NamedSharding(jax.make_mesh((2,), ("data",)), jax.P("data"))

for own, workers in ((None, 0), (sharding, 1)):
    plain, loader = load(shards), daliload.jax.Loader(shards, small(), sharding=own, num_workers=workers, **options)
    next(epoch := iter(plain))
    loader.load_state_dict(plain.state_dict())
    # All are held before any is compared, since they share memory with tensors that the loader must not reuse.
    for found, expected in zip(list(loader), list(epoch), strict=True):
        assert found.pop("__key__") == expected.pop("__key__")
        for key, array in found.items():
            assert isinstance(array, jax.Array) and np.array_equal(array, expected[key])
            assert [piece.data.shape[0] for piece in array.addressable_shards] == ([2, 2] if own else [4])
    assert loader.state_dict() == plain.state_dict()
    loader.close()

short = daliload.jax.Loader(shards, small(), sharding=sharding, shuffle=False, num_workers=0, **options)
rows = [(np.asarray(batch["label"]), np.asarray(batch["__filler__"])) for batch in short]
assert [n for labels, flags in rows for n in labels[~flags].tolist()] == list(range(45))
assert [n for labels, _ in rows for n in labels.tolist()] == [*range(45), -100, -100, -100]

wide = daliload.jax.Loader(shards, Numbers(), num_workers=0, **options)
with pytest.raises(ValueError, match="jax_enable_x64"):
    next(iter(wide))
jax.config.update("jax_enable_x64", True)
wide.set_epoch(0)
assert np.array_equal(next(iter(wide))["draw"], next(iter(load(shards, Numbers())))["draw"])

# The page's example runs here and not with the other pages', after which every fork of the test process would warn.
os.chdir(FIXTURES / "version1")
(example,) = blocks("docs/2-use-a-preset/training/jax.md", "py")
exec(example, {})

for name, key, axis in (("dino", "collated_masks", 0), ("ijepa", "targets", 1)):
    recipe = daliload.preset(name, group_size=2)
    found = next(iter(daliload.jax.Loader(shards, recipe, sharding=sharding, num_workers=0, **options)))
    expected = next(iter(load(shards, recipe)))
    assert all(np.array_equal(found[own], expected[own]) for own in expected)
    assert [piece.data.shape[axis] for piece in found[key].addressable_shards] == [expected[key].shape[axis] // 2] * 2
