"""A small model under transformers' Trainer. As a script: on two gloo ranks, unbroken, killed and resumed."""

import json
import multiprocessing
import os
import signal
import socket
import sys
from pathlib import Path

import torch
import torch.distributed.checkpoint
import transformers
from accelerate import Accelerator

import daliload
from daliload.transformers import Trainer
from tests.builders import load


class Features(daliload.Recipe):
    fields = {"number": daliload.Field("cls")}

    def plan(self, samples, random):
        return {"number": samples.integers("number"), "labels": random.integers("label", 3)}


class Net(torch.nn.Module):
    """Its first output tells the sample. It notes those that it trains on."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = torch.nn.Sequential(torch.nn.Embedding(200, 8), torch.nn.Dropout(), torch.nn.Linear(8, 3))
        self.seen = []

    def forward(self, number, labels):
        self.seen += number.tolist() if self.training else []
        logits = self.layers(number)
        return {"loss": torch.nn.functional.cross_entropy(logits, labels), "number": number, "logits": logits}


def trainer(folder, train=None, model=None, *, arguments=None, **options):
    defaults = {"num_train_epochs": 3, "save_steps": 2, "learning_rate": 0.05, "gradient_accumulation_steps": 2}
    quiet = {"use_cpu": True, "report_to": [], "disable_tqdm": True, "logging_strategy": "no"}
    settings = transformers.TrainingArguments(str(folder), **defaults | quiet | (arguments or {}))
    return Trainer(model or Net(), settings, train_dataset=train, **options)


def language_model():
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=50, **sizes))


class Sentences(Features):
    def plan(self, samples, random):
        ids = (samples.integers("number")[:, None] + [0, 3, 1, 4]) % 50
        return {"input_ids": ids, "labels": ids}


class Kill(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        if state.global_step == 7:
            torch.distributed.barrier()
            os.kill(os.getpid(), signal.SIGKILL)


def until_killed(shards, out):
    unbroken = trainer(out / "unbroken", load(shards, Features(), batch_size=3))
    unbroken.train()
    results = {"weights": [tensor.tolist() for tensor in unbroken.model.parameters()]}
    evaluation = load(shards, Features(), shuffle=False, batch_size=2, exclude=["0007"])
    output = unbroken.predict(evaluation)
    results |= {"predicted": output.predictions[0].tolist(), "loss": output.metrics["test_loss"]}
    sentences = load(shards, Sentences(), shuffle=False, batch_size=2, exclude=["0007"])
    results["language_loss"] = trainer(out / "language", model=language_model()).evaluate(sentences)["eval_loss"]

    prepared = Accelerator(cpu=True).prepare(evaluation)
    results["gathered"] = torch.cat([prepared.gather(batch["number"]) for batch in prepared]).tolist()
    next(iter(loader := load(shards, Features())))
    torch.distributed.checkpoint.save({"loader": loader}, checkpoint_id=out / "sharded")
    (out / f"unbroken-{os.environ['RANK']}.json").write_text(json.dumps(results))
    trainer(out / "killed", load(shards, Features(), batch_size=3), callbacks=[Kill()]).train()


def resumed(shards, out):
    own = trainer(out / "killed", load(shards, Features(), batch_size=3, num_workers=1))
    own.train(resume_from_checkpoint=True)
    results = {"weights": [tensor.tolist() for tensor in own.model.parameters()], "seen": len(own.model.seen)}
    (out / f"resumed-{os.environ['RANK']}.json").write_text(json.dumps(results))


def on_two_ranks(function, *arguments):
    """Forked, so that transformers is imported only once."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), WORLD_SIZE="2", GLOO_SOCKET_IFNAME="lo")
    ranks = []
    for rank in "01":
        os.environ.update(RANK=rank, LOCAL_RANK=rank, LOCAL_WORLD_SIZE="2", OMP_NUM_THREADS="1")
        ranks.append(multiprocessing.get_context("fork").Process(target=function, args=arguments))
        ranks[-1].start()
    for process in ranks:
        process.join()
    return [process.exitcode for process in ranks]


if __name__ == "__main__":
    places = sys.argv[1], Path(sys.argv[2])
    assert on_two_ranks(until_killed, *places) == [-signal.SIGKILL] * 2
    assert on_two_ranks(resumed, *places) == [0, 0]
