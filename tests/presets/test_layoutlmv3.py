import json

import numpy as np
import pandas
import pytest
import torch
import transformers

import daliload
from daliload import DataError, Mixture, Part
from tests.builders import assert_same, load, photo, read, write_tar

WORDS = ["Invoice", "№", 2024, None, "naïve,", "two words", 3.5, "", "antidisestablishmentarianism", "$12.50", "(a)"]
PAGE = photo(0, 300, 400).point(lambda level: 140 + level // 3)  # No pixel is 0 after normalising.


@pytest.fixture(scope="module")
def processor():
    stored = json.loads(
        transformers.AutoTokenizer.from_pretrained("FacebookAI/roberta-base").backend_tokenizer.to_str()
    )["model"]
    tokenizer = transformers.LayoutLMv3Tokenizer(
        vocab=stored["vocab"], merges=list(map(tuple, stored["merges"])), add_prefix_space=True
    )
    return transformers.LayoutLMv3Processor(transformers.LayoutLMv3ImageProcessor(apply_ocr=False), tokenizer)


def table(count, seed=0):
    rng = np.random.default_rng(seed)
    corners = rng.integers(-10, 960, (count, 2))
    boxes = np.hstack([corners, corners + rng.integers(0, (90, 40), (count, 2))])
    return pandas.DataFrame(
        {
            "text": [WORDS[n % len(WORDS)] for n in range(count)],
            **dict(zip(("x", "y", "x2", "y2"), boxes.T, strict=True)),
        }
    )


def document(key, pages, grid=16):
    members = {f"{key}.page_ids": list(pages)}
    for page, words in pages.items():
        members |= {
            f"{key}.{page}.png": PAGE,
            f"{key}.{page}.word": words,
            f"{key}.{page}.image_tokens": list(range(page, page + grid**2)),
        }
    return members


@pytest.mark.parametrize("count", [0, 25, 400])
def test_ids_boxes_and_unmasked_pixels_are_the_processors(tmp_path, processor, count):
    frame = table(count)
    found = read(
        write_tar(tmp_path / "a.tar", document("docs/doc_0042", {3: frame.to_json()})),
        daliload.preset("layoutlmv3"),
        on_error="raise",
    )
    frame = frame[frame.text.notna()]
    words, boxes = list(map(str, frame.text)), frame[["x", "y", "x2", "y2"]].clip(0, 1000).to_numpy().tolist()
    expected = processor(
        PAGE,
        words or [""],
        boxes=boxes or [[0] * 4],
        padding="max_length",
        truncation=True,
        max_length=512,
        return_tensors="pt",
    )
    masked = found["text_labels"] != -100
    assert torch.equal(torch.where(masked, found["text_labels"], found["input_ids"]), expected["input_ids"])
    assert (found["input_ids"][masked] == processor.tokenizer.mask_token_id).all()
    assert torch.equal(found["bbox"], expected["bbox"])
    assert torch.equal(found["attention_mask"], expected["attention_mask"])
    shown = found["pixel_values"] != 0
    assert (found["pixel_values"] - expected["pixel_values"])[shown].abs().mean() * 127.5 < 0.35
    assert found["doc_id"].tolist() == [42]


@pytest.mark.parametrize("grid", [16, 14])
def test_labels_are_what_the_pixels_show(tmp_path, grid):
    path = write_tar(tmp_path / "a.tar", document("7", {0: table(90).to_json()}, grid))
    found = read(path, daliload.preset("layoutlmv3", grid=grid), repeats=16)
    for row, pixels in enumerate(found["pixel_values"]):
        hidden, expected = (pixels == 0).all(0).numpy(), []
        for box, label in zip(found["bbox"][row].tolist(), found["text_labels"][row], strict=True):
            x0, y0, x1, y1 = (round(value * 224 / 1000) for value in box)
            inside = hidden[y0:y1, x0:x1]
            expected.append(-100 if label != -100 or not any(box) else int(inside.size > 0 and inside.mean() > 0.98))
        assert found["wpa_labels"][row].tolist() == expected
        patches = hidden[:: 224 // grid, :: 224 // grid]
        assert not np.array_equal(patches, patches.T)
        assert found["image_labels"][row].tolist() == [-100, *np.where(patches.ravel(), np.arange(grid**2), -100)]
        assert 0.33 < patches.mean() <= 0.4
    assert set(found["wpa_labels"].unique().tolist()) == {-100, 0, 1}
    assert 0.26 < (found["text_labels"] != -100).sum() / (found["attention_mask"].sum() - 32) < 0.34
    assert not torch.isin(found["text_labels"], torch.tensor([0, 1, 2])).any()


def test_tables_by_column_as_records_out_of_order_or_in_pixels_are_the_same(tmp_path):
    frame = table(25)
    in_pixels = frame.assign(
        x=frame.x * 0.3 + 0.1, x2=frame.x2 * 0.3 + 0.1, y=frame.y * 0.4 + 0.1, y2=frame.y2 * 0.4 + 0.1
    )
    forms = [
        frame.to_json(),
        frame.to_json(orient="records"),
        json.dumps(json.loads(frame.to_json()), sort_keys=True),
        in_pixels.to_json(),
    ]
    first, *others = (
        read(
            write_tar(tmp_path / f"{n}/a.tar", document("1", {0: words})),
            daliload.preset("layoutlmv3", boxes_in_pixels=n == 3),
        )
        for n, words in enumerate(forms)
    )
    for other in others:
        assert_same(other, first)


def test_one_page_is_drawn_uniformly_and_only_that_one_is_read(tmp_path):
    members = document("5", {page: table(3).to_json() for page in (1, 10, 200)}) | {
        "5.999.png": b"unlisted",
        "5.999.word": b"{",
    }
    recipe = daliload.preset("layoutlmv3", size=16, max_length=8)
    labels = read(write_tar(tmp_path / "a.tar", members), recipe, repeats=300, batch_size=100, on_error="raise")[
        "image_labels"
    ][:, 1:]
    pages, counts = (labels - torch.arange(256)).amax(1).unique(return_counts=True)
    assert pages.tolist() == [1, 10, 200]
    assert counts.min() > 75


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"1.page_ids": []}, "no pages"),
        ({"1.page_ids": [4]}, "no part '4'"),
        ({"1.0.word": {"text": {"0": "a"}}}, "columns text, x, y, x2, y2"),
        ({"1.0.word": {"text": {"0": "a"}, "x": None}}, "columns text"),
        ({"1.0.image_tokens": [1, 2]}, "2 ids, and grid=16 needs 256"),
        ({"1.0.image_tokens": [9000] * 256}, "image_vocab_size"),
    ],
)
def test_a_bad_document_says_why(tmp_path, tokenizer, change, message):
    path = write_tar(tmp_path / "a.tar", document("1", {0: table(3).to_json()}) | change)
    with pytest.raises(DataError, match=message):
        read(path, daliload.preset("layoutlmv3", tokenizer=tokenizer), on_error="raise")


def test_shards_may_be_weighted(tmp_path, tokenizer):
    parts = [
        Part(write_tar(tmp_path / f"{n}.tar", document(str(n), {0: "[]"})), weight) for n, weight in enumerate((3, 1))
    ]
    found = read(
        Mixture(parts),
        daliload.preset("layoutlmv3", tokenizer=tokenizer, size=16, max_length=4),
        epoch_size=256,
        batch_size=128,
    )
    assert abs(found["doc_id"].float().mean() - 0.25) < 0.08


def test_a_page_that_is_cut_is_counted(tmp_path):
    members = document("doc_1", {0: table(5).to_json()}) | document("doc_2", {0: table(400).to_json()})
    with load(write_tar(tmp_path / "a.tar", members), daliload.preset("layoutlmv3"), batch_size=2) as loader:
        list(loader)
        assert loader.stats()["cut"] == 1
