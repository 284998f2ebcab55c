"""On two gloo ranks, over 17 samples of which number 6 is bad. Each rank asserts for itself."""

import sys
from pathlib import Path

import accelerate
import lightning
import numpy as np
import pytest
import torch
from torch.distributed.device_mesh import init_device_mesh

from tests.builders import load, small
from tests.trainers.runs import on_two_ranks, trainer

GOOD = [n for n in range(17) if n != 6]
MEAN = pytest.approx(np.mean(GOOD))


def validation(folder, batch_size=4):
    return load(folder / "0.tar", evaluation=True, batch_size=batch_size)


def plain_loop(folder):
    for batch_size in (4, 1):
        sums, keys = torch.zeros(2), []
        for batch in (loader := validation(folder, batch_size)):
            sums += torch.tensor([batch["label"].sum(), len(batch["label"])])
            keys += loader.gather(batch["__key__"])
        torch.distributed.all_reduce(sums)
        assert (float(sums[0] / sums[1]), list(map(int, keys))) == (MEAN, GOOD)


class Detector(torch.nn.Linear):
    def forward(self, image, labels):
        numbers = torch.stack([own["number"] for own in labels]).float()
        return {"loss": numbers.mean(), "parts": {"first": numbers.mean()}, "numbers": numbers}


def with_trainer(folder):
    class Boxes(type(small())):
        def finish(self, batch):
            return {
                "image": batch["image"],
                "labels": [{"number": n, "boxes": torch.ones(n % 3, 4)} for n in batch["label"]],
            }

    def metrics(found):
        assert found.predictions[1].tolist() == GOOD
        return {"boxes": [len(own["boxes"]) for own in found.label_ids] == [n % 3 for n in GOOD]}

    for batch_size in (4, 1):
        loader = load(folder / "0.tar", Boxes(size=16), evaluation=True, batch_size=batch_size)
        found = trainer(folder / "run", model=Detector(1, 1), compute_metrics=metrics).evaluate(loader)
        assert (found["eval_loss"], found["eval_boxes"]) == (MEAN, True)


def rates(loader, steps, **options):
    """Accelerate's usual pattern."""
    accelerator = accelerate.Accelerator(cpu=True, **options)
    optimizer = torch.optim.SGD((model := torch.nn.Linear(1, 1)).parameters(), 1.0)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, len(loader))
    model, optimizer, loader, scheduler = accelerator.prepare(model, optimizer, loader, scheduler)
    found = []
    for _ in loader:
        optimizer.step()
        scheduler.step()
        found += scheduler.get_last_lr()
    assert len(found) == steps
    return found


def with_accelerate(folder):
    loader = (accelerator := accelerate.Accelerator(cpu=True)).prepare(validation(folder))
    assert torch.cat([accelerator.gather_for_metrics(batch["label"]) for batch in loader]).tolist() == GOOD
    with pytest.raises(ValueError, match="split_batches=True"):
        rates(load(folder / "0.tar", batch_size=2), 4)
    fixed = rates(
        load(folder / "0.tar", batch_size=2),
        4,
        dataloader_config=accelerate.DataLoaderConfiguration(split_batches=True),
    )
    assert fixed == pytest.approx(rates(torch.utils.data.DataLoader(range(16), batch_size=2), 4))


def sharing_a_model(folder):
    """Accelerate takes no parallelism_config on CPUs, so this gives it the mesh that one would."""
    own = trainer(folder / "run", load(folder / "0.tar", batch_size=2))
    own.accelerator.state.device_mesh = init_device_mesh("cpu", (1, 2), mesh_dim_names=("dp_shard", "tp"))
    assert len(own.get_train_dataloader()) == 8
    loader = own.accelerator.prepare(validation(folder))
    pairs = [(batch["label"], loader.gather(batch["label"])) for batch in loader]
    assert [torch.cat(column).tolist() for column in zip(*pairs, strict=True)] == [GOOD, GOOD]


class Averager(lightning.LightningModule):
    def validation_step(self, batch):
        self.log("mean", batch["label"].float().mean(), sync_dist=True)


def with_lightning(folder):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    own = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", **quiet)
    assert own.validate(Averager(), validation(folder), verbose=False) == [{"mean": MEAN}]


def everything(folder):
    accelerate.Accelerator(cpu=True)
    for check in (plain_loop, with_trainer, with_accelerate, sharing_a_model, with_lightning):
        check(folder)


if __name__ == "__main__":
    assert on_two_ranks(everything, Path(sys.argv[1])) == [0, 0]
