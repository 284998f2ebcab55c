import csv
import dataclasses
import io
import json

import datasets
import numpy as np
import pytest
import torch
import transformers

import daliload
from daliload import DataError, Source
from tests.builders import FIXTURES, assert_same, load, read, with_stand_ins, write_samples

BERT = "google-bert/bert-base-uncased"
RECORDS = FIXTURES / "tfrecord"
ROWS = [
    {"sentence1": 'He said "no", twice; then left.', "sentence2": "Grüße aus Köln", "label": "neutral", "idx": 7},
    {"sentence1": "12", "sentence2": "word " * 40 + "end", "label": "entailment", "idx": 8},
    {"sentence1": '"Quoted" at the start', "sentence2": "it's plain", "label": "neutral", "idx": 9},
]


@pytest.fixture(scope="module")
def bert():
    return transformers.AutoTokenizer.from_pretrained(BERT)


def segments(n):
    return list(range(1000 + n, 1003 + 2 * n)), list(range(20000, 20002 + n))


def unmasked(found):
    ids = found["input_ids"].clone()
    for row, positions, originals, weights in zip(
        ids, *(found[f"masked_lm_{key}"] for key in ("positions", "ids", "weights")), strict=True
    ):
        row[positions[weights > 0]] = originals[weights > 0]
    return ids


@pytest.mark.parametrize("name", ["bert.tfrecord", "bert.tfrecord.gz"])
def test_tensorflows_records_come_out_swapped_and_masked(name):
    found = read(RECORDS / name, daliload.preset("bert_pretraining"), repeats=40, batch_size=64)
    assert 0.4 < found["next_sentence_label"].float().mean() < 0.6
    for row, ids in enumerate(unmasked(found).tolist()):
        first, second = segments(row // 40)[:: -1 if found["next_sentence_label"][row] else 1]
        expected = [101, *first, 102, *second, 102]
        assert ids == expected + [0] * (128 - len(expected))
        assert found["token_type_ids"][row].nonzero().ravel().tolist() == list(range(len(first) + 2, len(expected)))
        assert found["masked_lm_weights"][row].sum() == max(1, int(0.15 * len(expected)))
    assert {key: value.dtype for key, value in found.items() if key[0] != "_" and value.dtype != torch.int64} == {
        "masked_lm_weights": torch.float32
    }


def test_webdataset_gives_the_same_batches_and_stored_padding_is_ignored(tmp_path, bert):
    samples = [
        {"input_ids.npy": np.array([101, *segments(n)[0], 102, *segments(n)[1], 102, *[0] * n], np.int32)}
        for n in range(8)
    ]
    recipe = daliload.preset("bert_pretraining", tokenizer=bert, max_length=16)
    assert_same(
        read(write_samples(tmp_path / "a.tar", samples), recipe),
        read(RECORDS / "bert.tfrecord", recipe),
        ignore=["__key__"],
    )


def test_the_transformers_format_holds_the_same_masks(bert):
    ours, theirs = (
        read(RECORDS / "bert.tfrecord", daliload.preset("bert_pretraining", tokenizer=bert, transformers_format=on))
        for on in (False, True)
    )
    chosen = theirs["labels"] != -100
    assert torch.equal(torch.where(chosen, theirs["labels"], theirs["input_ids"]), unmasked(ours))
    assert torch.equal(chosen.sum(1).float(), ours["masked_lm_weights"].sum(1))
    assert torch.equal(theirs["attention_mask"].bool(), unmasked(ours) != 0)
    model = transformers.BertForPreTraining(
        transformers.BertConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=1)
    )
    assert model(**{key: value for key, value in theirs.items() if key[0] != "_"}).loss.isfinite()


@pytest.mark.parametrize(("ids", "message"), [([101, 40000, 102], "outside"), ([5, 6], r"\[CLS\]"), ([], r"\[CLS\]")])
def test_rows_of_another_tokenizer_are_bad(tmp_path, bert, ids, message):
    with pytest.raises(DataError, match=message):
        read(
            write_samples(tmp_path / "a.tar", [{"input_ids.npy": np.array(ids)}]),
            daliload.preset("bert_pretraining", tokenizer=bert),
            on_error="raise",
        )


