"""The first start after installing."""

import os
import subprocess
from collections import Counter

from tests.builders import python, run_python

FIRST_BATCH = """
import sys
from tests.builders import load
next(iter(load(sys.argv[1], num_workers=1)))
"""


def test_ranks_that_start_together_compile_each_kernel_once_and_only_those_that_they_use(shards, tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_DEBUG_CACHE": "1", "PYTHONUNBUFFERED": "1"}
    options = {"env": environment, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    ranks = [python("-c", FIRST_BATCH, shards, **options) for _ in range(2)]
    told = "".join(rank.communicate()[0] for rank in ranks)
    assert [rank.returncode for rank in ranks] == [0, 0], told
    assert "daliload is compiling its kernels" in told

    saved = Counter(line.rpartition("/")[2] for line in told.splitlines() if "data saved to" in line)
    assert set(saved.values()) == {1}
    operators = {name.partition("-")[0] for name in saved if name.startswith("fused.")}
    assert operators == {"fused._without_steps", "fused._setup"}
    assert "compiling" not in run_python("-c", FIRST_BATCH, shards, env=environment | {"NUMBA_DEBUG_CACHE": "0"})
