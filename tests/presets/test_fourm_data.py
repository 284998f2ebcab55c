"""4M's data YAML."""

import re

import datasets
import numpy as np
import pytest
import torch
import yaml

import daliload
from daliload.presets.fourm.loaders import read_data_config
from tests.builders import assert_same, joined, keys, put

DOMAINS = "caption-det-rgb@224-tok_rgb@224"


@pytest.fixture
def config(demo, tmp_path):
    """Laid out as 4M's checkout is, with a multimodal set and a text set."""
    for split in ("train", "validation"):
        datasets.Dataset.from_dict({"text": ["a red circle"] * 5, "url": ["x"] * 5}).to_parquet(
            tmp_path / f"c4/{split}-00000-of-00001.parquet"
        )
    alphas = {
        name: {"input_alphas": [1.0, 1e-2], "target_alphas": [0.5, 0.5]} for name in [*DOMAINS.split("-"), "unused"]
    }
    (tmp_path / "cfgs/data").mkdir(parents=True)
    (tmp_path / "cfgs/alphas.yaml").write_text(yaml.safe_dump({"sampling_weights": [1, 3], "alphas_mixture": alphas}))
    shards = f"{demo('fourm7').path}/[rgb,caption,det,crop_settings,tok_rgb@224]/shard-{{00000..00003}}.tar"
    images = {
        "type": "multimodal",
        "in_domains": DOMAINS,
        "out_domains": "caption-det-tok_rgb@224",
        "input_alphas": None,
        "alphas_config": "cfgs/alphas",
        "min_input_tokens": 8,
        "num_input_tokens": 20,
        "num_target_tokens": None,
        "data_path": shards,
        "use_wds": True,
        "wds_n_repeats": 2,
        "wds_shuffle_buffer_tar": 1000,
        "main_augment_domain": "rgb@224",
        "tok_train_aug": True,
    }
    texts = {
        "type": "huggingface",
        "in_domains": "caption",
        "out_domains": "caption",
        "input_alphas": "1.0",
        "target_alphas": "1.0",
        "data_path": str(tmp_path / "c4"),
    }
    return {
        "train": {"datasets": {"cc12m": images, "c4": texts}, "weights": [0.75, 0.25]},
        "val": {"datasets": {"cc12m": {"data_path": shards}, "c4": {"data_path": str(tmp_path / "c4")}}},
    }


def saved(config, tmp_path):
    (path := tmp_path / "cfgs/data/mix.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    return path


def test_it_gives_a_training_mixture_and_validation_loaders(config, demo, tmp_path):
    recipe = demo("fourm7").recipe(target_tokens=10)
    train, validation = daliload.fourm_loaders(
        saved(config, tmp_path), recipe, batch_size=16, epoch_size=70, num_workers=0, with_info=True
    )
    found = joined(train)
    assert len(train) == 4
    assert {key.partition("/")[0] for key in found} == {*DOMAINS.split("-"), "__key__", "__filler__"}
    is_text = torch.tensor([key.startswith("train-") for key in found["__key__"]])
    inputs, targets = (
        sum((~mask).sum(1) for key, mask in found.items() if key.endswith(side))
        for side in ("input_mask", "target_mask")
    )
    assert 5 < is_text.sum() < 30
    assert (inputs[~is_text].max(), targets.max()) == (20, 10)
    first, second = joined(validation["cc12m"]), joined(validation["cc12m"])
    assert len(first["__key__"]) == 32
    assert torch.equal(first["rgb@224/tensor"], second["rgb@224/tensor"])
    assert joined(validation["c4"])["__key__"] == [f"validation-00000-of-00001.parquet/{n}" for n in range(5)]


def test_listed_alphas_go_with_the_sorted_domains(config, demo, tmp_path):
    config["train"]["datasets"]["cc12m"] |= {
        "in_domains": "rgb@224-caption",
        "out_domains": "det",
        "alphas_config": None,
        "input_alphas": "1e-2-3",
        "target_alphas": 0.5,
    }
    recipe = read_data_config(saved(config, tmp_path), demo("fourm7").recipe(), {}).train.parts[0].recipe
    assert (recipe._alphas.names, recipe._alphas.inputs.tolist(), recipe._alphas.targets.tolist()) == (
        ["caption", "det", "rgb@224"],
        [[0.01, 0, 3]],
        [[0, 0.5, 0]],
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"in_domain": "x"}, "Did you mean 'in_domains'"),
        ({"in_domains": "caption-depht"}, "no alphas for depht"),
        ({"alphas_config": "nowhere.yaml"}, "'nowhere.yaml' is not found"),
        ({"alphas_config": None}, "needs alphas_config"),
        ({"data_path": None}, "no data_path"),
        ({"tok_train_aug": "false"}, "tok_train_aug"),
    ],
)
def test_a_mistake_is_named_with_its_data_set(config, demo, tmp_path, change, message):
    config["train"]["datasets"]["cc12m"] |= change
    with pytest.raises(ValueError, match=f"train.datasets.cc12m: .*{message}"):
        read_data_config(saved(config, tmp_path), demo("fourm7").recipe(), {})


def test_the_commands_take_it(config, demo, tmp_path, cli):
    given = [
        "recipe=fourm7",
        f"recipe.tokenizer={demo('fourm7').settings['tokenizer']}",
        f"data_config={saved(config, tmp_path)}",
        "loader.num_workers=0",
    ]
    status, output = cli("train", *given, "loader.batch_size=8", "loader.epoch_size=16")
    assert status == 0
    assert re.search(r"validation loss [\d.]+ \(c4\)", output)
    assert cli("check", *given)[1].count("0 bad samples") == 4
    assert cli("preview", *given)[0] == 0


@pytest.mark.parametrize(("fixed_eval", "totals"), [(True, (12, 10)), ((30, 6), (30, 6))])
def test_fixed_eval_overrides_the_yamls_totals_and_repeats_its_masks(config, demo, tmp_path, fixed_eval, totals):
    recipe, options = (
        demo("fourm7").recipe(input_tokens=[4, 12], target_tokens=10),
        {"batch_size": 16, "epoch_size": 70},
    )
    options |= {"fixed_eval": fixed_eval, "eval_batch_size": 24, "num_workers": 0}
    train, validation = daliload.fourm_loaders(saved(config, tmp_path), recipe, **options)
    found = joined(validation["cc12m"])
    assert_same(joined(validation["cc12m"]), found)
    for side, total in zip(("input_mask", "target_mask"), totals, strict=True):
        used = sum((~mask).sum(1) for key, mask in found.items() if key.endswith(side))
        assert used.max() == used.mode().values == total
    assert (len(validation["cc12m"]), {row["part"] for row in train.explain(0)}) == (2, {"cc12m", "c4"})
    assert not torch.equal(*(next(iter(train))["caption"]["tensor"] for _ in range(2)))


def test_a_few_shot_subset_is_the_start_of_4ms_permutation(tmp_path):
    listed = [f"{name}/{number}" for name in ("cat", "cat-2", "dog") for number in (1, 10, 2, 3)]
    put(tmp_path, [f"{key}.jpg" for key in listed])
    np.random.seed(0)
    wanted = [listed[number] for number in np.random.permutation(12)[:5]]
    assert sorted(keys(daliload.Source(tmp_path, max_samples=5, subset="4m"))) == sorted(wanted)
