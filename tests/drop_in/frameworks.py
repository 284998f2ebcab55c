"""As a script: a DataLoader under Lightning or Accelerate on two gloo processes, unbroken and resumed."""

import json
import multiprocessing.connection
import os
import socket
import sys
from pathlib import Path

import torch

import daliload
from tests.drop_in.sets import TRAIN, Held, photos

SAMPLES = 24


def loader():
    """Each process draws another seed. Neither framework has been imported when the first is built."""
    torch.seed()
    return daliload.DataLoader(Held(photos(SAMPLES), TRAIN), batch_size=3, shuffle=True)


def described(batch):
    return list(zip(batch[1].tolist(), batch[0].sum((1, 2, 3)).tolist(), strict=True))


def under_accelerate(out):
    given = loader()
    from accelerate import Accelerator

    def run(given, resume):
        accelerator, seen = Accelerator(cpu=True), []
        prepared = accelerator.prepare(given)
        accelerator.register_for_checkpointing(prepared)
        if resume:
            accelerator.load_state(out / "checkpoint")
        for _ in range(2 if resume else 3):
            for batch in prepared:
                seen.append(described(batch))
                if len(seen) == 6 and not resume:
                    accelerator.save_state(out / "checkpoint")
        accelerator.wait_for_everyone()
        return seen, prepared.stats()["transform"]

    return run(given, resume=False), run(loader(), resume=True)


def under_lightning(out):
    given = loader()
    import lightning

    class Recorder(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.seen = torch.nn.Parameter(torch.zeros(())), []

        def training_step(self, batch):
            self.seen.append(described(batch))
            self.said = self.trainer.train_dataloader.stats()["transform"]
            return self.weight**2

        def configure_optimizers(self):
            assert self.trainer.estimated_stepping_batches == 12
            return torch.optim.SGD(self.parameters(), 0.1)

    def run(given, checkpoint):
        saving = lightning.pytorch.callbacks.ModelCheckpoint(out, "{step}", every_n_train_steps=6, save_top_k=-1)
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = lightning.Trainer(
            accelerator="cpu", devices=2, strategy="ddp", max_epochs=3, callbacks=[saving], **quiet
        )
        trainer.fit(model := Recorder(), given, ckpt_path=checkpoint)
        return model.seen, model.said

    return run(given, None), run(loader(), out / "step=6.ckpt")


def main(rank, port, out):
    place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2, "GROUP_RANK": 0}
    address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": "lo"}
    os.environ.update({name: str(value) for name, value in (place | address).items()})
    results = {"accelerate": under_accelerate(out), "lightning": under_lightning(out)}
    (out / f"{rank}.json").write_text(json.dumps(results))


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", 0)) as server:
        free_port = server.getsockname()[1]
    fork = multiprocessing.get_context("fork")
    processes = [fork.Process(target=main, args=(rank, free_port, Path(sys.argv[1]))) for rank in range(2)]
    for process in processes:
        process.start()
    multiprocessing.connection.wait([process.sentinel for process in processes])
    for process in processes:
        process.join(20)
        process.kill()
    sys.exit(any(process.exitcode for process in processes))
