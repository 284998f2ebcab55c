"""A miniature of every layout that the manual names, with the recipes that read it and its splits."""

import json
from typing import Any, NamedTuple

import datasets
import numpy as np
import pandas
import pyarrow
import pyarrow.parquet
import torchvision
from PIL import Image

import daliload
from daliload import Field, Source
from tests.builders import Captions, encoded, photo, picture, put, small, write_samples, write_tar
from tests.presets.dense_builders import instances, label_map, painted
from tests.sources.formats.records import write_records
from tests.video_builders import video

LAYOUTS = {}
PETS = {"train": ["cat/1", "cat/2", "dog/3"], "val": ["dog/4", "emu/5"]}


class Miniature(NamedTuple):
    source: Any
    recipes: list
    splits: tuple = ()
    options: dict = {}  # that pack needs


def layout(build):
    LAYOUTS[build.__name__] = build
    return build


class Reads(daliload.Recipe):
    """Gives the values of these fields as they are."""

    def __init__(self, *names, **fields):
        self.fields = {name: Field(name) for name in names} | fields

    def plan(self, samples, random):
        def of(name, field):
            if field.parts:
                return [sizes.tolist() for sizes in samples.all_sizes(name).rows()]
            if field.kind.name == "label":
                return samples.integers(name)
            if field.kind.is_file:
                return samples.bytes(name)
            if name.endswith("ids"):
                return [np.asarray(array).tolist() for array in samples.arrays(name)]
            return samples.records(name) if "json" in field.extensions else samples.values(name)

        return {name: of(name, field) for name, field in self.fields.items()}

    def for_evaluation(self):
        return self


def detr(**settings):
    return daliload.preset("detr", **{"size": 90, "augment": False, "transformers_format": False} | settings)


def segmentation(**settings):
    return daliload.preset("segmentation", size=32, **settings)


def clips():
    return daliload.preset("video_classification", size=16, frames=3, dtype="uint8")


def voc_xml(objects, size=(120, 90)):
    def element(name, box):
        sides = zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
        return (
            f"<object><name>{name}</name><bndbox>{''.join(f'<{tag}>{n}</{tag}>' for tag, n in sides)}</bndbox></object>"
        )

    stated = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>{stated}{''.join(element(*one) for one in objects)}</annotation>"


def scene(seed):
    return encoded(painted(seed)[0])


def pets():
    return [(split, key, key.partition("/")[0]) for split, keys in PETS.items() for key in keys]


@layout
def class_folders(root):
    put(root, [f"{split}/{key}.jpg" for split, key, _ in pets()])
    return Miniature(root, [small()], ("train", "val"))


@layout
def class_folders_in_a_tar(root):
    members = {f"{split}/{key}.jpg": picture(seed=n) for n, (split, key, _) in enumerate(pets())}
    return Miniature(write_tar(root / "pets.tar", members), [small()], ("train", "val"))


@layout
def tars(root):
    for split, keys in PETS.items():
        members = [
            {"jpg": picture(seed=n), "cls": key[:3], "txt": key, "ids.npy": np.arange(n)} for n, key in enumerate(keys)
        ]
        for shard in range(2):  # Both have the same keys.
            write_samples(root / f"{split}-{shard}.tar", members)
    return Miniature(root, [small(), Captions(), Reads("ids")], ("train", "val"))


@layout
def tars_of_tokens(root):
    return Miniature(
        write_samples(root / "0.tar", [{"ids.npy": np.arange(n + 1), "mask_ids.npy": np.ones(2)} for n in range(3)]),
        [Reads("ids", "mask_ids")],
    )


@layout
def tars_of_pages(root):
    samples = [
        {f"{page}.png": photo(page, 8 + page) for page in range(count)} | {"json": {"text": "a"}}
        for count in (2, 0, 3, 1)
    ]
    return Miniature(
        write_samples(root / "0.tar", samples), [Reads(images=Field.images(), text=Field("text", extensions="json"))]
    )


