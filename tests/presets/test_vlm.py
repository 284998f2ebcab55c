"""Packed conversations, beside transformers' processors and models."""

import copy
import io
import json
import pickle

import numpy as np
import pyarrow.parquet
import pytest
import torch
import transformers
from PIL import Image

import daliload
from tests.builders import encoded, photo, put, warnings, write_samples
from tests.pipeline.back_ends import BACK_ENDS
from tests.presets.vlm_builders import RECORDS, SPECIALS, alone, batches, exchange, processor, spans, tokens, vlm


@BACK_ENDS
@pytest.mark.parametrize(
    ("family", "splits"), [("smolvlm", True), ("smolvlm", False), ("qwen2.5", True), ("llava", True)]
)
def test_ids_geometry_and_pixels_are_the_processors(options, family, splits):
    recipe, seen = vlm(family, processor=processor(family, splits)), []
    for batch in batches(RECORDS, recipe, **options):
        expected = []
        for key, row, span in spans(batch):
            expected.append(alone(family, RECORDS[int(key[1:])], splits))
            assert batch["input_ids"][row, span].tolist() == expected[-1]["input_ids"][0].tolist()
            seen.append(key)
        pixels, shown = batch["pixel_values"].cpu(), [own for own in expected if "pixel_values" in own]
        if family == "smolvlm":
            pixels = pixels[pixels.flatten(2).any(2)]
        wanted = torch.cat([own["pixel_values"][0] if family == "smolvlm" else own["pixel_values"] for own in shown])
        assert pixels.shape == wanted.shape
        assert (pixels - wanted).abs().mean() * 255 * recipe.views["pixel_values"].std[0] < 0.75
        if family.startswith("qwen"):
            assert batch["image_grid_thw"].tolist() == torch.cat([own["image_grid_thw"] for own in shown]).tolist()
    assert sorted(seen) == sorted(own["id"] for own in RECORDS)


@pytest.mark.parametrize("family", ["smolvlm", "qwen2.5"])
def test_any_image_size_takes_the_processors_tokens(family):
    sizes = np.random.default_rng(0).integers(3, 300, (150, 2)).tolist()
    ours, theirs = vlm(family).family, processor(family)
    for height, width in sizes:
        found = theirs.image_processor(
            [[photo(0, 4, 4).resize((width, height))]],
            **{"return_row_col_info": True} if family == "smolvlm" else {},
            return_tensors="pt",
        )
        assert ours.text(ours.outputs(height, width)) == theirs.replace_image_token(found, 0)


@pytest.mark.parametrize(("family", "end"), [("smolvlm", "<end_of_utterance>"), ("qwen2", "</s>"), ("llava", "</s>")])
def test_only_answers_and_their_end_tokens_carry_loss(family, end):
    ids, labels = (tokens(RECORDS, vlm(family), name) for name in ("input_ids", "labels"))
    for own in RECORDS:
        kept = [label for label in labels[own["id"]] if label != -100]
        assert all(label in (-100, token) for label, token in zip(labels[own["id"]], ids[own["id"]], strict=True))
        answers = [turn["content"][0]["text"] for turn in own["messages"] if turn["role"] == "assistant"]
        written = processor(family).tokenizer
        expected = written.decode(written.encode(end.join(answers) + end, add_special_tokens=False))
        assert "".join(written.decode(kept).split()) == "".join(expected.split())
    batch = batches(RECORDS, vlm(family))[0]
    assert (batch["labels"][batch["input_ids"] == 0] == -100).all()


@pytest.mark.parametrize("answer", ["<think>\nHm.\n</think>\n\nA fox.", "\n\nA fox.\n", "<think></think>"])
def test_an_answer_carries_loss_from_its_first_character(answer):
    labels = tokens([exchange("What?", answer)], vlm("qwen2"), "labels")["a"]
    assert processor("qwen2").tokenizer.decode([label for label in labels if label != -100]) == answer + "</s>"


@pytest.mark.parametrize("family", ["smolvlm", "qwen2", "llava"])
def test_text_that_spells_a_special_token_stays_text(family):
    spelt = " ".join(token for token in SPECIALS if token != "<image>")  # which is a mark
    recipe = pickle.loads(pickle.dumps(vlm(family)))
    plain, found = (tokens([exchange(text, text, [photo(0)])], recipe)["a"] for text in ("x", spelt))
    assert [token for token in found if token < len(SPECIALS)] == [token for token in plain if token < len(SPECIALS)]
    assert processor(family).tokenizer.decode(found).count(spelt) == 2


def test_all_layouts_give_the_same_tokens(tmp_path):
    images = [encoded(photo(n), "PNG") for n in range(2)]
    pairs = [("What is it?", "A fox."), ("And that?", "Two")]
    llava = [{"from": who, "value": text} for pair in pairs for who, text in zip(("human", "gpt"), pair, strict=True)]
    trl = [{"role": "user" if turn["from"] == "human" else "assistant", "content": turn["value"]} for turn in llava]
    llava[0]["value"] = "<image>\n<image>\nWhat is it?"
    listed = {"id": "a", "image": ["0.png", "1.png"], "conversations": llava}
    put(
        tmp_path / "llava",
        {"0.png": images[0], "1.png": images[1], "mix.json": [listed], "mix.jsonl": json.dumps(listed)},
    )
    cauldron = {
        "images": [{"bytes": own, "path": None} for own in images],
        "texts": [{"user": q, "assistant": a} for q, a in pairs],
    }
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([cauldron]), tmp_path / "a.parquet")
    sources = [
        *(tmp_path / name for name in ("llava/mix.json", "llava/mix.jsonl", "a.parquet")),
        [{"images": images, "messages": trl}],
        write_samples(tmp_path / "a.tar", [{"0.png": images[0], "1.png": images[1], "json": {"conversations": llava}}]),
    ]
    typed = [turn | {"content": [{"type": "text", "text": turn["content"]}]} for turn in trl]
    typed[0]["content"][:0] = [{"type": "image"}] * 2
    expected = alone("smolvlm", {"messages": typed, "images": [photo(0), photo(1)]})["input_ids"].tolist()
    for source in sources:
        assert list(tokens(source, vlm(), on_error="raise").values()) == expected, source
    captioned = write_samples(tmp_path / "b.tar", [{"png": images[0], "txt": "A fox."}])
    assert tokens(captioned, vlm(prompt="What is it?"))["0000"] == tokens([exchange(*pairs[0], images[:1])], vlm())["a"]


