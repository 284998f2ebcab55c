import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

from tests.builders import Numbers, load

pytestmark = pytest.mark.filterwarnings("ignore")


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.trained, self.validated = [], []

    def training_step(self, batch):
        self.trained.append((self.current_epoch, batch["label"].tolist(), batch["draw"].tolist()))
        return (self.weight - batch["label"].float().mean()) ** 2

    def validation_step(self, batch):
        self.validated += batch["label"].tolist()

    def configure_optimizers(self):
        assert self.trainer.estimated_stepping_batches == 12
        return torch.optim.SGD(self.parameters(), 0.1)


def fit(shards, callbacks=(), checkpoint=None):
    model, quiet = Recorder(), {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=3, callbacks=list(callbacks), enable_checkpointing=bool(callbacks), **quiet
    )
    with (
        load(shards, Numbers(), batch_size=10, num_workers=1) as train,
        load(shards, Numbers(), batch_size=10, shuffle=False) as validation,
    ):
        trainer.fit(model, train, validation, ckpt_path=checkpoint)
    return model


@pytest.fixture(scope="module")
def unbroken(shards, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lightning")
    each_step = ModelCheckpoint(
        folder, "step{step}", every_n_train_steps=1, save_top_k=-1, auto_insert_metric_name=False
    )
    each_epoch = ModelCheckpoint(folder, "end{step}", save_top_k=-1, auto_insert_metric_name=False)
    return fit(shards, [each_step, each_epoch]), folder


def test_fit_takes_the_loaders_epochs_and_validates_on_every_sample(shards, unbroken):
    with load(shards, Numbers(), batch_size=10) as loader:
        assert unbroken[0].trained == [(e, b["label"].tolist(), b["draw"].tolist()) for e in range(3) for b in loader]
    assert unbroken[0].validated[-135:] == list(range(45)) * 3


@pytest.mark.parametrize(
    ("name", "done"), [("step1", 1), ("step6", 6), ("step4", 4), ("step8", 8), ("end4", 4), ("end8", 8)]
)
def test_a_checkpoint_from_mid_epoch_last_step_or_epoch_end_resumes_exactly(shards, unbroken, name, done):
    model, folder = unbroken
    resumed = fit(shards, checkpoint=folder / f"{name}.ckpt")
    assert resumed.trained == model.trained[done:]
    assert torch.equal(resumed.weight, model.weight)
