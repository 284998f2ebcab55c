import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from hydra import compose, initialize_config_dir
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import daliload
from daliload.base.config import CONF, names_in
from daliload.cli.overrides import quoted
from daliload.cli.usage import COMMANDS
from daliload.recipes.hooks import cards
from tests.builders import (
    as_bytes,
    encoded,
    labelled,
    overrides_for,
    photo,
    read,
    run_python,
    write_samples,
    write_shards,
    write_tar,
)
from tests.loader.test_bad_samples import SUBTLE
from tests.presets.fourm_builders import geometry


def composed(*arguments):
    with initialize_config_dir(str(CONF), version_base="1.3"):
        return compose("config", list(map(quoted, arguments)))


@given(st.text("ab[]{},@ =:*?$\\'\"é/()", max_size=12).map(lambda text: f"d/{text}.tar"))
def test_a_source_on_the_command_line_stays_text(source):
    assert composed(f"loader.source={source}").loader.source == source


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("[rgb,det]/s-{0..9}.tar", "[rgb,det]/s-{0..9}.tar"),
        ("[a/{0,1}.tar, b/[x,y]/c.tar]", ["a/{0,1}.tar", "b/[x,y]/c.tar"]),
        ("'a,b'", "a,b"),
        ("123", "123"),
    ],
)
def test_lists_brackets_and_quotes_in_a_source(given, expected):
    assert composed(f"loader.source={given}").loader.source == expected


@pytest.mark.parametrize(
    "given",
    [
        """[("score", ">=", 5), ("text", "!=", "a,<,b")]""",
        """[[score,">=",5],[text,'!=','a,<,b']]""",
        """[[score,>=,5],[text, != ,"a,<,b"]]""",
    ],
)
def test_a_filters_operators_need_no_quotes_and_its_texts_stay(given):
    assert composed(f"storage.where={given}").storage.where == [["score", ">=", 5], ["text", "!=", "a,<,b"]]


def test_help_imports_nothing_heavy():
    script = f"""
import sys
from daliload.cli import main
for command in ["--help", *{list(COMMANDS)}]:
    assert main([command, "--help"]) == 0
print("heavy:", sorted({{"torch", "numba", "numpy", "nvidia", "hydra"}} & set(sys.modules)))
"""
    output = run_python("-c", script)
    assert "heavy: []" in output
    assert all(key in output for key in ("batch_size: 64", "checkpoint_every", "sweep:", "add:"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("trian", "Did you mean 'train'"),
        ("train loader.batchsize=3", "Did you mean 'loader.batch_size'"),
        ("train batch_size=3", "Did you mean 'loader.batch_size'"),
        ("train source=SHARDS", "Did you mean 'loader.source' or 'val.source'"),
        ("check zzz=1", r"'zzz'\. `daliload check --help` lists"),
        ("check recipe=mine.Faded", "recipe=custom recipe._target_=mine.Faded"),
        ("check recipe=custom recipe.fast=true", r"write \+recipe.fast="),
        ("check loader.source=SHARDS recipe=custom recipe._target_=json.Faded", "json has no 'Faded'"),
        ("check loader.source=SHARDS recipe=custom recipe._target_=nowhere.Faded", "No module named 'nowhere'"),
        ("train --batch-size 3", "KEY=VALUE.*loader.batch_size"),
        ("train recipe=fourm", "Did you mean 'fourm7'"),
        ("check recipe=loca recipe.blurr=false", "Did you mean 'recipe.blur'"),
        ("pack source=. uot=x", "Did you mean 'out'"),
        ("demo recipe=lokka", "Did you mean 'loca'"),
        ("train", "loader.source is needed"),
        ("train recipe=fourm7 loader.source=SHARDS", "recipe.tokenizer is needed"),
        ("train loader.source=nowhere/*.tar", "matches no file"),
        ("train loader.source=SHARDS loader.batch_size=many", "loader.batch_size must be"),
        ("train loader.source=SHARDS recipe.crop=middle", "recipe.crop=middle is not known"),
        ("train loader.source=SHARDS loader.batch_size=4 model._target_=no.Such", "no.Such"),
        ("train loader.source=SHARDS loader.batch_size=4 model.classes=3", "model.classes"),
        ("preview loader.source=SHARDS out=a.gif", r"\.png"),
        ("selftest fast=true", "no option 'fast'"),
    ],
)
def test_a_mistake_gives_one_clear_message_and_no_traceback(cli, shards, arguments, message):
    status, output = cli(*arguments.replace("SHARDS", shards).split())
    assert status == 2
    assert re.search(f"daliload: .*{message}", output), output
    assert "Traceback" not in output
    assert not os.path.exists("outputs")


