"""What is checked of a processor at the start: that we do as it does, and that its model can take packed rows."""

import warnings
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import Image

from daliload.base.arrays import Array
from daliload.base.errors import require, spelt
from daliload.presets.vlm.chat import PROBE, Chat
from daliload.presets.vlm.families import Family, library_class, pixel_settings

SIZE = (270, 1150)  # of the image that is compared; a thin one has few tiles
_TOLERANCE = 2 / 255
_ATTENTION = {"full_attention", "sliding_attention", "chunked_attention"}


def compare(processor: Any, chat: Chat, family: Family, ids: Array) -> None:
    """`ids` are ours for `PROBE` with an image of `SIZE`. This notices a setting, or a release, that we do not know."""
    down, across = np.indices(SIZE) / np.reshape(SIZE, (2, 1, 1))
    image = Image.fromarray((255 * np.dstack([across**3, down**2, across * down])).astype(np.uint8))
    text, opening = chat.render(PROBE), processor.tokenizer.bos_token
    with warnings.catch_warnings(action="ignore"):
        special = not (opening and text.startswith(opening))
        found = processor(text=[text], images=[[image]], add_special_tokens=special, return_tensors="np")
    theirs, ours = np.asarray(found["pixel_values"], np.float32).ravel(), _pixels(image, processor, family)
    scale = min(np.atleast_1d(pixel_settings(processor)["std"]))
    if ids.tolist() != np.ravel(found["input_ids"]).tolist():
        difference = f"other tokens ({np.size(found['input_ids'])}, and daliload {len(ids)})"
    elif len(theirs) != len(ours) or np.abs(np.sort(theirs) - np.sort(ours)).mean() * scale > _TOLERANCE:
        difference = "other pixels"
    else:
        return
    raise ValueError(
        f"For a generated sample, the processor gives {difference}. It has a setting that daliload does not follow, or "
        "transformers has changed. Load it with its stored settings, or upgrade daliload."
    )


def _pixels(image: Image.Image, processor: Any, family: Family) -> Array:
    """The values that a view would have, in any order."""
    look, (top, left, height, width) = pixel_settings(processor), family.boxes(np.array([SIZE]))[0].tolist()
    box, filter = (left, top, left + width, top + height), Image.Resampling[look["interpolation"].upper()]
    resized = [np.asarray(image.resize(size[::-1], filter, box)).reshape(-1, 3) for size in family.outputs(*SIZE)]
    levels = (np.concatenate(resized) / np.float32(255) - np.float32(look["mean"])) / np.float32(look["std"])
    return np.tile(levels.ravel(), family.pieces.frames)


def check_packing(config: dict[str, Any]) -> None:
    """Of a model's config. A recurrent layer, as Qwen3.5 has them, knows nothing of the samples' bounds."""
    layers = (config.get("text_config") or config).get("layer_types") or ()
    if set(layers) - _ATTENTION or str(config.get("model_type")).startswith("qwen3_5"):
        raise ValueError(
            f"The model ({config.get('model_type')}) has recurrent layers, through which the conversations of a row "
            f"would see one another. Give the recipe {spelt('packing', False)}, and leave `flatten` off."
        )


def model_config(processor: Any) -> dict[str, Any]:
    """That which is stored beside the processor. Without one, Qwen3.5 is known by its template's form of tool calls."""
    if name := processor.tokenizer.name_or_path:
        with suppress(OSError, ValueError):  # Only the processor's own files are there.
            config, _ = require("transformers", "vlm", "The vlm recipe").PreTrainedConfig.get_config_dict(name)
            if config:
                return dict(config)
    return {"model_type": "qwen3_5"} if "<function=" in str(processor.chat_template) else {}


def tokens_per_second(processor: Any, config: dict[str, Any]) -> float | None:
    """Qwen2.5-VL's. A processor that was built in code has no checkpoint, so transformers' default is its model's."""
    if library_class(processor).__name__ != "Qwen2_5_VLProcessor" or (processor.tokenizer.name_or_path and not config):
        return None
    default = require("transformers", "vlm", "The vlm recipe").Qwen2_5_VLVisionConfig().tokens_per_second
    return float(config.get("vision_config", {}).get("tokens_per_second", default))
