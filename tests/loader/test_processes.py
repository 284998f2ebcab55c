"""Real processes: workers that die, interrupts, torchrun, and long runs."""

import functools
import gc
import json
import multiprocessing
import os
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import daliload
from daliload import DataError
from daliload.base.compiler import numba
from daliload.base.parallel.processes import in_a_fork
from daliload.base.parallel.properties import cached_property
from tests.builders import (
    Numbers,
    assert_same,
    encoded,
    joined,
    labelled,
    load,
    photo,
    python,
    read,
    run_python,
    wait_until,
    write_shards,
    write_tar,
)

RANK = """
import json, sys, torch.distributed as dist
from tests.builders import load
loader = load(sys.argv[1], batch_size=2, drop_last=False, num_workers=1)
dist.init_process_group("gloo")
steps = []
for epoch in range(2):
    for batch in loader:
        mine = [key for key, filler in zip(batch["__key__"], batch["__filler__"]) if not filler]
        dist.all_gather_object(everyone := [None] * dist.get_world_size(), (mine, len(loader), loader.state_dict()))
        steps.append(everyone)
if dist.get_rank() == 0:
    open(sys.argv[2], "w").write(json.dumps(steps))
dist.destroy_process_group()
"""
ENDLESS = """
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background ignores it.
from daliload.tools.demo import make_demo
from pathlib import Path
from tests.builders import load
demo = make_demo("fourm7", Path(sys.argv[1]), 16, 0)
for batch in load(demo.source(), demo.recipe(), num_workers=2, batch_size=16, epoch_size=10**9):
    print(flush=True)
"""


def children():
    return set(psutil.Process().children())


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_torchrun_ranks_stay_in_step_on_fewer_and_uneven_shards(tmp_path):
    folder = write_shards(tmp_path / "data", [15, 2])
    (tmp_path / "rank.py").write_text(RANK)
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=3", "--standalone", "--local-addr=127.0.0.1"]
    run_python(*launch, tmp_path / "rank.py", folder, tmp_path / "steps.json", env=os.environ | {"PYTHONPATH": "."})
    steps = json.loads((tmp_path / "steps.json").read_text())
    with load(folder, drop_last=False) as alone:
        assert [key for step in steps for keys, _, _ in step for key in keys] == joined([*alone, *alone])["__key__"]
    assert len(steps) == 6
    assert all((length, state) == (3, step[0][2]) for step in steps for _, length, state in step)


def test_a_killed_worker_is_replaced_and_the_stream_stays_exact(shards, caplog):
    before, batches = children(), []
    with load(shards, Numbers(), num_workers=2, batch_size=1) as loader:
        for step, batch in enumerate(loader):
            batches.append(batch)
            if step % 10 == 1:
                next(filter(alive, children() - before)).kill()
    assert_same(joined(batches), read(shards, Numbers(), shuffle=True, batch_size=1))
    assert "has died with status -9" in caplog.text


class Fateful(Numbers):
    def __init__(self, fate):
        self.fate = fate

    def plan(self, samples, random):
        if 30 in samples.integers("number"):
            self.fate()
        return super().plan(samples, random)


@pytest.mark.parametrize(
    ("fate", "message"), [(lambda: os._exit(3), "has killed 3 workers"), (lambda: time.sleep(60), "has stalled")]
)
def test_a_step_that_kills_or_stalls_its_worker_is_named_with_its_shard(shards, caplog, fate, message):
    before = children()
    with load(shards, Fateful(fate), num_workers=1, batch_size=1, shuffle=False, timeout=1.5) as loader:
        with pytest.raises(DataError, match=rf"shard-003\.tar, {message}"):
            list(loader)
        assert loader.state_dict()["offset"] >= 25
    assert "shard-003.tar" in caplog.text
    assert children() == before


@pytest.mark.parametrize(
    "stop",
    [lambda pid: os.killpg(pid, signal.SIGINT), lambda pid: os.kill(pid, signal.SIGKILL)],
    ids=["Ctrl-C", "kill -9"],
)
def test_a_stopped_run_leaves_no_process_or_shared_memory(tmp_path, stop):
    process = python("-c", ENDLESS, tmp_path, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True)
    for _ in range(3):
        assert process.stdout.readline()
    workers = psutil.Process(process.pid).children(recursive=True)
    assert len(workers) >= 2
    stop(process.pid)
    process.communicate()
    wait_until(lambda: not any(map(alive, workers)), 30)
    assert not [name for name in os.listdir("/dev/shm") if any(f"_{worker.pid}_" in name for worker in workers)]


def test_garbage_collection_releases_the_workers(shards):
    before, loader = children(), load(shards, num_workers=2)
    next(iter(loader))
    assert len(children() - before) == 2
    del loader
    assert children() == before


