"""Each preset's demo set, and the settings that fit it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from daliload.base.config import names_in
from daliload.base.errors import check_choice
from daliload.building import pack
from daliload.recipes.base import Recipe
from daliload.recipes.fourm.alphas import read_alphas
from daliload.recipes.presets import preset, preset_settings
from daliload.recipes.tokenizer import load_tokenizer
from daliload.sources.source import Source
from daliload.tools.demo import conversations, fourm, text
from daliload.tools.demo.scenes import SHAPES, Scene


class DemoSet(NamedTuple):
    preset: str
    path: Path
    settings: dict[str, Any]  # overrides of the preset
    pickled: bool

    def source(self) -> Source:
        return Source(self.path, allow_pickle=self.pickled)

    def recipe(self, **overrides: Any) -> Recipe:
        return preset(self.preset, **self.settings | overrides)


def _labelled(number: int) -> dict[str, Any]:
    scene = Scene(number, most=1)
    return {"jpg": scene.rgb, "cls": list(SHAPES).index(scene.things[0].shape)}


def _captioned(number: int) -> dict[str, Any]:
    return {"jpg": Scene(number).rgb, "txt": Scene(number).caption}


def _of_scene(members: Callable[[Scene], dict[str, Any]], number: int) -> dict[str, Any]:
    return members(Scene(number))


def _example(members: Callable[[int], dict[str, Any]], number: int) -> tuple[str, dict[str, Any]]:
    return f"{number:07d}", members(number)


def make_demo(name: str, folder: Path, samples: int, workers: int | None = None) -> DemoSet:
    """Write the set of a preset to `folder`/NAME-SAMPLES, unless it is there already."""
    check_choice("recipe", name, names_in("recipe"))
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = folder / "tokenizer.json"
    if not tokenizer.exists():
        text.train_tokenizer(tokenizer)
    members: dict[str, Callable[[int], dict[str, Any]]] = {
        **dict.fromkeys(("classification", "deit", "deit3", "naflex"), _labelled),
        **dict.fromkeys(("image_text", "loca", "dino", "mae", "simmim", "ijepa"), _captioned),
        "vlm": conversations.conversation,
        "fourm7": partial(_of_scene, fourm.seven),
        "fourm21": partial(_of_scene, fourm.twenty_one),
        "fourm_transfer": partial(_of_scene, fourm.seven),
        "fourm_tokenizer": partial(_of_scene, fourm.dense),
        "layoutlmv3": text.document,
        "bert_pretraining": partial(_of_scene, partial(text.sentence_pair, tokenizer=load_tokenizer(tokenizer))),
        "bert_classification": partial(_of_scene, text.labelled_pair),
    }
    split, process = f"{name}-{samples}", partial(_example, members[name])
    options: dict[str, Any] = {
        "shard_size": -(-samples // 4),
        "per_modality": name.startswith("fourm"),
        "chunk_size": 16,
    }
    pack({split: range(samples)}, process, folder, num_workers=workers, **options)
    settings = {"tokenizer": str(tokenizer)} if preset_settings(name).get("tokenizer") else {}
    if name == "vlm":
        settings["processor"] = str(folder / "processor")
        if not (folder / "processor").exists():
            conversations.write_processor(tokenizer, folder / "processor")
    return DemoSet(name, folder / split, settings | _settings(name), name in ("fourm21", "fourm_tokenizer"))


def _settings(name: str) -> dict[str, Any]:
    if name in ("fourm7", "fourm21"):
        small = {key: {"vocab_size": fourm.VOCABULARY} for key in read_alphas(name)[0] if key.startswith("tok_")}
        return {"modality_info": small | ({"t5_caption": {"dim": fourm.EMBEDDING}} if name == "fourm21" else {})}
    dense = ["rgb", "depth", "normal", "semseg_coco", "canny_edge", "mask_valid", "human_poses", "sam_mask", "caption"]
    others: dict[str, dict[str, Any]] = {
        "fourm_tokenizer": {"modalities": dense, "size": 128, "color_jitter": True},
        "layoutlmv3": {"max_length": 96, "image_vocab_size": fourm.VOCABULARY},
        "bert_pretraining": {"max_length": 48},
        "bert_classification": {"max_length": 32},
        "image_text": {"max_length": 24},
        "naflex": {"max_patches": 100},
        "vlm": {"max_length": 128},
    }
    return others.get(name, {})