@layout
def tars_of_two_cameras(root):
    samples = [{"left.jpg": picture(seed=n), "right.jpg": picture(seed=n + 9)} for n in range(3)]
    return Miniature(
        write_samples(root / "0.tar", samples), [Reads(left=Field.image("left"), right=Field.image("right"))]
    )


@layout
def a_tar_for_each_modality(root):
    write_samples(root / "rgb/0.tar", [{"jpg": picture(seed=n)} for n in range(3)])
    write_samples(root / "caption/0.tar", [{"txt": f"number {n}"} for n in range(3)])
    write_samples(root / "ids/0.tar", [{"npy": np.arange(n + 1)} for n in range(3)])
    return Miniature(root, [Captions(), Reads("ids")])


@layout
def a_folder_for_each_modality(root):
    for split, key, name in pets():
        put(root / split, {f"rgb/{key}.jpg": None, f"caption/{key}.txt": name, f"ids/{key}.npy": np.arange(3)})
    return Miniature(root, [Captions(), Reads("ids", image=Field.image()), small()], ("train", "val"))


@layout
def img2datasets_tars(root):
    samples = [{"jpg": picture(seed=n), "txt": f"t{n}", "json": {"score": n}} for n in range(4)]
    write_samples(root / "00000.tar", samples)
    put(root, {"00000.parquet": "", "00000_stats.json": {}})
    return Miniature(Source(root, where=[("score", ">", 0)]), [Captions()])


@layout
def images_beside_captions(root):
    put(root, {f"{n}.jpg": None for n in range(3)} | {f"{n}.txt": f"t{n}" for n in range(3)} | {"notes.md": ""})
    return Miniature(root, [Captions()])


@layout
def tfrecords(root):
    root.mkdir()
    for split, keys in PETS.items():
        records = [
            {
                "image/encoded": picture(seed=n),
                "image/filename": key.encode(),
                "label": key[:3].encode(),
                "size": 300 + n,
            }
            for n, key in enumerate(keys)
        ]
        write_records(root / f"{split}.tfrecord", records)
    return Miniature(root, [small(), Reads("size")], ("train", "val"))


@layout
def a_table_of_texts(root):
    for split, keys in PETS.items():
        put(
            root,
            {
                f"{split}.tsv": "id\tsentence\tlabel\n"
                + "".join(f"{key[-1]}\tabout {key}.\t{key[:3]}\n" for key in keys)
            },
        )
    return Miniature(root, [Reads("id", "sentence", label=Field.label())], ("train", "val"))


@layout
def a_table_of_paths_with_a_column_of_splits(root):
    rows = "".join(f"{key[-1]};{name};{split};a {name};{key[-1]},5\n" for split, key, name in pets())
    put(
        root,
        {"labels.csv": "image_id;label;split;title;Score\n" + rows}
        | {f"images/{key[-1]}.jpg": None for _, key, _ in pets()},
    )
    return Miniature(root, [small(), Captions(), Reads("score", image=Field.image())], ("train", "val"))


@layout
def a_table_that_names_an_image_twice(root):
    put(root, {"a.b.jpg": None, "t.tsv": "filepath\ttitle\na.b.jpg\tone\na.b.jpg\ttwo\n"})
    return Miniature(root / "t.tsv", [Captions()])


@layout
def an_imagefolder(root):
    for split, keys in PETS.items():
        rows = [{"file_name": f"{key}.jpg", "label": key[:3], "depth": f"{key}_depth.png"} for key in keys]
        files = {name: None for row in rows for name in (row["file_name"], row["depth"])}
        put(
            root / split,
            files | {f"{key}.txt": key for key in keys} | {"metadata.jsonl": "\n".join(map(json.dumps, rows))},
        )
    return Miniature(
        root, [small(), Reads(image=Field.image(), label=Field.label(), depth=Field.file("depth"))], ("train", "val")
    )


