"""Ranks, cores and devices, under the variables that launchers set."""

import os
import subprocess
import sys

import pytest
import torch

from daliload.base.parallel import processes
from daliload.loader import placement
from tests.builders import load, read, run_python

GROUPS = """
import sys, torch.distributed as dist
from tests.builders import Numbers, joined, load
dist.init_process_group("gloo")
own = [dist.new_group(ranks) for ranks in ([0, 1], [2])][dist.get_rank() // 2]
found = joined(load(sys.argv[1], Numbers(), process_group=own, shuffle=False, drop_last=True))["label"].tolist()
assert found[:8] == [[0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15], list(range(8))][dist.get_rank()]
dist.barrier()
dist.destroy_process_group()
"""
SRUN = {"SLURM_PROCID": 0, "SLURM_NTASKS": 8, "SLURM_JOB_ID": 1, "SLURM_STEP_ID": 0}


@pytest.fixture
def launched(monkeypatch):
    def set_all(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    return set_all


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"RANK": 2, "WORLD_SIZE": 4, "SLURM_PROCID": 0, "SLURM_NTASKS": 1}, (2, 4)),
        ({"SLURM_PROCID": 3, "SLURM_NTASKS": 8}, (3, 8)),
        (SRUN | {"SLURM_PROCID": 3, "SLURM_STEP_NUM_TASKS": 4}, (3, 4)),
        (SRUN, (0, 8)),
        ({"SLURM_PROCID": 0, "SLURM_NTASKS": 8, "SLURM_JOB_ID": 1}, (0, 1)),
        (SRUN | {"SLURM_STEP_ID": 0xFFFFFFFA}, (0, 1)),
        (SRUN | {"SLURM_PTY_PORT": 1}, (0, 1)),
        (SRUN | {"SLURM_PTY_PORT": 1, "SLURM_TASK_PID": os.getpid()}, (0, 8)),
    ],
)
def test_ranks_are_found_in_the_launchers_variables(launched, variables, expected):
    launched(variables)
    assert placement.find_rank(None, None) == expected


def test_python_in_the_shell_of_srun_pty_is_alone(launched):
    with subprocess.Popen(["bash"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as shell:
        shell.stdin.write(b"echo\n")
        shell.stdout.readline()
        launched(SRUN | {"SLURM_PTY_PORT": 1, "SLURM_TASK_PID": shell.pid})
        assert placement.find_rank(None, None) == (0, 1)


@pytest.mark.parametrize(
    ("bound", "variables", "expected"),
    [
        (14, {"LOCAL_WORLD_SIZE": 8}, 14),
        (112, {"LOCAL_WORLD_SIZE": 8}, 14),
        (56, {"LOCAL_WORLD_SIZE": 8}, 14),
        (14, {"SLURM_CPUS_PER_TASK": 14}, 14),
        (32, {"LOCAL_WORLD_SIZE": 8, "SLURM_CPUS_PER_TASK": 32, "SLURM_CPUS_ON_NODE": 32}, 4),
    ],
)
def test_a_ranks_cores_are_divided_once(launched, monkeypatch, tmp_path, bound, variables, expected):
    monkeypatch.setattr(os, "cpu_count", lambda: 112)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(bound)))
    monkeypatch.setattr(processes, "CGROUP", tmp_path)
    launched(variables)
    assert placement.cores_of_rank(8) == expected


@pytest.mark.parametrize(
    ("variables", "visible", "in_dev", "devices", "expected"),
    [
        pytest.param({"NODE_RANK": 0, "LOCAL_RANK": 3, "RANK": 3}, 8, 8, 1, 12, id="Lightning's first node"),
        pytest.param({"NODE_RANK": 5, "LOCAL_RANK": 3, "RANK": 23}, 8, 8, 1, 24, id="half of a node's GPUs"),
        pytest.param({"OMPI_COMM_WORLD_LOCAL_SIZE": 8}, 0, 0, 1, 12, id="Open MPI"),
        pytest.param({"MPI_LOCALNRANKS": 4}, 8, 8, 1, 24, id="MPICH"),
        pytest.param({}, 1, 8, 1, 12, id="each rank sees only its own GPU"),
        pytest.param({}, 8, 8, 8, 96, id="JAX with a process for each node"),
        pytest.param({"SLURM_CPUS_PER_TASK": 96, "SLURM_NTASKS": 8, "SLURM_NNODES": 8}, 8, 8, 1, 12, id="in a task"),
    ],
)
def test_64_ranks_share_only_their_own_nodes_cores(
    launched, monkeypatch, tmp_path, variables, visible, in_dev, devices, expected
):
    monkeypatch.setattr(os, "cpu_count", lambda: 96)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(96)))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: visible)
    monkeypatch.setattr(processes, "CGROUP", tmp_path)
    monkeypatch.setattr(placement, "DEVICES", tmp_path)
    for name in ("ctl", "-uvm", *range(in_dev)):
        (tmp_path / f"nvidia{name}").touch()
    launched(variables | {"WORLD_SIZE": 64})
    assert placement.cores_of_rank(64, devices) == expected
    assert placement.node_count(64, devices) == 64 * expected // 96


def test_a_process_group_gives_the_rank(shards, tmp_path):
    (tmp_path / "rank.py").write_text(GROUPS)
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=3", "--standalone", "--local-addr=127.0.0.1"]
    run_python(*launch, tmp_path / "rank.py", shards, env=os.environ | {"PYTHONPATH": "."})
    with pytest.raises(ValueError, match="data-parallel"):
        load(shards, process_group="dp")


@pytest.mark.skipif(torch.cuda.is_available(), reason="torch sees a GPU")
def test_a_driver_whose_gpus_torch_cannot_see_warns_and_fails_the_selftest(shards, tmp_path, monkeypatch, caplog, cli):
    (tmp_path / "version").write_text("NVRM version: NVIDIA UNIX x86_64 Kernel Module  535.104.05")
    monkeypatch.setattr(placement, "DRIVER", tmp_path / "version")
    load(shards, device="cpu")
    assert not caplog.text
    load(shards, device="auto")
    assert "driver 535.104.05 is loaded, but torch sees no GPU" in caplog.text
    status, output = cli("selftest", "recipe=bert_pretraining")
    assert (status, "FAILED the driver" in output) == (1, True)


def test_a_loader_can_be_built_under_a_debugger(shards):
    def tracer(frame, *_):
        return frame.f_locals is not None and tracer

    sys.settrace(tracer)
    try:
        found = read(shards, batch_size=45)
    finally:
        sys.settrace(None)
    assert found["label"].tolist() == list(range(45))