def test_any_damaged_byte_of_a_record_costs_that_sample_alone(tmp_path, bert):
    content, recipe = (RECORDS / "bert.tfrecord").read_bytes(), daliload.preset("bert_pretraining", tokenizer=bert)
    start = 16 + int.from_bytes(content[:8], "little")
    for at in range(start, start + 16 + int.from_bytes(content[start : start + 8], "little"), 3):
        (path := tmp_path / f"{at}.tfrecord").write_bytes(content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :])
        assert with_stand_ins(path, recipe)["__filler__"].nonzero().tolist() == [[1]]
    path.write_bytes(content[:-5])
    assert len(read(path, recipe)["input_ids"]) == 7
    with pytest.raises(DataError, match="cut off"):
        load(path, recipe, on_error="raise")


def test_a_tensorflow_datasets_folder_loads_by_split(bert):
    found = read(Source(RECORDS / "shapes", split="train"), daliload.preset("classification", size=4, dtype="uint8"))
    assert found["__key__"] == [f"{n}.png" for n in range(6)]
    assert (found["label"].tolist(), found["image"][:, 0, 0, 0].tolist()) == ([0, 1, 2] * 2, [0, 10, 20, 30, 40, 50])
    assert read(Source(RECORDS / "shapes/1.0.0", split="validation"), daliload.preset("loca"))["reference"].shape == (
        2,
        3,
        224,
        224,
    )
    with pytest.raises(DataError, match="splits train, validation"):
        load(RECORDS / "shapes")
    glue = read(RECORDS / "glue-train.tfrecord-00000-of-00001", daliload.preset("bert_classification", tokenizer=bert))
    assert (glue["label"].tolist(), glue["idx"].tolist()) == ([0, 0.5, 1, 1.5], [10, 11, 12, 13])
    assert bert.decode(glue["input_ids"][0, :9]) == "[CLS] a red circle [SEP] a blue square [SEP]"


def delimited(delimiter=",", header=str, **options):
    writer = csv.writer(out := io.StringIO(), delimiter=delimiter, **options)
    writer.writerows([map(header, ROWS[0]), *(row.values() for row in ROWS)])
    return out.getvalue()


TABLES = {
    "a.csv": delimited().encode(),
    "bom and blank rows.csv": ("\ufeff" + delimited().replace("\r\n", "\r\n,,,\r\n\r\n")).encode(),
    "semicolons.CSV": delimited(";", str.upper).encode(),
    "quoted.csv": delimited(
        header=lambda name: f" {name.title()} ", quoting=csv.QUOTE_ALL, lineterminator="\r"
    ).encode(),
    "excel.tsv": delimited("\t").encode("utf-16"),
    "glue.tsv": "\n".join("\t".join(map(str, row)) for row in [ROWS[0], *(row.values() for row in ROWS)]).encode(),
    "remarks.jsonl": "\n".join(json.dumps({"remarks": "checked", **row}) for row in ROWS).encode(),
    "a.jsonl": ("\ufeff" + "\r\n\r\n".join(map(json.dumps, ROWS))).encode(),
}


@pytest.mark.parametrize("kind", [*TABLES, "parquet", "dataset", "saved", "webdataset"])
def test_every_table_gives_what_the_tokenizer_gives(tmp_path, bert, kind):
    source, dataset = tmp_path / kind, datasets.Dataset.from_list(ROWS[::-1]).select([2, 1, 0])
    if kind in TABLES:
        source.write_bytes(TABLES[kind])
    elif kind == "parquet":
        dataset.to_parquet(source := tmp_path / "a.parquet")
    elif kind == "saved":
        datasets.DatasetDict(train=dataset, test=dataset.select([0])).save_to_disk(source)
        source = Source(source, split="train")
    else:
        source = (
            dataset
            if kind == "dataset"
            else write_samples(tmp_path / "a.tar", [{f"{k}.txt": str(v) for k, v in row.items()} for row in ROWS])
        )
    found = read(source, daliload.preset("bert_classification", tokenizer=bert, max_length=24), on_error="raise")
    expected = bert(
        *([row[name] for row in ROWS] for name in ("sentence1", "sentence2")),
        max_length=24,
        truncation=True,
        padding="max_length",
        return_tensors="pt",
    )
    assert_same({key: found[key] for key in expected}, dict(expected))
    assert (found["label"].tolist(), found["idx"].tolist()) == ([1, 0, 1], [7, 8, 9])


