"""The Docker image's entry point, and the benchmark that it starts."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from benchmarks import data, training
from tests.builders import ROOT, wait_until

QUICK = ["--rounds=1", "--seconds=0.1", "--samples=64"]
FAILING_SELFTEST = """
import os, sys
if sys.orig_argv[-1] == "selftest":
    print("FAILED a check", flush=True)
    os._exit(1)
"""


def entry_point(results, *arguments, **variables):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | {"RESULTS": str(results), "PATH": path, **variables}
    command = ["bash", ROOT / "benchmarks/entrypoint.sh", *arguments]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def works_in(results):
    return json.loads((results / "results.json").read_text())["works"]


def test_the_entry_point_tests_itself_and_writes_the_benchmarks_results(tmp_path):
    assert "benchmarks/entrypoint.sh" in (ROOT / "Dockerfile").read_text()
    process = entry_point(tmp_path, "--only", "fourm_tokenizer", *QUICK)
    output = process.communicate()[0]
    assert process.returncode == 0, output
    assert "42 of 42 checks passed" in (tmp_path / "selftest.txt").read_text()
    ours, original, *_ = works_in(tmp_path)["fourm_tokenizer"]
    assert ours["samples_per_second"] > 0 and ours["peak_host_bytes"] > 0
    assert original.keys() & {"not_run", "samples_per_second"}
    assert "| fourm_tokenizer | daliload |" in (tmp_path / "results.md").read_text()
    assert (tmp_path / "results.png").stat().st_size


def test_after_a_failed_check_each_work_is_written_as_it_ends_and_the_status_fails(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(FAILING_SELFTEST)
    works = ["bert_pretraining", "training ViT-S"]
    process = entry_point(tmp_path, "--only", *works, "--training-batch=2", *QUICK, PYTHONPATH=str(tmp_path))
    wait_until((tmp_path / "results.json").exists)
    assert list(works_in(tmp_path)) == works[:1]
    output = process.communicate()[0]
    assert process.returncode == 1
    assert re.match(r"This takes about \d+ min.*\nFAILED a check\n", output)

    assert all(row["samples_per_second"] > 0 for rows in works_in(tmp_path).values() for row in rows)
    page, (ours, *_, synthetic) = (tmp_path / "results.md").read_text(), works_in(tmp_path)[works[1]]
    share = round(100 * ours["samples_per_second"] / synthetic["samples_per_second"])
    assert re.search(rf"\| training ViT-S \| daliload \| \d+ \| 0% \| {share}% \| \d+\.\d \|", page)
    assert re.search(r"\| synthetic batches \| \d+ \| 0% \| 100% \|", page)
    assert "The self-test has failed" in page


@pytest.mark.parametrize(
    ("argument", "status", "text"), [("--help", 0, "about ten minutes"), ("--rounds=0", 2, "must be above 0")]
)
def test_help_and_wrong_arguments_do_not_wait_for_the_self_test(tmp_path, argument, status, text):
    process = entry_point(tmp_path / "results", argument)
    assert text in " ".join(process.communicate()[0].split())
    assert process.returncode == status
    assert not (tmp_path / "results").exists()


def test_a_model_is_warmed_up_before_its_loader_starts(tmp_path, monkeypatch):
    import timm

    model = timm.create_model(training.MODELS["ResNet-50"])
    before = model.fc.weight.detach().clone()
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: model)
    bench = data.Bench(tmp_path, (), 0, "cpu", 1, "", None, training_batch=2)
    trained_before_the_loader_started = []

    def batches_of(bench):
        trained_before_the_loader_started.append(not torch.equal(model.fc.weight, before))
        return training.synthetic(bench)

    with torch.backends.cudnn.flags():
        assert next(training.train(bench, "resnet50", batches_of)) == 2
    assert trained_before_the_loader_started == [True]
