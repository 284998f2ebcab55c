"""`daliload demo`."""

import shlex
from collections.abc import Sequence
from pathlib import Path

import yaml
from omegaconf import DictConfig

from daliload.cli.overrides import as_override, launch, own_options, uninterpolated
from daliload.cli.train import train
from daliload.tools.demo import DemoSet, make_demo
from daliload.training.checkpoints import NAME

_TRAINING = ["loader.batch_size=16", "train.steps=100", "optimizer.lr=0.004"]


def overrides_for(demo: DemoSet) -> list[str]:
    settings = [
        f"recipe.{key}={value if key in ('tokenizer', 'processor') else as_override(value)}"
        for key, value in demo.settings.items()
    ]
    if demo.pickled:
        settings.append("storage.allow_pickle=true")
    return [f"recipe={demo.preset}", f"loader.source={demo.path}", *settings]


def _write_preview_config(demo: DemoSet, path: Path) -> None:
    settings = {key: uninterpolated(value) if isinstance(value, str) else value for key, value in demo.settings.items()}
    config = {
        "defaults": ["preview", {"override recipe": demo.preset}, "_self_"],
        "out": uninterpolated(str(path.with_suffix(".png"))),
        "recipe": settings,
        "loader": {"source": uninterpolated(str(demo.path))},
        "storage": {"allow_pickle": demo.pickled},
    }
    path.write_text(yaml.safe_dump(config, sort_keys=False))


def main(arguments: Sequence[str]) -> int:
    own, rest = own_options(arguments, {"recipe": "fourm7", "dir": "runs/demo", "samples": "256"})
    if not own["samples"].isdigit() or int(own["samples"]) < 16:
        raise ValueError(f"samples must be a whole number of at least 16, not {own['samples']!r}.")
    folder = Path(own["dir"]).expanduser()
    print(
        f"Drawing {own['samples']} samples for {own['recipe']} in {folder}. A first run also compiles kernels.",
        flush=True,
    )
    demo = make_demo(own["recipe"], folder, int(own["samples"]))
    run = folder / f"{demo.preset}-run"
    _write_preview_config(demo, folder / f"{demo.preset}.yaml")

    def task(config: DictConfig) -> int:
        (run / NAME).unlink(missing_ok=True)  # The demo shows the loss falling from the start, every time.
        if losses := train(config):
            course = f"went from {losses[0]:.3f} to" if len(losses) > 1 else "is"
            print(f"The loss {course} {losses[-1]:.3f}. To see a batch:")
            print(" ", shlex.join(["daliload", "preview", "--config-dir", str(folder), "--config-name", demo.preset]))
        return 0

    return launch("train", [*overrides_for(demo), f"train.dir={run}", *_TRAINING, *rest], task)