def _in_a_cycle(loader):
    next(iter(loader))
    loader.itself = loader


def test_a_loader_that_is_collected_under_one_of_threadings_locks_is_released(shards):
    before = children()
    _in_a_cycle(load(shards, num_workers=1))
    with getattr(threading, "_shutdown_locks_lock", threading.Lock()):  # A thread holds it while it starts.
        gc.collect()
    wait_until(lambda: children() == before)


def test_a_fork_does_not_collect_the_pipeline_that_it_inherits(shards):
    gc.collect()
    _in_a_cycle(load(shards))
    fork = multiprocessing.get_context("fork").Process(target=lambda: (gc.collect(), time.sleep(0.3)), daemon=True)
    fork.start()
    fork.join(20)
    assert fork.exitcode == 0 and gc.isenabled()


def test_fifty_alternating_epochs_leave_memory_files_and_threads_flat(demo):
    source, recipe, before, usage = demo("fourm7").source(), demo("fourm7").recipe(), children(), []
    with (
        load(source, recipe, num_workers=1, batch_size=16) as train,
        load(source, recipe, num_workers=1, shuffle=False, batch_size=12) as validation,
    ):
        for epoch in range(50):
            validation.set_epoch(0)
            assert sum(1 for loader in (train, validation) for _ in loader) == 5
            if epoch in (14, 49):
                gc.collect()
                everyone = [psutil.Process(), *children() - before]
                usage.append(
                    [
                        sum(map(measure, everyone))
                        for measure in (
                            lambda p: p.memory_full_info().pss,
                            psutil.Process.num_fds,
                            psutil.Process.num_threads,
                        )
                    ]
                )
    (memory, files, threads), (later_memory, later_files, later_threads) = usage
    assert later_memory - memory < 100 * 2**20  # These epochs hand out 1.3 GiB.
    assert later_files <= files + 4  # A read may be under way.
    assert later_threads <= threads + 2


def test_a_script_may_replace_print_before_it_uses_the_loader():
    script = (
        "import builtins, functools; builtins.print = functools.partial(print); from daliload import Source; print(1)"
    )
    assert run_python("-c", script) == "1\n"


class Threaded(daliload.Recipe):
    """As a decoder does, it starts a thread on its first use. In a fork, that thread would be missing."""

    fields = {"number": daliload.Field("cls"), "image": daliload.Field.image()}
    views = {"image": daliload.View(pieces=daliload.Pieces(8), size=8)}

    def __init__(self, capacity=None):
        self.capacity = capacity

    def lengths(self, samples):
        return decoder().submit(np.ones, len(samples), int).result()

    def plan(self, samples, random):
        numbers = decoder().submit(samples.integers, "number").result()
        return {"label": numbers, "image": daliload.Crops(daliload.center_crop(samples.sizes("image")))}


@functools.cache
def decoder():
    return ThreadPoolExecutor(1)


@pytest.mark.parametrize("capacity", [None, 1])
def test_a_recipe_may_start_threads_since_it_never_runs_before_a_fork(tmp_path, monkeypatch, capacity):
    forking = set()
    fork = os.fork
    monkeypatch.setattr(os, "fork", lambda: forking.add(threading.current_thread()) or fork())
    sound = encoded(photo(0))
    table = sound.index(b"\xff\xc4") + 5
    write_tar(tmp_path / "0.tar", labelled(range(8)) | {"0003.jpg": sound[:table] + b"\xff" * 16 + sound[table + 16 :]})
    mixture = daliload.Mixture([daliload.Part(tmp_path), daliload.Part(tmp_path)])
    with load(mixture, Threaded(capacity), epoch_size=32, num_workers=1, timeout=20) as loader:
        assert len(loader.explain(0)) == 4
        assert set(joined(loader)["label"].tolist()) == {0, 1, 2, 4, 5, 6, 7}
        loader.close()
        assert len(list(loader)) == 8
    assert decoder.cache_info().currsize == 0
    assert forking == {threading.current_thread()}  # A fork from another thread can hang.


class Slow:
    def __init__(self, work):
        self.work = work

    @cached_property
    def value(self):
        return self.work()


def with_numbas_lock(work):
    with numba.core.compiler_lock.global_compiler_lock:
        return work()


@pytest.mark.timeout(60)
@pytest.mark.parametrize("guarded", [with_numbas_lock, lambda work: Slow(work).value])
def test_a_fork_does_not_wait_for_a_lock_that_another_thread_held(guarded):
    is_inside = threading.Event()
    thread = threading.Thread(target=guarded, args=[lambda: (is_inside.set(), time.sleep(0.3))])
    thread.start()
    is_inside.wait()
    assert in_a_fork(lambda: guarded(lambda: 7)) == 7
    thread.join()