@pytest.mark.parametrize("workers", [0, 2])
def test_check_lists_every_bad_sample_and_damaged_shard(cli, tmp_path, workers):
    changes = {"0003.jpg": b"", "0040.jpg": SUBTLE, "0041.cls": "x", "\x1b[2J.jpg": encoded(photo(0))}
    write_tar("data/a.tar", labelled(range(50)) | changes)
    os.truncate(write_tar("data/b.tar", labelled(range(50, 60))), 9000)
    status, output = cli("check", "loader.source=data", "json=report.json", f"loader.num_workers={workers}")
    (report,) = json.loads(Path("report.json").read_text())["sources"]
    assert status == 1
    assert [(Path(bad["shard"]).name, bad["key"], bad["field"]) for bad in report["bad"]] == [
        ("a.tar", "0003", "image"),
        ("a.tar", "0040", "image"),
        ("a.tar", "0041", "label"),
        ("a.tar", "\x1b[2J", "label"),
    ]
    assert report["fields"] == {"image": report["samples"], "label": report["samples"] - 1}
    assert "4 bad samples, 1 damaged shards" in output
    assert "\x1b" not in output


@pytest.mark.parametrize("name", names_in("recipe"))
def test_every_demo_set_passes_check_and_previews(cli, demo, name):
    status, _ = cli("check", *overrides_for(demo(name)), "json=report.json", "loader.num_workers=0")
    report = json.loads(Path("report.json").read_text())
    assert (status, report["ok"], report["sources"][0]["samples"]) == (0, True, 32)
    assert (
        cli(
            "preview",
            *overrides_for(demo(name)),
            f"loader.batch_size={max(2, demo(name).recipe().group_size)}",
            "out=deep/batch.png",
        )[0]
        == 0
    )
    assert len(Image.open("deep/batch.png").getcolors(2**24)) > 50


def test_preview_draws_a_box_where_its_tokens_say_whatever_is_masked(cli, tokenizer):
    member = {"instances": [{"boxes": [0.5, 0.25, 1.0, 0.75], "class_name": "a", "score": 1}]}
    write_samples("a.tar", [geometry(flip=1) | {"det.json": member}])
    alphas = "{rgb@224:{input_alphas:1,target_alphas:0},det:{input_alphas:0,target_alphas:0}}"
    given = [
        "recipe=fourm7",
        f"recipe.tokenizer={tokenizer}",
        f"recipe.alphas={alphas}",
        "recipe.augmenter=pretokenized",
    ]
    assert cli("preview", *given, "loader.source=a.tar")[0] == 0
    page = np.asarray(Image.open("batch.png"))
    top, left = np.argwhere((page == 0).all(axis=2))[0]
    red = np.argwhere((page[top : top + cards.SIDE, left : left + cards.SIDE] == cards.RED).all(axis=2)) / cards.SIDE
    assert np.allclose([*red.min(axis=0), *red.max(axis=0)], [0.25, 0, 0.75, 0.5], atol=0.02)


def test_bench_reports_rate_and_memory_and_the_best_of_a_sweep(cli, shards):
    status, output = cli(
        "bench", f"loader.source={shards}", "loader.batch_size=8", "seconds=0.05", "sweep=true", "json=out.json"
    )
    found = json.loads(Path("out.json").read_text())
    assert (status, "samples/s, peak memory" in output, "Best, at" in output) == (0, True, True)
    assert found["best"]["samples_per_second"] == max(result["samples_per_second"] for result in found["results"])
    assert {key for result in found["results"] for key in result["overrides"]} >= {"num_threads", "num_workers"}
    assert found["best"]["peak_host_bytes"] > 0
    assert cli("bench", "recipe=bert_pretraining", "seconds=0.05")[0] == 0


def loose(files):
    for name, value in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(as_bytes(value))


