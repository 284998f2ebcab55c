"""Runs a page's examples, in a folder that holds the files that they name."""

import re
import shlex
import shutil
from pathlib import Path

import yaml

import daliload
from daliload.tools.demo import make_demo
from tests.builders import FIXTURES, ROOT, encoded, labelled, photo, put, write_tar
from tests.presets.dense_builders import instances, label_map, painted
from tests.video_builders import video

MODEL = "from tests.training.toy import Toy as Net\n"


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", Path(ROOT, page).read_text())


def furnish(folder, demos, page=""):
    shutil.copytree(make_demo("fourm7", demos, 128, 0).path, folder / "cc12m")
    shutil.copytree(make_demo("layoutlmv3", demos, 4, 0).path, folder / "documents")
    if "video" in page:
        put(folder / "videos", {f"{name}/{n}.mp4": video(seed=n) for name in ("cat", "dog") for n in range(2)})
    if "detection" in page or "boxes" in page:
        put(folder / "coco", instances(3))
        if "detection" in page:
            put(folder / "coco", {name.replace("train", "val"): content for name, content in instances(3).items()})
        put(
            folder / "scenes",
            {
                f"{kind}/{n}.png": make(n)
                for n in range(3)
                for kind, make in (("images", lambda n: painted(n)[0]), ("annotations", label_map))
            },
        )
    shutil.copytree(FIXTURES / "lerobot3", folder / "robot")
    if "vlm" in page:
        make_demo("vlm", folder / "demo", 64, 0)
    shutil.copytree(FIXTURES / "tfrecord", folder / "wiki")
    shutil.copy(demos / "tokenizer.json", folder)
    shutil.copytree(folder / "cc12m", folder / "runs/demo/fourm7-256")
    shutil.copy(demos / "tokenizer.json", folder / "runs/demo")
    daliload.pack(
        {"train": range(24), "val": range(8)},
        lambda n: (n, {"jpg": photo(n), "cls": n}),
        folder / "packed",
        num_workers=0,
    )
    write_tar(folder / "laion/0.tar", {name.replace("cls", "txt"): value for name, value in labelled(range(8)).items()})
    texts = {
        "type": "multimodal",
        "in_domains": "caption-rgb@224",
        "out_domains": "caption",
        "input_alphas": "1",
        "target_alphas": "1",
    }
    files = {
        "data.yaml": yaml.safe_dump({"train": {"datasets": {"cc12m": {**texts, "data_path": "cc12m"}}}}),
        "texts.jsonl": '{"text": "a red circle"}\n',
        "train.csv": "sentence,label\nfine,yes\npoor,no\n",
        "my_models.py": MODEL,
        "my_recipes.py": blocks("docs/3-write-a-recipe/README.md", "python")[0].partition("\nbatch = ")[0],
    }
    for number in range(8):
        files |= {
            f"photos/{number % 2}/{number}.jpg": encoded(photo(number)),
            f"captions/{number % 2}/{number}.txt": "a",
        }
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def run_examples(page, cli):
    """Returns how many ran."""
    names, python = {}, blocks(page, "python")
    for block in python:
        exec(compile(block, str(page), "exec"), names)
    commands = [
        shlex.split(line, comments=True)[1:]
        for block in blocks(page, "bash")
        for line in block.splitlines()
        if line.startswith("daliload ")
    ]
    for command in commands:
        quicker = {"bench": ["seconds=0.02"], "selftest": ["recipe=classification"]}.get(command[0], [])
        status, output = cli(*command, *quicker)
        assert status == 0, (command, output)
    return len(python) + len(commands)
