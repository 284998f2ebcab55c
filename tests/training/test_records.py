"""What a run leaves on record, and a lab's own configs."""

import json
from pathlib import Path

import pytest
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.builders import labelled, put, write_tar

QUICK = ["recipe.size=16", "loader.batch_size=4", "loader.num_workers=0", "train.dir=run", "train.log_every=2"]


class Averager(torch.nn.Linear):
    def __init__(self):
        super().__init__(1, 1)

    def forward(self, batch):
        return {"loss": self.weight.sum() ** 2, "mean": batch["label"].float().mean(), "logits": batch["image"]}


def metrics():
    return [json.loads(line) for line in Path("run/metrics.jsonl").read_text().splitlines()]


def test_a_run_records_its_config_and_metrics_and_validates_every_n_steps(cli, shards, monkeypatch):
    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false", "SILENT": "true"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    write_tar("val/0.tar", labelled(range(10)) | {"0003.jpg": b""})
    own = [
        f"loader.source={shards}",
        "val.source=val",
        "val.every=3",
        "model=custom",
        f"model._target_={__name__}.Averager",
    ]
    assert cli("train", *own, *QUICK, "train.steps=4", "train.log_to=[tensorboard,wandb]")[0] == 0
    assert [(line["step"], line["split"]) for line in metrics()] == [(2, "train"), (3, "val"), (4, "train"), (4, "val")]
    assert metrics()[1]["mean"] == pytest.approx(42 / 9)
    assert [event.value for event in EventAccumulator("run/tensorboard").Reload().Scalars("val/mean")] == pytest.approx(
        [42 / 9] * 2
    )
    assert b"val/mean" in next(Path("run/wandb").rglob("*.wandb")).read_bytes()

    with open("run/metrics.jsonl", "a") as file:  # as a run leaves it that is killed after its checkpoint
        file.write('{"step": 5, "split": "lost"}\n{"st')
    assert cli("train", "--config-dir", "run", "train.steps=6", "train.log_to=[]")[0] == 0
    assert [line["step"] for line in metrics()] == [2, 3, 4, 4, 6, 6]


def test_the_record_has_no_credentials(cli, shards):
    secret = ["storage.storage_options={key:hunter22}", "+note=https://me:hunter22@host/a.tar?sig=hunter22"]
    status, output = cli("train", f"loader.source={shards}", *QUICK, "train.steps=1", *secret)
    assert (status, "accuracy" in output) == (0, True)
    assert "hunter22" not in Path("run/config.yaml").read_text()
    assert yaml.safe_load(Path("run/config.yaml").read_text())["recipe"]["size"] == 16


@pytest.mark.parametrize(
    "defaults", ["[{recipe: mae}, base]", "[base, train, {override recipe: mae}, {override model: tiny}, _self_]"]
)
def test_one_config_folder_serves_every_command(cli, shards, defaults):
    base = f"root: {shards}\nloader: {{source: '${{root}}', batch_size: 4, num_workers: 0}}\n"
    put(
        "conf", {"base.yaml": base, "config.yaml": f"defaults: {defaults}\nrecipe: {{size: 32}}\ntrain: {{steps: 9}}\n"}
    )
    for command, *rest in (
        ["train", "train.steps=2"],
        ["check"],
        ["preview", "-cn", "config"],
        ["bench", "seconds=0.01"],
    ):
        status, output = cli(command, "--config-dir", "conf", *rest)
        assert status == 0, output
    saved = yaml.safe_load(Path("runs/mae/config.yaml").read_text())
    assert (saved["recipe"]["size"], saved["recipe"]["patch_size"], saved["train"]["steps"]) == (32, 16, 2)
    put("conf", {"typo.yaml": "loader: {batchsize: 4}"})
    assert "'loader.batchsize'. Did you mean 'batch_size'?" in cli("check", "-cd", "conf", "-cn", "typo")[1]
