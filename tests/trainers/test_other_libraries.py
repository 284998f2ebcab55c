"""Accelerate, torch.distributed.checkpoint and JAX. What needs two ranks is in test_transformers."""

import socket

import accelerate
import pytest
import torch
import torch.distributed.checkpoint as checkpoints

from daliload import Mixture, Part
from tests.builders import (
    FIXTURES,
    Numbers,
    assert_same,
    fixture,
    joined,
    labelled,
    load,
    numbered,
    python,
    run_python,
    write_shards,
    write_tar,
)


def test_accelerate_saves_the_position_and_skipping_batches_is_refused(shards, tmp_path):
    def prepared():
        accelerator = accelerate.Accelerator()
        _, loader = accelerator.prepare(torch.nn.Linear(1, 1), load(shards, Numbers()))
        accelerator.register_for_checkpointing(loader)
        return accelerator, loader

    (first, loader), (second, resumed) = prepared(), prepared()
    next(epoch := iter(loader))
    first.save_state(tmp_path)
    second.load_state(tmp_path)
    assert_same(joined(resumed), joined(epoch))
    with pytest.raises(ValueError, match="register_for_checkpointing"):
        next(iter(accelerate.skip_first_batches(resumed, 1)))


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_distributed_checkpoint_holds_a_later_phase_and_one_of_version_1(shards, tmp_path):
    mixture = Mixture([Part(shards), Part(write_shards(tmp_path / "more", [9], numbered))])
    before, after, resumed = (load(source, Numbers(), epoch_size=40) for source in (shards, mixture, mixture))
    next(iter(before))
    checkpoints.save({"loader": before}, checkpoint_id=tmp_path / "first")
    with pytest.raises(ValueError, match="another stream"):
        checkpoints.load({"loader": after}, checkpoint_id=tmp_path / "first")
    checkpoints.load(saved := {"loader": after.state_dict()}, checkpoint_id=tmp_path / "first")
    after.continue_from(saved["loader"])
    next(epoch := iter(after))
    checkpoints.save({"loader": after}, checkpoint_id=tmp_path / "second")
    checkpoints.load({"loader": resumed}, checkpoint_id=tmp_path / "second")
    assert_same(joined(resumed), joined(epoch))

    case, loader = fixture("version1/states.json")[0], load(FIXTURES / "version1/packed/train", Numbers())
    checkpoints.save({"loader": case["state"]}, checkpoint_id=tmp_path / "old")
    checkpoints.load({"loader": loader}, checkpoint_id=tmp_path / "old")
    assert joined([*loader, *loader])["__key__"] == case["keys"]


def test_jax_gets_the_same_batches_and_states_also_sharded(shards):
    """In a process of its own, since JAX takes its number of devices only once."""
    run_python("-m", "tests.trainers.with_jax", shards)


def test_on_two_processes_every_trainers_metric_is_that_of_the_good_samples(tmp_path):
    write_tar(tmp_path / "0.tar", labelled(range(17)) | {"0006.jpg": b""})
    run_python("-m", "tests.trainers.evaluations", tmp_path)


def test_jax_processes_share_the_rows_and_replicas_get_the_same(shards):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    processes = [python("-m", "tests.trainers.jax_processes", shards, port, number) for number in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
