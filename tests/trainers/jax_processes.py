"""One of two JAX processes, with a device each. The arguments are the shards, the port and the process's number."""

import sys

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather

import daliload.jax
from tests.builders import load, small

shards, port, number = sys.argv[1:]
jax.config.update("jax_platforms", "cpu")
address = f"127.0.0.1:{port}"
jax.distributed.initialize(
    address, 2, int(number), cluster_detection_method="deactivate", coordinator_bind_address=address
)
for data, recipe, key in (
    (1, small(), "label"),
    (2, small(), "label"),
    (2, daliload.preset("ijepa", group_size=2), "context"),
):
    mesh = jax.sharding.Mesh(np.reshape(jax.devices(), (data, -1)), ("data", "model"))
    sharding = jax.NamedSharding(mesh, jax.P("data"))
    found = next(iter(daliload.jax.Loader(shards, recipe, batch_size=4 // data, sharding=sharding, num_workers=0)))[key]
    expected = next(iter(load(shards, recipe, world_size=1)))[key]
    assert np.array_equal(process_allgather(found, tiled=True) if data > 1 else found.addressable_data(0), expected)