@pytest.mark.parametrize(
    ("turns", "count", "cause"),
    [
        ([("human", "<image><image>"), ("gpt", "a")], 1, "places for 2 images, and the sample has 1"),
        ([("human", "a"), ("gpt", "a")], 1, "places for 0 images"),
        ([("human", "<image>"), ("gpt", "a")], 0, "places for 1 images, and the sample has 0"),
        ([("human", "a")], 0, "no answer"),
        ([("human", "a"), ("robot", "a")], 0, "'robot'"),
        ([("human", None), ("gpt", "a")], 0, "in place of a text"),
    ],
)
def test_a_faulty_conversation_is_a_bad_sample_and_its_row_stays(caplog, turns, count, cause):
    faulty = {
        "id": "bad",
        "images": [photo(0)] * count,
        "conversations": [{"from": who, "value": text} for who, text in turns],
    }
    assert tokens([*RECORDS[:4], faulty], vlm()) == tokens(RECORDS[:4], vlm())
    assert cause in warnings(caplog)
    with pytest.raises(daliload.DataError, match="'bad'"):
        tokens([*RECORDS[:4], faulty], vlm(), on_error="raise")


def test_a_long_conversation_loses_its_last_turns_or_is_left_out(caplog):
    whole, short = tokens(RECORDS, vlm()), tokens(RECORDS, vlm(max_length=150), max_error_rate=1)
    cut = {key for key in short if short[key] != whole[key]}
    assert cut
    for key in cut:
        own = RECORDS[int(key[1:])]
        starts = [
            own["messages"][:count]
            for count in range(1, len(own["messages"]))
            if own["messages"][count - 1]["role"] == "assistant"
        ]
        shown = [sum(piece["type"] == "image" for turn in start for piece in turn["content"]) for start in starts]
        options = [
            alone("smolvlm", {"messages": a, "images": own["images"][:n]})["input_ids"][0].tolist()
            for a, n in zip(starts, shown, strict=True)
        ]
        assert short[key] == [ids for ids in options if len(ids) <= 150][-1]
    assert f"{len(cut)} samples are like" in warnings(caplog)
    assert f"Left out {12 - len(short)} samples that are longer than a row of max_length=150," in warnings(caplog)
    assert tokens(RECORDS, vlm(max_length=150, too_long="leave_out"), max_error_rate=1) == {
        key: ids for key, ids in whole.items() if len(ids) <= 150
    }


def test_max_images_limits_a_row_and_packing_can_be_off():
    for batch in batches(RECORDS, vlm("llava", max_images=3), batch_size=1):
        assert len(batch.get("pixel_values", ())) <= 3
    found = batches(RECORDS, vlm("qwen2", packing=False), batch_size=1)
    assert [batch["__key__"] for batch in found] == [[[own["id"]]] for own in RECORDS]
    assert [{"pixel_values", "image_grid_thw"} <= batch.keys() for batch in found] == [
        bool(own["images"]) for own in RECORDS
    ]


def test_a_thin_image_is_bad_for_qwen(caplog):
    assert "a" not in tokens([RECORDS[0], exchange("a", "b", [photo(0, 402, 2)])], vlm("qwen2"))
    assert "ratio of sides over 200" in warnings(caplog)


def test_an_unknown_processor_and_a_template_that_changes_texts_are_refused(tmp_path):
    with pytest.raises(ValueError, match="CLIPProcessor is not known"):
        vlm(processor=transformers.CLIPProcessor(transformers.CLIPImageProcessor(), processor("llava").tokenizer))
    shouting = copy.copy(processor("llava"))
    shouting.chat_template = shouting.chat_template.replace("| trim", "| upper")
    with pytest.raises(ValueError, match="changes or drops its texts"):
        vlm(processor=shouting)
    with pytest.raises(ValueError, match="cannot be loaded"):
        vlm(processor=tmp_path)


@pytest.mark.parametrize(("mode", "format"), [("RGBA", "PNG"), ("LA", "PNG"), ("P", "PNG"), ("RGBA", "WEBP")])
def test_transparency_is_white_as_for_the_processor(mode, format):
    image = photo(0).convert("RGBA")
    image.paste((0, 0, 0, 0), (0, 0, 30, 20))
    content = encoded(image.convert(mode), format)
    (batch,) = batches([exchange("a", "b", [content])], vlm("qwen2"), batch_size=1)
    expected = processor("qwen2").image_processor(Image.open(io.BytesIO(content)), return_tensors="pt")["pixel_values"]
    assert (batch["pixel_values"] - expected).abs().mean() < 0.01
