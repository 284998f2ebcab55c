import json

import pytest
import torch
import torch.distributed.checkpoint
import transformers

import daliload
from daliload import Mixture, Part
from tests.builders import joined, load, numbered, read, run_python, write_shards
from tests.trainers.runs import Features, Net, Sentences, language_model, trainer

EVALUATED = [n for n in range(45) if n != 7]


@pytest.fixture(scope="module")
def two_ranks(shards, tmp_path_factory):
    run_python("-m", "tests.trainers.runs", shards, out := tmp_path_factory.mktemp("ranks"))
    return out, {path.stem: json.loads(path.read_text()) for path in out.glob("*.json")}


def test_two_ranks_killed_mid_epoch_reach_the_weights_of_an_unbroken_run(two_ranks):
    _, results = two_ranks
    for rank in "01":
        assert results[f"resumed-{rank}"]["weights"] == results[f"unbroken-{rank}"]["weights"]
        assert results[f"resumed-{rank}"]["seen"] == 3 * (3 + 7)  # from the 5th of the second epoch's 7 batches
    assert results["resumed-0"]["weights"] != [tensor.tolist() for tensor in Net().parameters()]


def test_one_rank_goes_on_from_the_checkpoint_of_two(two_ranks, shards, tmp_path):
    own = trainer(tmp_path, load(shards, Features(), batch_size=6), arguments={"save_strategy": "no"})
    own.train(str(two_ranks[0] / "killed/checkpoint-6"))
    loader = load(shards, Features(), batch_size=6)
    assert own.model.seen == joined([*loader, *loader, *loader])["number"][(7 + 4) * 6 :].tolist()


def test_two_ranks_evaluate_each_sample_exactly_once(two_ranks, shards):
    found, model = two_ranks[1]["unbroken-1"], Net().eval()
    assert found["predicted"] == found["gathered"] == EVALUATED
    model.load_state_dict(dict(zip(model.state_dict(), map(torch.tensor, found["weights"]), strict=True)))
    rows = read(shards, Features())
    assert found["loss"] == pytest.approx(model(rows["number"][EVALUATED], rows["labels"][EVALUATED])["loss"].item())
    ids = read(shards, Sentences())["input_ids"][EVALUATED]
    assert found["language_loss"] == pytest.approx(language_model()(ids, labels=ids).loss.item())


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_distributed_checkpoint_of_two_ranks_loads_on_one(two_ranks, shards):
    loader = load(shards, Features())
    torch.distributed.checkpoint.load({"loader": loader}, checkpoint_id=two_ranks[0] / "sharded", no_dist=True)
    assert next(iter(loader))["__key__"] == read(shards, Features(), shuffle=True)["__key__"][8:12]


@pytest.mark.parametrize(("step", "batch_size"), [(2, 5), (2, 3), (2, 7), (4, 2), (5, 4), (6, 9)])
def test_a_resume_at_another_batch_size_finishes_the_same_stream(shards, tmp_path, step, batch_size):
    def run(size, checkpoint=None, **arguments):
        own = trainer(tmp_path, load(shards, Features(), batch_size=size, drop_last=False), arguments=arguments)
        own.train(checkpoint)
        return own

    whole = run(5, save_steps=1, num_train_epochs=2).model.seen
    checkpoint, done = str(tmp_path / f"checkpoint-{step}"), step // 5 * 45 + step % 5 * 10
    assert run(batch_size, checkpoint, save_strategy="no", num_train_epochs=2).model.seen == whole[done:]
    by_steps = run(batch_size, checkpoint, save_strategy="no", max_steps=12)
    assert by_steps.state.global_step == 12
    assert all(a == b for a, b in zip(by_steps.model.seen, whole[done:], strict=False))


def test_a_new_mix_goes_on_from_a_checkpoint_and_a_foreign_one_is_refused(shards, tmp_path):
    (first := trainer(tmp_path / "run", load(shards, Features()), arguments={"max_steps": 2})).train()
    more = write_shards(tmp_path / "more", [9], lambda numbers: numbered(100 + n for n in numbers))
    mixture = load(Mixture([Part(shards), Part(more)]), Features(), epoch_size=45)
    second = trainer(tmp_path / "run", mixture, arguments={"max_steps": 6, "save_strategy": "no"})
    with pytest.raises(ValueError, match="another stream"):
        second.train(True)
    second.train(True, new_mix=True)
    old = [n for n in first.model.seen + second.model.seen if n < 100]
    assert 16 < len(old) == len(set(old)) < 44
    (tmp_path / "run/checkpoint-2/daliload.json").unlink()
    with pytest.raises(ValueError, match="lacks the loader's position"):
        second.train(True)


class Flattened(Features):
    """As a packed vision-language batch: a plain bool, and tensors whose first axis is not the batch."""

    row_wise = False

    def finish(self, batch):
        return batch | {"position_ids": batch["number"].expand(4, -1), "use_cache": False}


def test_a_batch_may_hold_what_has_no_rows(shards, tmp_path):
    class Checking(Net):
        def forward(self, number, labels, position_ids, use_cache):
            assert use_cache is False and torch.equal(position_ids, number.expand(4, -1))
            return super().forward(number, labels)

    own = trainer(tmp_path, load(shards, Flattened()), Checking(), arguments={"max_steps": 1})
    own.train()
    output, rows = own.predict(load(shards, Flattened(), shuffle=False, exclude=["0007"])), read(shards, Features())
    assert output.predictions[0].tolist() == EVALUATED
    loss = Net.forward(own.model, rows["number"][EVALUATED], rows["labels"][EVALUATED])["loss"]
    assert output.metrics["test_loss"] == pytest.approx(loss.item())


def test_metrics_by_batch_get_their_last_call_and_a_dropping_loader_is_refused(shards, tmp_path):
    seen = []

    def measure(prediction, compute_result):
        seen.extend(prediction.predictions[0].tolist())
        return {"count": len(seen)} if compute_result else None

    sets = {"a": load(shards, Features(), shuffle=False)}
    own = trainer(tmp_path, eval_dataset=sets, compute_metrics=measure, arguments={"batch_eval_metrics": True})
    assert [own.evaluate()["eval_a_count"] for _ in range(2)] == [45, 90]
    with pytest.raises(ValueError, match="evaluation=True"):
        own.evaluate(load(shards, Features()))


def test_bert_learns_from_the_transformers_format(tokenizer, tmp_path):
    (tmp_path / "train.csv").write_text("sentence,label\n" + "a red circle,1\na blue square,0\n" * 4)
    recipe = daliload.preset("bert_classification", tokenizer=tokenizer, max_length=8, transformers_format=True)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    torch.manual_seed(0)
    model = transformers.BertForSequenceClassification(transformers.BertConfig(**sizes))
    arguments = {"num_train_epochs": 30, "save_strategy": "no", "learning_rate": 0.02}
    (own := trainer(tmp_path, load(tmp_path / "train.csv", recipe), model, arguments=arguments)).train()
    assert own.evaluate(load(tmp_path / "train.csv", recipe, shuffle=False))["eval_loss"] < 0.2
