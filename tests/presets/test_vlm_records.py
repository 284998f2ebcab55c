"""Each layout of a record gives the ids of `apply_chat_template`, or is bad."""

import copy
import json
from pathlib import Path

import datasets
import pytest
import torch
import trl
from trl.trainer.dpo_trainer import DataCollatorForVisionPreference

import daliload
from tests.builders import encoded, load, photo, put, write_samples
from tests.presets.vlm_builders import RECORDS, batches, exchange, inputs, model, processor, tokens, vlm

TOOLS = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}]
CALL = {"type": "function", "function": {"name": "look", "arguments": {"at": "fox"}}}


def turn(role, *pieces, **more):
    content = [{"type": "image"} if own is None else {"type": "text", "text": own} for own in pieces]
    return {"role": role, "content": content, **more}


def templated(name):
    """A processor with one of the real templates that TRL ships."""
    own = copy.copy(processor("qwen3"))
    own.chat_template = Path(trl.__file__).with_name("chat_templates").joinpath(f"{name}.jinja").read_text()
    return own


def expected(own, messages, **options):
    images = [photo(0)] * sum(piece == {"type": "image"} for turn in messages for piece in turn["content"])
    text = own.apply_chat_template(messages, tokenize=False, **options)
    return own(text=[text], images=[images] if images else None)["input_ids"][0]


def learnt(record, own):
    (labels,) = tokens([record], vlm(processor=own), "labels", on_error="raise").values()
    return own.tokenizer.decode([label for label in labels if label != -100])


ASKED, SHOWN, ANSWER = turn("user", "What?"), turn("user", None, "What?"), turn("assistant", "A fox.")
LAYOUTS = {
    "question": ({"question": "What?", "answer": "A fox.", "image": "0.png"}, [SHOWN, ANSWER]),
    "system column": ({"system": "Be kind.", "messages": [ASKED, ANSWER]}, [turn("system", "Be kind."), ASKED, ANSWER]),
    "completion": ({"prompt": "What?", "completion": "A fox.", "image": "0.png"}, [SHOWN, ANSWER]),
    "completion as turns": ({"prompt": [ASKED], "completion": [ANSWER]}, [ASKED, ANSWER]),
    "instruction": ({"instruction": "Say", "input": "what", "output": "A fox."}, [turn("user", "Say\nwhat"), ANSWER]),
    "value": (
        {"messages": [ASKED, {"role": "assistant", "content": [{"type": "text", "value": "A fox."}]}]},
        [ASKED, ANSWER],
    ),
    "path in a piece": (
        {"messages": [{"role": "user", "content": [{"type": "image", "image": "0.png"}, *ASKED["content"]]}, ANSWER]},
        [SHOWN, ANSWER],
    ),
    "img tags": (
        {"conversations": [{"from": "user", "value": "<img>0.png</img>\nWhat?"}, {"from": "gpt", "value": "A fox."}]},
        [SHOWN, ANSWER],
    ),
    "mark in a pair": (
        {"images": ["0.png"], "texts": [{"user": "What?<image>", "assistant": "A fox."}]},
        [turn("user", "What?", None), ANSWER],
    ),
}


@pytest.mark.parametrize("template", ["qwen3_vl", "qwen2_5_vl"])
def test_each_layout_gives_the_templates_ids(tmp_path, template):
    lines = "\n".join(json.dumps({"id": name, **record}) for name, (record, _) in LAYOUTS.items())
    put(tmp_path, {"0.png": encoded(photo(0), "PNG"), "all.jsonl": lines})
    found = tokens(tmp_path / "all.jsonl", vlm(processor=templated(template)), on_error="raise")
    assert found == {name: expected(templated(template), messages) for name, (_, messages) in LAYOUTS.items()}


def test_tools_and_their_calls_go_through_the_template():
    own = templated("qwen3_vl")
    messages = [ASKED, {"role": "assistant", "content": "", "tool_calls": [CALL]}, turn("tool", "red"), ANSWER]
    record = {"id": "a", "messages": messages, "tools": json.dumps(TOOLS)}
    assert tokens([record], vlm(processor=own))["a"] == expected(own, messages, tools=TOOLS)
    call = json.dumps(CALL["function"])
    assert learnt(record, own) == f"<tool_call>\n{call}\n</tool_call><|im_end|>A fox.<|im_end|>"


def test_reasoning_goes_through_the_template():
    own, messages = templated("qwen3_5_think"), [ASKED, ANSWER | {"reasoning_content": "It is red."}]
    recipe, record = vlm(processor=own, packing=False), {"id": "a", "messages": messages}
    assert tokens([record], recipe)["a"] == expected(own, messages)
    kept = [label for label in tokens([record], recipe, "labels")["a"] if label != -100]
    assert own.tokenizer.decode(kept) == "It is red.\n</think>\n\nA fox.<|im_end|>"


