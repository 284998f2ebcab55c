"""What a checkpoint of CLIP or SigLIP declares of its inputs. Each such setting is honoured or refused."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from daliload.base.errors import spelt
from daliload.pixels.views import FILTERS_OF_PILLOW
from daliload.recipes.preset import preset_settings
from daliload.recipes.text.tokenizer import declared_length

_CROPS = {"shortest": "center", "squash": "none"}  # by open_clip's resize_mode
_ID_0 = "!"  # with which open_clip's own tokenizer pads


class Declared(NamedTuple):
    settings: dict[str, Any]  # of the presets
    is_of_transformers: bool = False


def declared_by(checkpoint: str, *, for_transformers: bool) -> Declared:
    """Of one for both libraries, transformers' files hold, but for the cleaning of open_clip's captions."""
    processor = _read(checkpoint, "preprocessor_config.json") or _read(checkpoint, "processor_config.json")
    open_clip = {} if processor and for_transformers else _read(checkpoint, "open_clip_config.json")
    if not processor and not open_clip:
        raise ValueError(
            f"{spelt('checkpoint', checkpoint)} has no preprocessor_config.json or open_clip_config.json that can be "
            "had. Give a Hub name or a folder."
        )
    try:
        if processor:
            settings = _images_of_transformers(checkpoint, processor.get("image_processor", processor))
            settings |= _texts_of_transformers(checkpoint)
            if open_clip:
                texts = _texts_of_open_clip(checkpoint, open_clip)
                settings |= {name: texts[name] for name in ("clean", "strip_sep_token")}
        else:
            settings = _images_of_open_clip(checkpoint, open_clip) | _texts_of_open_clip(checkpoint, open_clip)
    except (LookupError, TypeError) as error:
        raise ValueError(
            f"The settings of {checkpoint} are not those of a CLIP or SigLIP of one size ({error!r})."
        ) from None
    return Declared({name: value for name, value in settings.items() if value is not None}, bool(processor))


def _images_of_transformers(checkpoint: str, images: dict[str, Any]) -> dict[str, Any]:
    usual = {"do_resize": True, "do_rescale": True, "rescale_factor": 1 / 255, "do_pad": False}
    for name, value in usual.items():
        if images.get(name) is not None and abs(images[name] - value) > 1e-9:
            raise _unfit(checkpoint, name, images[name])
    settings: dict[str, Any] = {"interpolation": FILTERS_OF_PILLOW[images.get("resample", 3)]}
    if images.get("do_center_crop"):
        size = _sides(images["crop_size"])
        shorter_side = images["size"] if isinstance(images["size"], int) else images["size"]["shortest_edge"]
        settings |= {"size": size, "evaluation_crop": "center", "center_fraction": max(size) / shorter_side}
    else:
        settings |= {"size": _sides(images["size"]), "evaluation_crop": "none"}
    if images.get("do_normalize", True):
        return settings | {"mean": images.get("image_mean"), "std": images.get("image_std")}
    return settings | {"mean": 0, "std": 1}


def _texts_of_transformers(checkpoint: str) -> dict[str, Any]:
    model = _read(checkpoint, "config.json").get("text_config") or {}
    return {"tokenizer": checkpoint, "max_length": model.get("max_position_embeddings") or declared_length(checkpoint)}


def _images_of_open_clip(checkpoint: str, config: dict[str, Any]) -> dict[str, Any]:
    """What the file leaves out is CLIP's, also for a SigLIP."""
    images = config.get("preprocess_cfg", {})
    mode = images.get("resize_mode", "shortest")
    if mode not in _CROPS:
        raise _unfit(checkpoint, "resize_mode", mode)
    clips = preset_settings("clip")["usual"]
    settings = {name: images.get(name) or clips[name] for name in ("mean", "std", "interpolation")}
    return settings | {"evaluation_crop": _CROPS[mode], "size": config["model_cfg"]["vision_cfg"].get("image_size")}


def _texts_of_open_clip(checkpoint: str, config: dict[str, Any]) -> dict[str, Any]:
    texts = config["model_cfg"]["text_cfg"]
    options = dict(texts.get("tokenizer_kwargs") or {})
    name = texts.get("hf_tokenizer_name")
    settings = {
        "max_length": texts.get("context_length", 77),
        "clean": options.pop("clean", "whitespace" if name else "lower"),
        "strip_sep_token": options.pop("strip_sep_token", None),
    }
    for option, value in (options | {key: texts.get(key) for key in ("tokenizer_mode", "tokenizer_type")}).items():
        if value:
            raise _unfit(checkpoint, option, value)
    folder = Path(checkpoint).expanduser()
    has_its_own = (folder / "tokenizer.json").exists() or (folder / "tokenizer_config.json").exists()
    settings["tokenizer"] = checkpoint if has_its_own else name or preset_settings("clip")["usual"]["tokenizer"]
    return settings if name else settings | {"pad_token": _ID_0}


def _sides(size: Any) -> list[int]:
    return [size, size] if isinstance(size, int) else [size["height"], size["width"]]


def _unfit(checkpoint: str, name: str, value: Any) -> ValueError:
    return ValueError(
        f"{checkpoint} has {name}={value!r:.60}, which this preset cannot honour. Leave out `checkpoint`, and give it "
        "that model's own `transform` and `tokenizer`."
    )


def _read(checkpoint: str, name: str) -> dict[str, Any]:
    """Empty if there is no such file."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, RepositoryNotFoundError

    folder = Path(checkpoint).expanduser()
    try:
        path = folder / name if folder.is_dir() else Path(hf_hub_download(checkpoint, name))
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, EntryNotFoundError, RepositoryNotFoundError):
        return {}
