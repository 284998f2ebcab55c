"""Plain baselines for documents and sentences, one sample at a time."""

import io
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.data import Bench, sentence_ids
from benchmarks.peers.loading import shuffled_tars, through_workers


def layoutlmv3(bench: Bench) -> Iterator[int]:
    """pandas, transformers' processor, and a loop over the tokens for the alignment labels."""
    import pandas
    import transformers

    stored = json.loads(Path(bench.path("roberta.json")).read_text())["model"]
    tokenizer = transformers.LayoutLMv3Tokenizer(
        vocab=stored["vocab"], merges=list(map(tuple, stored["merges"])), add_prefix_space=True
    )
    processor, rng = (
        transformers.LayoutLMv3Processor(transformers.LayoutLMv3ImageProcessor(apply_ocr=False), tokenizer),
        np.random.default_rng(),
    )

    def page(sample: dict[str, Any]) -> dict[str, Any]:
        table, image = pandas.read_json(io.BytesIO(sample["0.word"])), Image.open(io.BytesIO(sample["0.png"]))
        boxes = table[["x", "y", "x2", "y2"]].to_numpy().tolist()
        found = processor(
            image,
            list(map(str, table.text)),
            boxes=boxes,
            padding="max_length",
            truncation=True,
            max_length=512,
            return_tensors="pt",
        )
        found = {key: value[0] for key, value in found.items()}
        patches, masked = rng.random((16, 16)) < 0.4, rng.random(512) < 0.3  # cheaper than blocks and spans
        hidden, labels = patches.repeat(14, 0).repeat(14, 1), []
        for box, is_masked in zip(found["bbox"], masked, strict=True):
            x0, y0, x1, y1 = (round(value * 0.224) for value in box.tolist())
            inside = hidden[y0:y1, x0:x1]
            labels.append(-100 if is_masked or not inside.size else int(inside.mean() > 0.98))
        found["pixel_values"][:, hidden] = 0
        image_labels = np.where(patches.ravel(), json.loads(sample["0.image_tokens"]), -100)
        return found | {
            "wpa_labels": np.array(labels),
            "text_labels": np.where(masked, found["input_ids"], -100),
            "image_labels": image_labels,
        }

    return through_workers(bench, shuffled_tars(bench.tars("pages")).map(page))


def bert_masking(bench: Bench) -> Iterator[int]:
    """Only the masking, on padded rows that are already in memory."""
    rng, rows = (
        np.random.default_rng(),
        [np.pad(ids := sentence_ids(number), (0, 128 - len(ids))) for number in range(1000)],
    )
    for row in itertools.cycle(rows):
        ids, candidates = row.copy(), np.flatnonzero((row != 0) & (row != 101) & (row != 102))
        count = min(20, max(1, int(0.15 * np.count_nonzero(row))))
        chosen, fates = np.sort(rng.choice(candidates, count, replace=False)), rng.random(count)
        positions, originals, weights = np.zeros(20, np.int64), np.zeros(20, np.int64), np.zeros(20, np.float32)
        positions[:count], originals[:count], weights[:count] = chosen, row[chosen], 1
        ids[chosen] = np.where(fates < 0.8, 103, np.where(fates < 0.9, rng.integers(30_522, size=count), row[chosen]))
        yield 1


def bert_sentences(bench: Bench) -> Iterator[int]:
    """datasets, with the tokenizer as a batched transform."""
    import datasets
    import transformers

    from daliload.tools.measure import endless

    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=bench.path("bert.json"), pad_token="[PAD]")
    options = {"padding": "max_length", "truncation": True, "max_length": 128, "return_tensors": "np"}
    with open(f"{bench.path('sentences')}/train.jsonl") as lines:
        table = datasets.concatenate_datasets([datasets.Dataset.from_list(list(map(json.loads, lines)))] * 64).shuffle(
            0
        )
    table.set_transform(
        lambda rows: {**tokenizer(rows["sentence1"], rows["sentence2"], **options), "label": rows["label"]}
    )

    class Epochs:
        def __iter__(self) -> Iterator[int]:
            return through_workers(bench, table)

    return endless(Epochs())