@pytest.mark.parametrize("flag", [{"weight": 0}, {"loss": False}, {"train": False}])
def test_an_answer_that_is_marked_off_carries_no_loss(flag):
    messages = [ASKED, turn("assistant", "Wrong.", **flag), ASKED, ANSWER]
    assert learnt({"messages": messages}, processor("qwen2")) == "A fox.</s>"


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"messages": [ASKED, ANSWER | {"mood": "sad"}]}, "the key 'mood'"),
        ({"messages": [ASKED, ANSWER | {"weight": 0.5}]}, "only one of 0 and 1"),
        ({"instruction": "Be brief.", "question": "What?", "answer": "A fox."}, "questions in both"),
        ({"question": "What?", "choices": ["A fox.", "no"], "answer": 0}, "'choices' beside it"),
        ({"prompt": "What?", "completion": "Assistant: A fox.<end_of_utterance>"}, "template already"),
        ({"messages": [ASKED, ANSWER], "audio": "a.wav"}, "column 'audio'"),
        ({"messages": [ASKED, ANSWER], "figure": "a.png"}, "column 'figure'"),
        ({"messages": [ASKED, ANSWER], "tools": TOOLS}, "template does not show"),
        ({"messages": [ASKED, ANSWER | {"reasoning_content": "Hm."}]}, "template does not show"),
        ({"prompt": "What?", "chosen": "a", "rejected": "b"}, "vlm_preference"),
    ],
)
def test_what_cannot_be_honoured_is_bad_in_every_source(tmp_path, record, cause):
    sources = [[record], put(tmp_path, {"a.jsonl": json.dumps(record)}) / "a.jsonl"]
    for source in [*sources, write_samples(tmp_path / "a.tar", [{"json": record}])]:
        with pytest.raises(daliload.DataError, match=cause):
            tokens(source, vlm(), on_error="raise")


def test_an_answer_gets_an_end_token_where_the_template_has_none():
    own = copy.copy(processor("llava"))
    own.chat_template = own.chat_template.replace("'</s>' if", "'' if")
    assert learnt(exchange("What?", "A fox."), own).strip() == "A fox.</s>"


def test_a_setting_made_after_loading_holds_or_is_refused():
    own, record = copy.deepcopy(processor("qwen2")), exchange("What?", "A fox.", [photo(0, 90, 90)])
    own.image_processor.size["longest_edge"] = 48 * 48
    assert batches([record], vlm(processor=own))[0]["image_grid_thw"].tolist() == [[1, 6, 6]]
    preprocess = own.image_processor.preprocess
    own.image_processor.preprocess = lambda *images, **options: preprocess(*images, **options | {"do_normalize": False})
    with pytest.raises(ValueError, match="other pixels"):
        vlm(processor=own)


def dpo_loss(network, batch, counted):
    logits = network(**{key: value for key, value in batch.items() if key != "labels"}).logits[:, :-1]
    likelihood = (logits.log_softmax(2).gather(2, batch["input_ids"][:, 1:, None])[..., 0] * counted[:, 1:]).sum(1)
    return -torch.nn.functional.logsigmoid(0.1 * likelihood.view(2, -1).diff(dim=0).neg()).mean().item()


@pytest.mark.parametrize("family", ["smolvlm", "qwen2.5"])
def test_a_dpo_loss_is_that_on_trls_batches(family):
    answers = [("A fox.", "Two of them"), ("A red fox, asleep.", "no")]
    pairs = [
        {
            "images": [photo(n, 32, 32)],
            "prompt": [SHOWN],
            "chosen": [turn("assistant", a)],
            "rejected": [turn("assistant", b)],
        }
        for n, (a, b) in enumerate(answers)
    ]
    ours = inputs(batches(pairs, daliload.preset("vlm_preference", processor=processor(family)), rows=False)[0])
    theirs = dict(DataCollatorForVisionPreference(processor(family))(copy.deepcopy(pairs)))
    counted = theirs.pop("completion_mask")
    assert ours["input_ids"].tolist() == (theirs["input_ids"] * theirs["attention_mask"]).tolist()
    assert (ours["labels"] != -100).tolist() == counted.bool().tolist()
    assert (ours["pixel_values"] - theirs["pixel_values"]).abs().mean() < 0.03
    found = dpo_loss(model(family), ours, ours["labels"] != -100)
    assert found == pytest.approx(dpo_loss(model(family), theirs | {"pixel_values": ours["pixel_values"]}, counted))


@pytest.mark.parametrize("family", ["smolvlm", "qwen2.5", "llava"])
def test_prompts_are_the_processors_padded_on_the_left(family):
    own, records = processor(family), RECORDS[1:4]
    (batch,) = batches(records, daliload.preset("vlm_prompts", processor=own), rows=False)
    texts = [own.apply_chat_template(one["messages"][:-1], add_generation_prompt=True) for one in records]
    wanted = own(text=texts, images=[one["images"] for one in records], padding=True, padding_side="left")
    assert (batch["input_ids"].tolist(), batch["attention_mask"].tolist()) == (
        wanted["input_ids"],
        wanted["attention_mask"],
    )
    assert batch.pop("answer") == [one["messages"][-1]["content"][0]["text"] for one in records]
    assert model(family).generate(**inputs(batch), max_new_tokens=2).shape[0] == 3


