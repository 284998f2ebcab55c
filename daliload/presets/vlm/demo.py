"""Conversations about the scenes, and a small processor of SmolVLM's kind."""

from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from daliload.base.errors import require
from daliload.recipes.hooks.scenes import Scene

_TEMPLATE = (
    "[CLS]{% for turn in messages %}{{ 'first' if turn.role == 'user' else 'then' }} "
    "{% for piece in turn.content %}{{ piece.text if piece.type == 'text' else '<image>' }}{% endfor %}"
    "<end_of_utterance>{% endfor %}{{ 'then ' if add_generation_prompt else '' }}"
)
_TILE, _TILES = 64, 2


def write_processor(tokenizer: str, folder: Path) -> None:
    transformers = require("transformers", "vlm", "The vlm recipe")
    require("torchvision", "vlm", "The vlm recipe")
    words = Tokenizer.from_file(tokenizer)
    sides = range(1, _TILES + 1)
    words.add_special_tokens(["<global-img>", *(f"<row_{row}_col_{column}>" for row in sides for column in sides)])
    named = {"bos_token": "[CLS]", "pad_token": "[PAD]", "unk_token": "[UNK]"}
    sizes = {"size": {"longest_edge": _TILES * _TILE}, "max_image_size": {"longest_edge": _TILE}}
    transformers.Idefics3Processor(
        transformers.Idefics3ImageProcessor(**sizes),
        transformers.PreTrainedTokenizerFast(tokenizer_object=words, **named),
        image_seq_len=4,
        chat_template=_TEMPLATE,
    ).save_pretrained(folder)


def conversation(number: int) -> dict[str, Any]:
    """About up to two images, in LLaVA's form."""
    scenes = [Scene(3 * number + image, most=2) for image in range(number % 3)]
    exchanges = [("<image>\nthe picture shows", scene.caption) for scene in scenes] or [("there is", "no picture")]
    turns = [
        {"from": role, "value": text} for pair in exchanges for role, text in zip(("human", "gpt"), pair, strict=True)
    ]
    return {"json": {"conversations": turns}} | {f"{image}.jpg": scene.rgb for image, scene in enumerate(scenes)}


def preference(number: int) -> dict[str, Any]:
    scene, other = Scene(number, most=1), Scene(number + 10**6, most=1)
    return {
        "json": {"prompt": "the picture shows", "chosen": scene.caption, "rejected": other.caption},
        "jpg": scene.rgb,
    }