@pytest.mark.parametrize(
    ("text", "settings", "labels"),
    [
        ("sentence,label\nyes,1\nno,0\n", {}, torch.tensor([1, 0])),
        ("sentence;score\nyes;1,5\nno;4\n", {}, torch.tensor([1.5, 4])),
        ("sentence,label\nyes,1\nno,0\n", {"regression": True}, torch.tensor([1.0, 0])),
        ("sentence,kind\nyes,a\nno,b\n", {"label_field": "Kind", "label_names": ["b", "a"]}, torch.tensor([1, 0])),
        ("a,b,c,label\nx,yes,x,1\nx,no,x,0\n", {"text_fields": "b"}, torch.tensor([1, 0])),
        ("index\tsentence\n0\tyes\n1\tno\n", {}, torch.tensor([-1, -1])),
        ("gj04\t1\t\tyes\ngj04\t0\t*\tno\n", {}, torch.tensor([1, 0])),
    ],
    ids=range(7),
)
def test_labels_and_single_sentences(tmp_path, bert, text, settings, labels):
    (path := tmp_path / ("a.tsv" if "\t" in text else "a.csv")).write_text(text)
    found = read(path, daliload.preset("bert_classification", tokenizer=bert, **settings), on_error="raise")
    torch.testing.assert_close(found["label"], labels)
    assert bert.batch_decode(found["input_ids"], skip_special_tokens=True) == ["yes", "no"]
    assert found["idx"].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a,b,c,label\nx,y,z,1\n", r"columns a, b, c, label\. Name.*text_fields"),
        (b"sentence,kind\nx,1\n", "label_field='kind'"),
        ("sentence,label\nKöln,1\n".encode("cp1252"), "not UTF-8, near"),
        (b"sentence,label\na,1\nb, c,0\n", "line 3 has 3 cells"),
        (b'sentence,label\n"a" b,1\n', "stray quote"),
        (b"yes,1\nno,0\n", "no header row"),
        (b"sentence,label\n", "has no rows"),
        (b"", "has no rows"),
    ],
    ids=range(8),
)
def test_a_table_that_cannot_be_read_says_why(tmp_path, bert, content, message):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(DataError, match=message):
        read(tmp_path / "a.csv", daliload.preset("bert_classification", tokenizer=bert), on_error="raise")


def test_image_text_reads_img2datasets_layout_as_the_tokenizer_would(tmp_path, bert):
    from tests.builders import photo

    captions = ["A cat.", "", "long " * 30]
    path = write_samples(
        tmp_path / "a.tar",
        [{"jpg": photo(0), "txt": text, "json": {"caption": "other", "url": "x"}} for text in captions],
    )
    found = read(path, daliload.preset("image_text", tokenizer=BERT, max_length=12))
    expected = bert(captions, max_length=12, truncation=True, padding="max_length", return_tensors="pt")
    assert all(torch.equal(found[key], expected[key]) for key in ("input_ids", "attention_mask"))


def test_a_longer_sample_is_refused_until_a_length_is_given_and_is_then_counted():
    rows = [{"text": "word " * count, "label": count % 2} for count in (3, 126, 127, 300)]
    unset = daliload.preset("bert_classification")
    for recipe in (unset, load(rows, unset).recipe, dataclasses.replace(unset, transformers_format=True)):
        with pytest.raises(DataError, match="max_length"):
            read(rows, recipe)
    with load(rows, daliload.preset("bert_classification", max_length=128)) as loader:
        assert next(iter(loader))["input_ids"].shape == (4, 128)
        assert loader.stats()["cut"] == 2


def test_pretraining_follows_a_tokenizers_shorter_length_and_counts_what_it_cuts():
    short = transformers.AutoTokenizer.from_pretrained(BERT, model_max_length=16)
    rows = [{"input_ids": np.array([101, *[2000] * count, 102, 2001, 102])} for count in (1, 12, 13, 40)]
    with load(rows, daliload.preset("bert_pretraining", tokenizer=short)) as loader:
        assert next(iter(loader))["input_ids"].shape == (4, 16)
        assert loader.stats()["cut"] == 2


def test_a_tokenizer_of_only_vocabulary_and_merges_gives_its_ids(tmp_path):
    roberta = transformers.AutoTokenizer.from_pretrained("FacebookAI/roberta-base")
    roberta.backend_tokenizer.model.save(str(tmp_path))
    recipe = daliload.preset("bert_classification", tokenizer=tmp_path, max_length=16)
    found = read([{"text": "Grüße, dear reader", "label": 0}], recipe)["input_ids"][0]
    assert found.tolist() == roberta("Grüße, dear reader", padding="max_length", max_length=16)["input_ids"]