def hub_split(keys):
    names = datasets.ClassLabel(names=["emu", "dog", "cat"])
    features = {"image": datasets.Image(), "label": names, "coarse": datasets.ClassLabel(names=["b", "m"])}
    columns = {
        "image": [{"bytes": picture(seed=int(key[-1])), "path": f"{key}.jpg"} for key in keys],
        "label": [names.str2int(key[:3]) for key in keys],
        "coarse": [int(key[0] != "e") for key in keys],
    }
    return datasets.Dataset.from_dict(columns, datasets.Features(features))


@layout
def the_hubs_parquet(root):
    for split, keys in PETS.items():
        hub_split(keys).to_parquet(root / f"data/{split}-00000-of-00001.parquet")
    return Miniature(root, [small(), Reads(label=Field.label("coarse"))], ("train", "val"))


@layout
def a_dataset_dict(root):
    source = datasets.DatasetDict({split: hub_split(keys) for split, keys in PETS.items()})
    return Miniature(source, [small(), Reads(label=Field.label("coarse"))], ("train", "val"))


@layout
def saved_to_disk(root):
    hub_split(PETS["train"]).save_to_disk(root)
    return Miniature(root, [small()])


@layout
def an_image_folder_of_torchvision(root):
    return Miniature(torchvision.datasets.ImageFolder(put(root, [f"{key}.jpg" for key in PETS["train"]])), [small()])


@layout
def pairs_of_pixels_and_names(root):
    return Miniature([(np.asarray(photo(n)), name) for n, name in enumerate("bab")], [small(), Captions()])


@layout
def dicts_with_arrays(root):
    items = [{"image": photo(n), "label": np.int64(n), "ids": np.arange(n + 1, dtype="i2")} for n in range(3)]
    return Miniature(items, [small(), Reads("ids")])


@layout
def a_data_frame(root):
    put(root, [f"{key}.jpg" for key in PETS["train"]])
    frame = pandas.DataFrame({"path": [f"{key}.jpg" for key in PETS["train"]], "label": [1, 1, 2]})
    return Miniature(Source(frame, image_root=root, label_offset=-1), [small()])


def talk(number):
    return [{"from": "human", "value": f"q{number}"}, {"from": "gpt", "value": "a"}]


def talks():
    return Reads(images=Field.images(), talk=Field("conversations", extensions="json"), id=Field.key("id"))


@layout
def llavas_json(root):
    images = [None, "coco/1.jpg", ["coco/1.jpg", "coco/2.png"]]
    records = [
        {"id": "same", "conversations": talk(n)} | ({"image": own} if own else {}) for n, own in enumerate(images)
    ]
    put(root, {"mix.json": records, "coco/1.jpg": encoded(photo(1, 20)), "coco/2.png": photo(2, 30)})
    return Miniature(root, [talks()])


@layout
def the_cauldrons_parquet(root):
    root.mkdir()
    rows = [
        {
            "images": [{"bytes": encoded(photo(page, 9 + page)), "path": None} for page in range(n)],
            "conversations": talk(n),
            "id": str(n),
        }
        for n in (2, 0, 1)
    ]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), root / "a.parquet")
    return Miniature(root, [talks()])


@layout
def cocos_captions(root):
    for split in PETS:
        images = [{"id": n, "file_name": f"{n}.jpg", "license": 3} for n in (7, 5)]
        captions = [{"image_id": n, "caption": f"{split} {n}"} for n in (7, 5)]
        put(root, {f"annotations/captions_{split}2017.json": {"images": images, "annotations": captions}})
        put(root, [f"{split}2017/{n}.jpg" for n in (7, 5)])
    return Miniature(
        root, [Reads(image=Field.image(), caption=Field("caption", extensions=("txt", "json")))], ("train", "val")
    )


