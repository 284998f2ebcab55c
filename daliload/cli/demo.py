"""`daliload demo`."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from daliload.base.errors import check_count
from daliload.cli.grammar import uninterpolated
from daliload.cli.hiding import on_record
from daliload.cli.loaders import use_demo_data
from daliload.cli.overrides import launch
from daliload.cli.train import train
from daliload.training.checkpoints import NAME


def main(arguments: Sequence[str]) -> int:
    return launch("demo", arguments, _run)


def _run(config: DictConfig) -> int:
    check_count("samples", config.samples, 16)
    folder = Path(config.dir).expanduser()
    print(f"Drawing {config.samples} samples in {folder}. A first run also compiles kernels.", flush=True)
    name = use_demo_data(config, folder, config.samples)
    record = on_record(config)
    preview = {
        "defaults": ["preview", {"override recipe": "custom"}, "_self_"],
        "out": uninterpolated(str(folder / f"{name}.png")),
        "recipe": record["recipe"],
        "loader": {"source": record["loader"]["source"]},
        "storage": {"allow_pickle": config.storage.allow_pickle},
    }
    OmegaConf.save(OmegaConf.create(preview), folder / f"{name}.yaml")
    Path(config.train.dir, NAME).expanduser().unlink(missing_ok=True)  # The loss falls from the start, every time.
    if losses := train(config):
        course = f"went from {losses[0]:.3f} to" if len(losses) > 1 else "is"
        print(f"The loss {course} {losses[-1]:.3f}. To see a batch:")
        print(" ", shlex.join(["daliload", "preview", "--config-dir", str(folder), "--config-name", name]))
    return 0
