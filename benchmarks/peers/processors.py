"""transformers' processors in a DataLoader."""

import json
from collections.abc import Iterator
from typing import Any

import torch

from benchmarks.data import Bench
from benchmarks.peers.augmenting import opened
from benchmarks.peers.loading import on_device, shuffled_tars, through_workers

CONVERSATIONS = 4  # in a batch


def smolvlm(bench: Bench, tiles: bool) -> Any:
    from transformers import AutoProcessor

    return AutoProcessor.from_pretrained(bench.processor, do_image_splitting=tiles)


def siglip2(bench: Bench) -> Iterator[int]:
    from transformers import Siglip2ImageProcessor

    processor = Siglip2ImageProcessor()

    def patches(sample: dict[str, Any]) -> dict[str, Any]:
        found = processor(opened(sample["jpg"]), return_tensors="pt")
        return {"label": int(sample["cls"]), **{key: value[0] for key, value in found.items()}}

    return through_workers(bench, shuffled_tars(bench.tars("labelled")).map(patches))


def conversations(bench: Bench, tiles: bool) -> Iterator[int]:
    """Padded, as TRL's collator does it."""
    processor = smolvlm(bench, tiles)

    def collate(samples: list[dict[str, Any]]) -> dict[str, Any]:
        texts = [processor.apply_chat_template(json.loads(sample["json"])["messages"]) for sample in samples]
        images = [[opened(sample["jpg"])] for sample in samples]
        batch = processor(text=texts, images=images, padding=True, return_tensors="pt")
        return {**batch, "labels": batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)}

    samples, options = shuffled_tars(bench.tars("conversations")), {"pin_memory": bench.device != "cpu"}
    for batch in torch.utils.data.DataLoader(
        samples, CONVERSATIONS, num_workers=bench.cores, collate_fn=collate, **options
    ):
        yield len(on_device(batch, bench)["input_ids"])
