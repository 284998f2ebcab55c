import json

import pytest

from tests.builders import run_python
from tests.drop_in.frameworks import SAMPLES


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    out = tmp_path_factory.mktemp("frameworks")
    run_python("-m", "tests.drop_in.frameworks", out)
    return [json.loads((out / f"{rank}.json").read_text()) for rank in range(2)]


@pytest.mark.parametrize("framework", ["accelerate", "lightning"])
def test_two_processes_get_each_sample_once_from_dali_and_resume_exactly(ranks, framework):
    epochs = [[], [], []]
    for rank in ranks:
        (unbroken, said), (resumed, _) = rank[framework]
        assert "DALI runs" in said and resumed == unbroken[6:]
        for step, batch in enumerate(unbroken):
            epochs[step // 4] += [index for index, _ in batch]
    assert all(sorted(epoch) == list(range(SAMPLES)) for epoch in epochs)
    assert epochs[0] != epochs[1] != epochs[2]