@layout
def cocos_instances(root):
    files = instances(3)
    put(root, files)
    validation = json.loads(json.dumps(files["annotations/instances_train2017.json"], default=int))
    validation["categories"] = [one | {"id": 20 - one["id"]} for one in validation["categories"]]
    for annotation in validation["annotations"]:
        annotation["category_id"] = 20 - annotation["category_id"]
    images = {name.replace("train", "val"): content for name, content in files.items() if name.startswith("train")}
    put(root, images | {"annotations/instances_val2017.json": validation})
    return Miniature(root, [detr(masks=True), detr(class_ids="stored")], ("train", "val"))


@layout
def yolo(root):
    for split in PETS:
        put(root, {f"images/{split}/{n}.jpg": scene(n) for n in range(3)})
        put(root, {f"labels/{split}/{n}.txt": f"{n} .5 .4 .2 .3\n" for n in range(2)})
    put(root, {"data.yaml": "train: images/train\nval: images/val\nnames: [no, cat, dog]"})
    return Miniature(root, [detr()], ("train", "val"))


@layout
def yolo_beside_its_images(root):
    put(root, {"0.jpg": scene(0), "0.txt": "1 .5 .4 .2 .3", "1.jpg": scene(1), "classes.txt": "cat\ndog\n"})
    return Miniature(root, [detr()])


@layout
def vocs_boxes(root):
    for number, name in enumerate(["dog", "cat", "emu"]):
        put(
            root,
            {f"JPEGImages/{number}.jpg": scene(number), f"Annotations/{number}.xml": voc_xml([(name, (5, 7, 30, 40))])},
        )
    put(
        root,
        {"ImageSets/Main/train.txt": "1\n0\n", "ImageSets/Main/val.txt": "2", "ImageSets/Main/cat_val.txt": "2 -1"},
    )
    return Miniature(root, [detr()], ("train", "val"))


@layout
def the_hubs_objects(root):
    objects = [{"bbox": [[50, 40, 20, 10]], "category": [name], "id": [n]} for n, name in enumerate("ba")]
    items = {"image": [scene(0), scene(1)], "objects": objects, "image_id": [40, 41]}
    return Miniature(datasets.Dataset.from_dict(items), [detr()])


@layout
def ade20k(root):
    for split in ("training", "validation"):
        put(root, {f"images/{split}/0.jpg": scene(0), f"annotations/{split}/0.png": label_map(0)})
    return Miniature(root, [segmentation()], ("training", "validation"))


@layout
def cityscapes(root):
    ids = Image.fromarray(np.uint8([7, 8, 11, 0])[np.asarray(label_map(0))])
    put(root, {"leftImg8bit/val/ulm/0_leftImg8bit.png": painted(0)[0], "gtFine/val/ulm/0_gtFine_labelIds.png": ids})
    return Miniature(root, [segmentation()], ("val",))


@layout
def vocs_label_maps(root):
    void = Image.fromarray(np.uint8([0, 1, 2, 255])[np.asarray(label_map(0))])
    void.putpalette([0] * 768)
    put(root, {"JPEGImages/0.jpg": scene(0), "SegmentationClass/0.png": void})
    return Miniature(root, [segmentation()])


@layout
def label_maps_in_tars(root):
    return Miniature(
        write_samples(root / "0.tar", [{"jpg": scene(n), "png": label_map(n)} for n in range(2)]), [segmentation()]
    )


@layout
def videos_in_class_folders(root):
    return Miniature(put(root, {"a/0.mp4": video(6), "a/0.jpg": None, "b/1.mov": video(7, seed=1)}), [clips()])


@layout
def a_list_of_videos(root):
    put(root, {"v/0.mp4": video(6), "v/1.mp4": video(7, seed=1), "list.txt": "v/0.mp4 3\nv/1.mp4 1\n"})
    return Miniature(root / "list.txt", [clips()])


@layout
def folders_of_frames(root):
    put(root, [f"{name}/clip/{frame}.jpg" for name in "ab" for frame in (1, 2, 10, 11)])
    return Miniature(root, [clips()], options={"layout": "videos"})
