import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import torch
import yaml

from daliload.base.config import names_in
from daliload.recipes.hooks.demo import train_tokenizer
from tests.builders import FIXTURES, ROOT, overrides_for, python, run_python

TOY = [
    "model=custom",
    "model._target_=tests.training.toy.Toy",
    "recipe.size=8",
    "loader.batch_size=4",
    "loader.device=cpu",
]
DYING = """
import sys
from daliload.cli import main
from tests.training.toy import die_while_writing
die_while_writing(sys.argv[1], int(sys.argv[2]))
main(sys.argv[3:])
"""


def saved(folder):
    return torch.load(folder / "checkpoint.pt")


def losses(output):
    return [float(loss) for loss in re.findall(r": loss ([\d.]+)", output)]


@pytest.mark.parametrize("name", names_in("recipe"))
def test_each_presets_model_learns_from_its_batches(cli, demo, name):
    steps = 80 if name == "bert_classification" else 14  # Its loss starts at chance, and stays there a while.
    quick = [
        f"loader.batch_size={max(4, demo(name).recipe().group_size)}",
        "loader.num_workers=0",
        f"train.steps={steps}",
        f"train.log_every={steps // 2}",
        "train.warmup_steps=0",
    ]
    status, output = cli("train", *overrides_for(demo(name)), *quick)
    assert status == 0, output
    first, second = losses(output)
    assert second < first
    assert "waiting for data" in output


def test_the_demo_draws_its_data_and_shows_the_loss_falling_each_time(cli):
    for _ in range(2):
        status, output = cli("demo", "samples=16", "train.steps=8", "train.log_every=4", "loader.batch_size=4")
        first, last = map(float, re.search(r"loss went from ([\d.]+) to (\d+\.\d+)", output).groups())
        assert (status, last < first) == (0, True)


