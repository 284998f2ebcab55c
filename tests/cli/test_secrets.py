"""A secret in a URL, in a setting or in the environment is in nothing that a command writes or prints."""

import contextlib
import os
from pathlib import Path

import hydra
import pytest
import torch
import yaml
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

import daliload
from daliload.base.secrecy import scrubbed
from daliload.cli.hiding import Hiding
from tests.builders import labelled, picture, put, python, write_tar
from tests.servers import web_server

MARK = "MARKEDSECRET"
QUICK = ["recipe.size=16", "loader.batch_size=4", "loader.num_workers=0"]
MODEL = ["model=custom", f"model._target_={__name__}.Net", "+model.login=${oc.env:MY_LOGIN}", f"+model.token={MARK}3"]


class Net(torch.nn.Linear):
    def __init__(self, login, token):
        super().__init__(1, 1)
        assert (login, token) == (f"{MARK}1", f"{MARK}3")

    def forward(self, batch):
        return self.weight.sum() if isinstance(batch, dict) else batch.mean((2, 3))


@pytest.fixture
def url(tmp_path_factory, monkeypatch):
    """Of a shard with a bad sample, which is given only to who has the password and the signature."""
    for name, value in {"MY_LOGIN": f"{MARK}1", "MY_TOKEN": f"{MARK}2", "NO_PROXY": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false", "SILENT": "true"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    folder = tmp_path_factory.mktemp("served")
    write_tar(folder / "0.tar", labelled(range(24)) | {"0003.jpg": b"cut"})
    with web_server(folder) as server:
        server.route = lambda asked: None if asked.headers["Authorization"] and MARK in asked.path else 403
        yield server.url.replace("://", f"://me:{MARK}@") + f"/0.tar?X-Amz-Signature={MARK}"


def leaks(output):
    files = [path for path in Path().rglob("*") if path.is_file() and MARK.encode() in path.read_bytes()]
    return files + [line for line in output.splitlines() if MARK in line]


COMMANDS = {
    "train": ["train", *QUICK, *MODEL, "train.log_to=[wandb,tensorboard]"],
    "a sweep": ["train", "--multirun", *QUICK, *MODEL, "optimizer.lr=0.1,0.2"],
    "its config": ["train", "--cfg", "job", *QUICK],
    "demo": ["demo", "recipe=classification", *QUICK, *MODEL, "samples=16", "train.steps=1", "dir=demo"],
    "check": ["check", *QUICK, "json=report.json", "bad_keys=bad.txt"],
    "preview": ["preview", *QUICK],
    "bench": ["bench", *QUICK, "seconds=0.01", "json=report.json"],
    "pack": ["pack", "out=packed", "num_workers=0", "on_error=skip"],
    "precompute": ["precompute", "name=means", *(one.replace("model=custom", "device=cpu") for one in MODEL)],
}


@pytest.mark.parametrize("name", COMMANDS)
def test_no_command_keeps_or_shows_a_secret(cli, url, monkeypatch, caplog, name):
    monkeypatch.setenv("DALILOAD_CACHE", os.path.abspath("cache"))
    key = "source" if name in ("pack", "precompute") else "loader.source"
    options = [] if name == "precompute" else [f"storage.storage_options={{headers:{{Extra:{MARK}4}}}}"]
    status, output = cli(*COMMANDS[name], f"{key}={url}", *options)
    assert status == {"check": 1, "precompute": 2}.get(name, 0), output
    for failing in (url.replace("0.tar", "gone.tar"), f"pipe:false {os.environ['MY_TOKEN']} {MARK} a.tar"):
        if name != "its config":
            status, more = cli(
                *COMMANDS[name], f"{key}={failing}", *options, *["storage.retry_seconds=0"] * len(options)
            )
            assert status == 2, more
            output += more
    assert not leaks(output + caplog.text)


def test_a_sweep_saves_no_secret_of_a_config_file_and_a_record_can_run_again(cli, url, shards, tmp_path_factory):
    own = {"loader": {"source": url}, "storage": {"storage_options": {"headers": {"Extra": MARK}}}}
    folder = put(tmp_path_factory.mktemp("conf"), {"config.yaml": own})
    status, output = cli("train", "-m", "-cd", folder, *QUICK, *MODEL, "train.dir=run", "train.steps=1")
    assert (status, leaks(output + cli("train", "--cfg", "job", "-cd", folder)[1])) == (0, [])
    assert yaml.safe_load(Path("run/0/config.yaml").read_text())["model"]["login"] == "${oc.env:MY_LOGIN}"
    again = [f"loader.source={url}", "storage.storage_options=null", f"model.token={MARK}3", "train.dir=again"]
    assert cli("train", "-cd", "run/0", *again)[0] == 0


def test_a_traceback_from_a_users_code_has_no_secret(url, tmp_path):
    put(
        tmp_path, {"mine.py": "import os\ndef source(): raise RuntimeError(os.environ['MY_TOKEN'] + os.environ['URL'])"}
    )
    arguments = "-m", "daliload", "check", "loader.source={_target_:mine.source}"
    process = python(*arguments, cwd=tmp_path, env=os.environ | {"URL": f" {url}"}, stderr=-1)
    output = process.communicate()[1]
    assert "RuntimeError" in output and MARK not in output


def _download(url):
    if "/1.jpg" in url:
        raise OSError(f"404 for {url}")
    return "0", {"jpg": picture(), "cls": 0}


def test_a_skipped_input_is_listed_without_its_signature(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    urls = [f"https://me:{MARK}@files.example/{n}.jpg?X-Amz-Signature={MARK}" for n in range(2)]
    daliload.pack({"train": urls}, _download, "out", num_workers=0, on_error="skip")
    assert "https://files.example/1.jpg" in Path("out/train/manifest.json").read_text()
    assert not leaks(caplog.text)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("at https://me:p/a?s@host/a.tar.", "at https://host/a.tar."),
        ("http://host:80/rgb@224/a.tar", "http://host:80/rgb@224/a.tar"),
        ("hf://datasets/o/n@main/a?.tar", "hf://datasets/o/n@main/a?.tar"),
        ("['az://c/a.tar?sig=1&b=2', 'b']", "['az://c/a.tar', 'b']"),
        ("('pipe:curl -H \"A: b\" x/a.tar', 1)", "('pipe:.../x/a.tar', 1)"),
        ("A `pipe:` command for pipe:.../a.tar has stalled.", "A `pipe:` command for pipe:.../a.tar has stalled."),
        ("Max retries with url: /1.jpg?a=1&X-Amz-Signature=2 (Caused", "Max retries with url: /1.jpg (Caused"),
        ('{"url":"http://host:80","by":"me@host"}', '{"url":"http://host:80","by":"me@host"}'),
        ("/data/what?a=b", "/data/what?a=b"),
    ],
)
def test_only_credentials_are_taken_out_of_a_text(text, shown):
    assert scrubbed(text) == shown


@pytest.mark.parametrize(
    "overrides",
    [
        [f"+a='http://h/a?sig={MARK}','http://h/b?sig={MARK}'", "+b.secret_dim=64,128"],
        [f"+storage_options={{anon:true,key:${{oc.env:HOME}},secret:{MARK}}}", "+storage_options.more=k"],
        [f"+a={{hub:{{wandb_token:{MARK}}},pad_token:x}}", f"+b='pipe:curl -u me:{MARK} \\${{HOST}}/a.tar'"],
    ],
)
def test_hidden_overrides_have_no_secret_and_give_the_same_configs(overrides):
    def configs(texts):
        parsed = OverridesParser.create().parse_overrides(texts)
        with hydra.initialize(None, version_base="1.3"):
            jobs = BasicSweeper.split_arguments(parsed, None)[0]
            return [OmegaConf.to_container(hydra.compose(overrides=job), resolve=True) for job in jobs]

    with contextlib.closing(Hiding()) as hiding:
        hidden = list(map(hiding.override, overrides))
        assert MARK not in "".join(hidden)
        assert configs(hidden) == configs(overrides)