def test_pack_takes_class_folders_with_splits_and_awkward_names(cli):
    names = [
        "train/cat/1.jpg",
        "train/cat/1.PNG",
        "train/dog/a b.v2.jpeg",
        "train/dog/a b_v2.jpeg",
        "train/ant/x.jpg",
        "val/dog/9.jpg",
    ]
    loose(
        {f"in/{name}": encoded(photo(n)) for n, name in enumerate(names)}
        | {"in/train/notes.md": "", "in/train/cat/.DS_Store": ""}
    )
    status, output = cli("pack", "source=in", "out=out")
    assert (status, "5 samples of 3 classes" in output, "notes.md" in output) == (0, True, True)
    assert sorted(read("out/train", on_error="raise")["label"].tolist()) == [0, 1, 1, 2, 2]
    assert read("out/val")["label"].tolist() == [2]
    assert json.loads(Path("out/val/manifest.json").read_text())["classes"] == ["ant", "cat", "dog"]
    assert cli(*output.rpartition("Next: daliload ")[2].split())[0] == 0


def test_pack_takes_images_beside_captions(cli, tokenizer):
    loose(
        {
            f"in/{n // 2}/{n}.{ext}": value
            for n in range(4)
            for ext, value in (("jpg", photo(n)), ("txt", "a red circle " * n))
        }
    )
    assert "recipe=image_text" in cli("pack", "source=in", "out=out", "shuffle=false")[1]
    assert read("out/train", daliload.preset("image_text", tokenizer=tokenizer))["attention_mask"].sum(1).tolist() == [
        2,
        5,
        8,
        11,
    ]


def test_pack_takes_4ms_folders_and_adds_a_modality_by_key(cli, tokenizer):
    from tests.presets.fourm_builders import whole

    for name, value in geometry().items():
        loose({f"in/{name.partition('.')[0]}/sub/{n}.v1.{name.partition('.')[2]}": value for n in range(7)})
    loose({f"{folder}/sub/{n}.v1.npy": np.full((1, 196), n) for n in range(7) for folder in ("in/tok_rgb@224", "new")})
    assert cli("pack", "source=in", "out=out", "shard_size=3")[0] == 0
    os.rename("new/sub/6.v1.npy", "new/sub/other.npy")
    status, output = cli("pack", "source=new", "out=out/train", "add=tok_depth@224")
    assert (status, "no file for 1 of the 7 keys: 'sub/6_v1'" in output, os.path.exists("out/train/tok_depth@224")) == (
        2,
        True,
        False,
    )
    os.rename("new/sub/other.npy", "new/sub/6.v1.npy")
    assert cli("pack", "source=new", "out=out/train", "add=tok_depth@224")[0] == 0
    assert "overwrite=true" in cli("pack", "source=new", "out=out/train", "add=tok_depth@224")[1]
    found = read("out/train", whole(tokenizer, "rgb@224", "tok_rgb@224", "tok_depth@224"), on_error="raise")
    assert (
        found["tok_rgb@224/tensor"][:, 0].tolist()
        == found["tok_depth@224/tensor"][:, 0].tolist()
        == [int(key[4]) for key in found["__key__"]]
    )


def test_pack_adds_a_modality_beside_tars_of_whole_samples(cli, tokenizer):
    write_shards("data/train", [2, 3])
    loose({f"captions/{n:04d}.txt": "a " * n for n in range(5)})
    source = (
        cli("pack", "source=captions", "out=data/train", "add=caption")[1].rpartition("loader.source=")[2].strip("'\n")
    )
    assert read(source, daliload.preset("image_text", tokenizer=tokenizer))["attention_mask"].sum(1).tolist() == [
        2,
        3,
        4,
        5,
        6,
    ]


def test_a_wheel_carries_its_configs_and_runs_the_demo_from_any_folder(tmp_path):
    run_python("-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path)
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), tmp_path / "site", "zip")
    assert (tmp_path / "site/daliload/py.typed").exists()
    script = "import daliload.cli, daliload.base.config as c; print(c.CONF); raise SystemExit(daliload.cli.main())"
    (tmp_path / "elsewhere").mkdir()
    output = run_python(
        "-c",
        script,
        "demo",
        "recipe=bert_classification",
        "samples=16",
        "train.steps=2",
        cwd=tmp_path / "elsewhere",
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
    )
    assert f"{tmp_path}/site/daliload/conf" in output
    assert "The loss is" in output


def test_check_prints_json_and_deit_trains_on_its_own_number_of_classes(cli, demo):
    assert json.loads(cli("check", *overrides_for(demo("mae")), "json=-", "loader.num_workers=0")[1])["ok"]
    settings = ["recipe.num_classes=4", "recipe.size=32", "loader.batch_size=4", "train.steps=1"]
    assert cli("train", *overrides_for(demo("deit")), *settings)[0] == 0
