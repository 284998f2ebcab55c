import json

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import daliload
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


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.zeros(())), []

    def training_step(self, batch):
        self.seen.append(batch.tolist())
        return self.weight**2

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("limit", [3, 2])
@pytest.mark.parametrize("every", [None, 1])
def test_lightning_on_one_device_resumes_from_each_checkpoint(tmp_path, every, limit):
    def fit(folder, checkpoint=None):
        saving = ModelCheckpoint(tmp_path / folder, "{step}", every_n_train_steps=every, save_top_k=-1)
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = lightning.Trainer(
            accelerator="cpu", max_epochs=3, limit_train_batches=limit, callbacks=[saving], **quiet
        )
        trainer.fit(model := Recorder(), daliload.DataLoader(range(12), 4, shuffle=True), ckpt_path=checkpoint)
        return model.seen

    unbroken = fit("unbroken")
    assert len({str(batch) for batch in unbroken}) == 3 * limit
    for step in range(every or limit, 2 * limit + 1, every or limit):
        assert fit(f"from {step}", tmp_path / f"unbroken/step={step}.ckpt") == unbroken[step:]
