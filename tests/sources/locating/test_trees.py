"""Any tree of splits, formats and stray files gives exactly the samples and labels that were meant, or a refusal."""

import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from daliload import DataError, Source
from tests.builders import picture, put, read, write_tar
from tests.sources.formats.records import write_records

SPELLINGS = {"train": ["train", "Train", "training"], "val": ["val", "valid", "validation"], "test": ["test", "TEST"]}
CLASSES = ["ant", "bee", "bus", "image", "test tube", "label"]
HARMLESS = ["README.md", "LICENSE", ".DS_Store", "Thumbs.db", ".git/config", "__MACOSX/._1.jpg"]
STRAYS = [*HARMLESS, "notes.txt", "old.zip", "stats.json", "docs/index.html", "download.sh", "counts.csv"]


def class_folders(root, split, rows):
    put(root / split, [f"{label}/{key}.jpg" for key, label in rows])


def folders_in_a_tar(root, split, rows):
    write_tar(root / f"{split}.tar", {f"{label}/{key}.jpg": picture() for key, label in rows})


def tars(root, split, rows, pattern="{split}/shard-{n}.tar"):
    for n, own in enumerate((rows[:2], rows[2:])):
        members = [pair for key, label in own for pair in ((f"{key}.jpg", picture()), (f"{key}.cls", label))]
        write_tar(root / pattern.format(split=split, n=n), members)


def named_tars(root, split, rows):
    tars(root, split, rows, "pets-{split}-000{n}.tar")


def parquet(root, split, rows):
    (root / "data").mkdir(exist_ok=True)
    table = pa.Table.from_pylist([{"__key__": key, "image": picture(), "label": label} for key, label in rows])
    pq.write_table(table, root / f"data/{split.lower()}-00000-of-00001.parquet")


def records(root, split, rows):
    examples = [{"__key__": key.encode(), "image": picture(), "label": label.encode()} for key, label in rows]
    write_records(root / f"{split}.tfrecord", examples)


def imagefolder(root, split, rows):
    lines = [json.dumps({"file_name": f"part{n % 2}/{key}.jpg", "label": label}) for n, (key, label) in enumerate(rows)]
    put(root / split, {"metadata.jsonl": "\n".join(lines)} | {json.loads(line)["file_name"]: None for line in lines})


def tables_of_paths(root, split, rows):
    lines = ["Label;FileName", *(f"{label};{key}.jpg" for key, label in rows)]
    put(root, {f"{split}.csv": "\r\n".join(lines)} | {f"images/{key}.jpg": None for key, _ in rows})


def one_table(root, split, rows):
    put(root, [f"images/{key}.jpg" for key, _ in rows])
    with open(root / "labels.csv", "a") as file:
        file.write("image_id,label,split\n" * (not file.tell()))
        file.writelines(f"{key},{label},{split}\n" for key, label in rows)


FORMS = [class_folders, folders_in_a_tar, tars, named_tars, parquet, records, imagefolder, tables_of_paths, one_table]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("seed", range(8))
def test_a_random_tree_gives_what_was_meant(tmp_path, form, seed):
    draw, meant = random.Random(f"{form.__name__} {seed}"), {}
    for split in ["train", *draw.sample(["val", "test"], draw.randint(1, 2))]:
        names = draw.sample(CLASSES, 3)
        meant[split] = [(f"{split[::-1]}{n}", names[n % 3]) for n in range(draw.randint(3, 6))]
        form(tmp_path, draw.choice(SPELLINGS[split]), meant[split])
    places, strays = sorted(filter(lambda path: path.is_dir(), tmp_path.rglob("*"))), draw.sample(STRAYS, seed // 2)
    for name in strays:
        put(draw.choice([tmp_path, *places]), {name: "{}" if name.endswith("json") else "a,b\n1,2\n"})
    first, every = ({label for split in own for _, label in meant[split]} for own in (["train"], meant))
    classes = sorted(every) if form is one_table else sorted(first) + sorted(every - first)
    for split in (*SPELLINGS, None):
        try:
            found = read(Source(tmp_path, split=split), on_error="raise")
        except DataError:
            assert split not in meant or not set(strays) <= set(HARMLESS)
        else:
            pairs = zip(found["__key__"], found["label"].tolist(), strict=True)
            assert sorted((key.rpartition("/")[2], classes[label]) for key, label in pairs) == meant.get(split)