@pytest.mark.parametrize("name", ["vlm", "vlm_preference"])
@pytest.mark.parametrize("mark", [{"label": False}, {"label": "false"}, {"label": 0}, {"label": -1}, {"kto_tag": -1}])
def test_an_answer_that_is_marked_as_undesirable_ends_the_run(name, mark):
    good = {"messages": [ASKED, ANSWER], "rejected_response": "no"}
    with pytest.raises(daliload.DataError, match=f"its {next(iter(mark))!r} marks its answer as one not to learn"):
        batches([good] * 200 + [good | mark], daliload.preset(name, processor=processor("llava")))


def test_dropped_turns_count_as_lost():
    records = [{"messages": [ASKED, ANSWER] * 20}] * 2 + [{"messages": [ASKED, ANSWER]}] * 6
    with pytest.raises(daliload.DataError, match="2 samples lose their ends"):
        tokens(records, vlm(max_length=64))
    assert load(records, vlm(max_length=64), batch_size=1, max_error_rate=0.5).stats()["lost"] == {"shortened": 2}


EARLIER, OTHER = [turn("user", "Before"), turn("assistant", "Yes")], turn("assistant", "no")


@pytest.mark.parametrize(
    "record",
    [
        {"prompt": "What?", "messages": [*EARLIER, ASKED], "chosen": "A fox.", "rejected": "no"},
        {"prompt": "What?", "chosen": [*EARLIER, ASKED, ANSWER], "rejected": [*EARLIER, ASKED, OTHER]},
        {"question": "What?", "history": [["Before", "Yes"]], "chosen": "A fox.", "rejected": "no"},
        {"messages": [*EARLIER, ASKED, ANSWER], "rejected_response": "no"},
        {"messages": [*EARLIER, ASKED], "answer": "A fox.", "rejected_response": ["no"]},
        {"messages": [*EARLIER, ASKED, OTHER], "prompt": "What?", "chosen": "A fox.", "rejected": "no"},
        {"messages": [*EARLIER, ASKED, ANSWER], "rejected_messages": [*EARLIER, ASKED, OTHER]},
    ],
)
def test_each_layout_of_a_pair_keeps_its_earlier_turns(record):
    own = processor("qwen2.5")
    (batch,) = batches([record], daliload.preset("vlm_preference", processor=own), rows=False, on_error="raise")
    for ids, is_real, answer in zip(batch["input_ids"], batch["attention_mask"].bool(), (ANSWER, OTHER), strict=True):
        assert ids[is_real].tolist() == expected(own, [*EARLIER, ASKED, answer])


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (
            {"prompt": "USER: What? ", "chosen": "ASSISTANT: a </s>", "rejected": "ASSISTANT: b </s>"},
            "template already",
        ),
        ({"prompt": [*EARLIER, ASKED], "chosen": [ASKED, ANSWER], "rejected": [ASKED, OTHER]}, "has turns that"),
        ({"messages": EARLIER, "chosen": "A fox.", "rejected": "no"}, "neither `chosen` nor"),
        ({"messages": [ASKED, ANSWER], "rejected_messages": [*EARLIER, OTHER]}, "more than the last answer"),
    ],
)
def test_a_pair_that_would_lose_or_gain_a_turn_is_bad(record, cause):
    with pytest.raises(daliload.DataError, match=cause):
        batches([record], daliload.preset("vlm_preference", processor=processor("llava")), on_error="raise")


def test_prompts_give_their_column_of_answers():
    recipe = daliload.preset("vlm_prompts", processor=processor("llava"))
    assert batches([{"prompt": [ASKED], "answer": "A fox."}], recipe, rows=False)[0]["answer"] == ["A fox."]


def test_trls_dpo_trainer_learns_from_our_batches(tmp_path):
    pairs = [
        {"images": [photo(n, 32, 32)], "prompt": [SHOWN], "chosen": [ANSWER], "rejected": [OTHER]} for n in range(4)
    ]
    recipe = daliload.preset("vlm_preference", processor=processor("smolvlm"), labels=False)

    class Trainer(trl.DPOTrainer):
        def get_train_dataloader(self):
            return load(pairs, recipe, batch_size=2, with_info=False)

    options = {"max_steps": 4, "logging_steps": 1, "learning_rate": 0.01, "report_to": [], "save_strategy": "no"}
    config = trl.DPOConfig(tmp_path, use_cpu=True, bf16=False, gradient_checkpointing=False, **options)
    unused = datasets.Dataset.from_list(pairs)
    trainer = Trainer(
        model("smolvlm"), model("smolvlm"), config, train_dataset=unused, processing_class=processor("smolvlm")
    )
    trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    assert losses[0] == pytest.approx(0.693, abs=0.01) and losses[-1] < 0.5