def test_the_demos_tokenizer_is_the_same_each_time(tokenizer, tmp_path):
    train_tokenizer(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text() == Path(tokenizer).read_text()


def test_kill_9_at_any_point_and_the_same_command_give_the_unbroken_weights(cli, shards, tmp_path):
    def command(name):
        return [
            "train",
            *TOY,
            f"loader.source={shards}",
            f"storage.cache_dir={tmp_path / name}/cache",
            f"train.dir={tmp_path / name}",
            "train.epochs=8",
            "train.checkpoint_every=7",
        ]

    assert cli(*command("unbroken"))[0] == 0
    for suffix, count in (("indexes", 3), ("checkpoint.pt", 4)):
        assert python("-c", DYING, suffix, count, *command("broken"), stdout=subprocess.DEVNULL).wait() == -9
    process = python("-m", "daliload", *command("broken"), stdout=subprocess.PIPE)
    assert "Resuming after step 21" in process.stdout.readline()
    process.stdout.readline()
    process.kill()
    process.wait()
    assert cli(*command("broken"))[0] == 0
    torch.testing.assert_close(
        saved(tmp_path / "broken")["model"], saved(tmp_path / "unbroken")["model"], rtol=0, atol=0
    )


@pytest.fixture
def ctrl_c():
    """A job in the background inherits a handler that ignores it."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def test_ctrl_c_saves_the_step_and_the_same_command_gives_the_unbroken_weights(cli, shards, tmp_path, ctrl_c):
    given = ["train", *TOY, f"loader.source={shards}"]
    assert cli(*given, "train.dir=unbroken")[0] == 0
    status, output = cli(*given, "train.dir=broken", "model._target_=tests.training.toy.Interrupted")
    assert (status, "holds step 5" in output) == (130, True)
    assert "Resuming after step 5 of 11" in cli(*given, "train.dir=broken")[1]
    torch.testing.assert_close(
        saved(tmp_path / "broken")["model"], saved(tmp_path / "unbroken")["model"], rtol=0, atol=0
    )


def test_a_run_resumed_with_another_batch_size_finishes_the_same_epochs(cli, shards, tmp_path):
    given = ["train", *TOY, f"loader.source={shards}", f"train.dir={tmp_path}", "train.epochs=2"]
    assert cli(*given, "train.steps=5")[0] == 0
    # 25 of the first epoch's 45 samples are left: 2 batches of 9, and then 5.
    assert "Resuming after step 5 of 12" in cli(*given, "loader.batch_size=9")[1]
    assert [saved(tmp_path)["loader"][key] for key in ("epoch", "offset")] == [1, 45]
    assert "holds step 12, so the run is finished" in cli(*given)[1]


def test_torchrun_trains_and_one_rank_resumes_from_its_checkpoint(cli, shards, tmp_path):
    given = ["train", *TOY, f"loader.source={shards}", f"val.source={shards}", f"train.dir={tmp_path}"]
    output = run_python(
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
        "-m",
        "daliload",
        *given,
        "train.steps=7",
    )
    assert output.count("validation loss") == 2
    assert [saved(tmp_path)["loader"][key] for key in ("epoch", "offset")] == [1, 16]
    assert "Resuming after step 7" in cli(*given, "train.steps=8")[1]
    assert [saved(tmp_path)["loader"][key] for key in ("epoch", "offset")] == [1, 20]


def test_two_torchrun_nodes_train_together(shards, tmp_path):
    import socket

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = [
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--nproc-per-node=1",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    given = [
        "-m",
        "daliload",
        "train",
        *TOY,
        f"loader.source={shards}",
        "loader.lanes=2",
        f"train.dir={tmp_path}",
        "train.steps=3",
    ]
    assert [node.wait() for node in [python(*launch, f"--node-rank={rank}", *given) for rank in (0, 1)]] == [0, 0]
    assert saved(tmp_path)["loader"]["offset"] == 24


def test_hydras_submitit_launcher_runs_two_ranks(shards, tmp_path):
    launcher = ["--multirun", "hydra/launcher=submitit_local", "hydra.launcher.tasks_per_node=2"]
    run_python(
        "-m",
        "daliload",
        "train",
        *launcher,
        *TOY,
        f"loader.source={shards}",
        "train.steps=3",
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
    )
    assert saved(tmp_path / "runs/classification/0")["loader"]["offset"] == 24


def test_the_slurm_launchers_config_composes(cli):
    status, output = cli(
        "train",
        "hydra/launcher=slurm",
        "hydra.launcher.nodes=4",
        "--cfg",
        "hydra",
        "--package",
        "hydra.launcher",
        "--resolve",
    )
    assert status == 0
    assert all(line in output for line in ("SlurmLauncher", "nodes: 4", "tasks_per_node: 8"))


def test_a_model_may_take_keywords_and_train_in_bfloat16(cli, shards):
    given = [
        *TOY,
        "model._target_=tests.training.toy.Keywords",
        "+model.width=2",
        "train.keywords=true",
        "train.precision=bfloat16",
    ]
    status, output = cli("train", *given, f"loader.source={shards}")
    assert (status, len(losses(output))) == (0, 1)


def test_a_checkpoint_of_version_1_resumes(cli, tmp_path):
    shutil.copy(FIXTURES / "version1/checkpoint.pt", tmp_path)
    status, output = cli(
        "train", *TOY, f"loader.source={FIXTURES}/version1/packed/train", f"train.dir={tmp_path}", "train.steps=4"
    )
    assert (status, "Resuming after step 3" in output, saved(tmp_path)["loader"]["offset"]) == (0, True, 16)


@pytest.mark.parametrize(
    ("change", "message"), [("loader.seed=1", "seed was 0 and is 1"), ("+model.width=9", "this run's model")]
)
def test_a_checkpoint_of_another_run_is_refused_and_kept(cli, shards, tmp_path, change, message):
    given = ["train", *TOY, f"loader.source={shards}", f"train.dir={tmp_path}", "train.steps=1"]
    cli(*given)
    before = (tmp_path / "checkpoint.pt").read_bytes()
    status, output = cli(*given, change, "train.steps=2")
    assert (status, message in output, "train.dir" in output) == (2, True, True)
    assert (tmp_path / "checkpoint.pt").read_bytes() == before


def test_a_signal_to_one_rank_saves_a_step_of_all_and_the_same_command_gives_the_unbroken_weights(shards, tmp_path):
    def launch(name, *more):
        ranks = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone", "--local-addr=127.0.0.1"]
        given = [*TOY, f"loader.source={shards}", "train.epochs=3", f"train.dir={tmp_path / name}", *more]
        return python(*ranks, "-m", "daliload", "train", *given, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)

    process = launch("broken", "model._target_=tests.training.toy.Preempted", f"+model.number={signal.SIGTERM.value}")
    assert "holds step 4" in process.communicate()[0]
    assert process.returncode
    for name in ("broken", "unbroken"):
        assert ("Resuming after step 4" in launch(name).communicate()[0]) == (name == "broken")
    torch.testing.assert_close(
        saved(tmp_path / "broken")["model"], saved(tmp_path / "unbroken")["model"], rtol=0, atol=0
    )


def test_slurms_warning_saves_a_step_and_then_reaches_the_launchers_own_handler(cli, shards):
    seen = []
    previous = signal.signal(signal.SIGUSR2, lambda *_: seen.append(saved(Path("run"))["step"]))
    model = ["model._target_=tests.training.toy.Preempted", f"+model.number={signal.SIGUSR2.value}"]
    with pytest.raises(SystemExit):
        cli("train", *TOY, f"loader.source={shards}", "train.dir=run", *model)
    signal.signal(signal.SIGUSR2, previous)
    assert seen == [4]


@pytest.mark.parametrize(
    "content", ["one weight", {"version": 1, "step": 3}, {"model": {}}, [1, 2], {"version": "1"}], ids=range(5)
)
def test_a_damaged_or_foreign_checkpoint_is_refused_and_kept(cli, shards, content):
    given, path = ["train", *TOY, f"loader.source={shards}", "train.dir=run"], Path("run/checkpoint.pt")
    assert cli(*given, "train.steps=1")[0] == 0
    if content == "one weight":
        weights = max(saved(path.parent)["model"].values(), key=torch.numel).numpy().tobytes()
        path.write_bytes(path.read_bytes().replace(weights, bytes(4) + weights[4:]))
    else:
        torch.save(content, path)
    before, (status, output) = path.read_bytes(), cli(*given, "train.steps=2")
    assert (status, "checkpoint.pt is not a" in output, path.read_bytes()) == (2, True, before)


def test_a_resume_runs_with_the_settings_that_it_records_and_a_finished_run_stays_as_it_is(cli, shards, tmp_path):
    def decay(name):
        return yaml.safe_load((tmp_path / name).read_text())["optimizer"]["weight_decay"]

    given = ["train", *TOY, f"loader.source={shards}", f"train.dir={tmp_path}"]
    for steps, value in ((1, 0.05), (2, 0.5), (2, 0.9)):
        assert cli(*given, f"train.steps={steps}", f"optimizer.weight_decay={value}")[0] == 0
    assert saved(tmp_path)["optimizer"]["param_groups"][0]["weight_decay"] == 0.5
    assert (decay("config-until-step-1.yaml"), decay("config.yaml")) == (0.05, 0.5)
    for change in ("+optimizer.amsgrad=true", "optimizer._target_=torch.optim.SGD"):
        status, output = cli(*given, "train.steps=3", change)
        assert (status, "train.dir" in output) == (2, True)
