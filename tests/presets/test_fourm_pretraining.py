import io
import re

import numpy as np
import pytest
import torch
import yaml
from PIL import Image
from tokenizers import Tokenizer, models

import daliload
from daliload import DataError, Mixture, Part
from daliload.presets.fourm.alphas import read_alphas
from tests.builders import assert_same, encoded, fixture, levels, load, npy, photo, read, write_samples
from tests.presets.fourm_builders import geometry, whole

TOKENS = "tok_rgb@224"
CROPS = np.array([[0, 20, 120, 120, 0], [10, 5, 90, 140, 1], [-30, 100, 200, 100, 1]])
IDS = np.arange(3 * 196).reshape(3, 196)
PLAIN_RGB = {"rgb@224": {"mean": 0, "std": 1}, "rgb@448": {"mean": 0, "std": 1}}


def test_patch_mask_statistics_are_the_originals(demo):
    """Those of captions and boxes depend on the recorded set's texts; tests/masking checks their kernel."""
    reference = fixture("fourm_stats.json")
    alphas = reference["alphas"] | {
        "rgb@224": None,
        "tok_canny_edge@224": reference["alphas"]["rgb@224"],
    }  # no decoding
    recipe = demo("fourm21").recipe(alphas={k: v for k, v in alphas.items() if v}, input_tokens=128, target_tokens=128)
    found = read(demo("fourm21").source(), recipe, epoch_size=24_000, batch_size=1000)
    for name in (name for name in reference["alphas"] if "@" in name):
        seen, wanted, attention = (
            found[f"{name.replace('rgb@224', 'tok_canny_edge@224') if name == 'rgb@224' else name}/{key}"].numpy()
            for key in ("input_mask", "target_mask", "decoder_attention_mask")
        )
        inputs, targets = (~seen).sum(1), (~wanted).sum(1)
        quantities = {
            "inputs": inputs,
            "inputs_squared": inputs**2,
            "targets": targets,
            "targets_squared": targets**2,
            "no_input": inputs == 0,
            "no_target": targets == 0,
            "first_target": (~wanted).argmax(1),
            "attention_sum": attention.sum(1),
            "attention_first": attention.argmax(1),
        }
        for quantity, values in quantities.items():
            expected = reference["stats"][f"{name}/{quantity}"]
            assert (
                abs(values.mean() - expected["mean"])
                <= 5 * np.hypot(values.std() / len(values) ** 0.5, expected["sem"]) + 1e-3
            )


def test_the_presets_alphas_are_the_recorded_ones(tokenizer):
    ours, theirs = (
        daliload.preset("fourm7", tokenizer=tokenizer, **given)._alphas
        for given in ({}, {"alphas": fixture("fourm_stats.json")["alphas"]})
    )
    order = [theirs.names.index(name) for name in ours.names]
    assert all(np.array_equal(a, b[:, order]) for a, b in zip(ours[1:4], theirs[1:4], strict=True))


def test_fourm21_gives_every_modality_in_its_shape_and_within_the_totals(demo):
    found = read(demo("fourm21").source(), demo("fourm21").recipe(input_tokens=[16, 64]), repeats=4)
    expected = {"rgb@224": ((3, 224, 224), torch.float32, 196), "t5_caption": ((77, 32), torch.float32, 77)}
    expected |= {
        name: ((2 * most + 2,), torch.int32, 2 * most + 2)
        for name, most in {
            "caption": 256,
            "det": 256,
            "metadata": 40,
            "human_poses": 275,
            "color_palette": 23,
            "sam_instance": 290,
        }.items()
    }
    for name in read_alphas("fourm21")[0]:
        count = 16 if "global" in name else 256 if re.search("dino|bind", name) else 196
        shape, dtype, length = expected.get(name, ((count,), torch.int64, count))
        assert (found[f"{name}/tensor"].shape[1:], found[f"{name}/tensor"].dtype) == (shape, dtype)
        for key, dtype in (
            ("input_mask", torch.bool),
            ("target_mask", torch.bool),
            ("decoder_attention_mask", torch.int32),
        ):
            assert (found[f"{name}/{key}"].shape[1:], found[f"{name}/{key}"].dtype) == ((length,), dtype)
    inputs, targets = (
        sum((~mask).sum(1) for key, mask in found.items() if key.endswith(side))
        for side in ("input_mask", "target_mask")
    )
    assert len(found) == 19 * 4 + 2
    assert 50 < inputs.max() <= 64
    assert inputs.min() < 20
    assert 200 < targets.max() <= 256


def test_pixels_tokens_and_boxes_come_from_one_crop(tmp_path, tokenizer):
    content, box = encoded(photo(0, 160, 120)), [0.7, 0.2, 0.9, 0.6]
    sample = {
        "jpg": content,
        "crop_settings.npy": CROPS,
        f"{TOKENS}.npy": IDS,
        "tok_rgb@448.npy": IDS.repeat(4, 1),
        "det.json": {"instances": [{"boxes": box, "class_name": "red", "score": 1}]},
    }
    recipe = whole(tokenizer, "rgb@224", "rgb@448", TOKENS, "tok_rgb@448", "det", modality_info=PLAIN_RGB)
    found = read(write_samples(tmp_path / "a.tar", [sample]), recipe, repeats=12)
    choices = (found[f"{TOKENS}/tensor"][:, 0] // 196).tolist()
    assert set(choices) == {0, 1, 2}
    assert found["rgb@448/input_mask"].shape == found["tok_rgb@448/tensor"].shape == (12, 784)
    for row, (top, left, height, width, flip) in enumerate(CROPS[choices]):
        crop = Image.open(io.BytesIO(content)).crop((left, top, left + width, top + height))
        for side in (224, 448):
            assert (
                abs(
                    levels(found[f"rgb@{side}/tensor"][row])[:, :: -1 if flip else 1]
                    - crop.resize((side, side), Image.BICUBIC)
                ).mean()
                < 0.35
            )
        x0, y0, x1, y1 = (
            (np.array(box) * (160, 120, 160, 120) - (left, top, left, top)) / (width, height, width, height)
        ).clip(0, 1)
        expected = [
            f"v{k}={round(999 * x)}" for k, x in enumerate((1 - x1, y0, 1 - x0, y1) if flip else (x0, y0, x1, y1))
        ]
        assert recipe.text_tokenizer.decode(found["det/tensor"][row, :4].tolist()).split() == expected
    assert not read(tmp_path / "a.tar", whole(tokenizer, TOKENS, augment=False), repeats=12)[f"{TOKENS}/tensor"][
        :, 0
    ].any()


def test_tokens_of_any_integer_dtype_order_and_version_load(tmp_path, tokenizer):
    stored = [npy(IDS.astype(dtype)) for dtype in ("<i2", ">i2", "<u2", ">u8")]
    stored += [
        npy(np.asfortranarray(IDS)),
        npy(IDS.reshape(3, 14, 14), version=(3, 0)),
        npy(np.asfortranarray(IDS.reshape(3, 14, 14))),
    ]
    path = write_samples(
        tmp_path / "a.tar", [{"crop_settings.npy": CROPS, f"{TOKENS}.npy": content} for content in stored]
    )
    for size in (1, 7):
        assert (
            read(path, whole(tokenizer, TOKENS, augment=False), on_error="raise", batch_size=size)[
                f"{TOKENS}/tensor"
            ].numpy()
            == IDS[0]
        ).all()


@pytest.mark.parametrize(
    ("member", "value", "message"),
    [
        (f"{TOKENS}.npy", IDS[:2], "made with other crop settings"),
        (f"{TOKENS}.npy", IDS[:, :100], "100 tokens a crop"),
        (f"{TOKENS}.npy", IDS + 16000, "outside its vocabulary of 16384"),
        (f"{TOKENS}.npy", -IDS, "outside its vocabulary"),
        (f"{TOKENS}.npy", IDS / 2, "tokens are integers"),
        (f"{TOKENS}.npy", npy(IDS)[:200], "cut off"),
        (f"{TOKENS}.npy", b"\x93NUMPY\x01\x00\x05\x00{{{{{ ", "header is damaged"),
        ("crop_settings.npy", CROPS[:, :4], r"\[crops, 5\]"),
        ("crop_settings.npy", CROPS * 0, "crop is empty"),
        ("det.json", "{", "not valid JSON"),
        ("det.json", {"instances": [{"boxes": [1, 2]}]}, "wrong form"),
        ("caption.json", {"alt": 1}, "not a string"),
        ("metadata.json", {"brightness": "high"}, "not a number"),
        ("human_poses.json", {"bbox_xyxy": [[1, 2, 3, 4]]}, "for each person"),
        ("color_palette.json", [], "no palette"),
    ],
    ids=range(15),
)
def test_bad_members_are_named_with_their_cause(tmp_path, tokenizer, member, value, message):
    sound = geometry() | {
        "crop_settings.npy": CROPS,
        f"{TOKENS}.npy": IDS,
        "det.json": {"instances": []},
        "caption.json": ["a"],
        "metadata.json": {},
        "human_poses.json": {},
        "color_palette.json": [{str(n): [] for n in range(8)}],
    }
    recipe = whole(tokenizer, TOKENS, "det", "caption", "metadata", "human_poses", "color_palette")
    path = write_samples(tmp_path / "a.tar", [sound, sound | {member: value}])
    for size in (1, 2):
        with pytest.raises(DataError, match=f"sample '0001', field '{member.rpartition('.')[0]}': .*{message}"):
            read(path, recipe, on_error="raise", batch_size=size)


def test_embeddings_keep_their_valid_rows_and_have_a_zero_row_for_each_hidden_run(tmp_path, tokenizer):
    rows = np.arange(1, 13, dtype=np.float16)[None, :, None].repeat(4, 2)
    np.savez_compressed(content := io.BytesIO(), emb=rows, mask_valid=np.arange(12)[None] < 9)
    recipe = whole(
        tokenizer,
        alphas={"t5_caption": {"input_alphas": 1, "target_alphas": 0}},
        modality_info={"t5_caption": {"dim": 4}},
    )
    found = read(write_samples(tmp_path / "a.tar", [{"t5_caption.npz": content.getvalue()}]), recipe, repeats=50)
    assert found["t5_caption/target_mask"].all()
    for tensor, unseen in zip(found["t5_caption/tensor"], found["t5_caption/input_mask"], strict=True):
        seen = tensor[~unseen, 0].int().tolist()
        assert re.sub("0+", "0", "".join(str(n * (n in seen)) for n in range(1, 10))) == "".join(map(str, seen))
        assert not tensor[unseen].any()


def test_a_new_modality_of_a_known_kind_needs_no_code(tmp_path, tokenizer):
    info = {
        "codes": {"kind": "token_sequence", "max_tokens": 8, "vocab_size": 10, "vocab_offset": 5000, "path": "stored"}
    }
    found = read(
        write_samples(tmp_path / "a.tar", [geometry() | {"stored.npy": np.array([[3, 1, 4]])}]),
        whole(tokenizer, "codes", modality_info=info),
    )
    assert found["codes/tensor"][~found["codes/input_mask"]].tolist() == [5003, 5001, 5004]


def test_keep_schemes_weights_and_no_target_range(tmp_path, tokenizer):
    alphas = {
        "caption": {"input_alphas": 1, "target_alphas": 1, "keep": ["all", "binary", "random"]},
        TOKENS: {"input_alphas": 1e-3, "target_alphas": 1},
    }
    (file := tmp_path / "alphas.yaml").write_text(
        yaml.safe_dump({"alphas_mixture": alphas, "sampling_weights": [1, 0, 0]})
    )
    path = write_samples(
        tmp_path / "a.tar",
        [{"txt": "a red circle on a white ground", "crop_settings.npy": CROPS, f"{TOKENS}.npy": IDS}],
    )
    for weights, expected in ((None, {8}), ([0, 1, 0], {1, 8}), ([0, 0, 2], set(range(1, 9)))):
        recipe = daliload.preset(
            "fourm7",
            tokenizer=tokenizer,
            alphas=file,
            sampling_weights=weights,
            target_tokens=None,
            modality_info={"caption": {"min_tokens": 20}},
        )
        found = read(path, recipe, repeats=300, batch_size=300)
        assert set((~found["caption/input_mask"]).sum(1).tolist()) == expected
        assert torch.equal(found[f"{TOKENS}/input_mask"], ~found[f"{TOKENS}/target_mask"])


def test_unseen_images_can_be_left_undecoded(demo):
    plain, skipping = (
        read(demo("fourm7").source(), demo("fourm7").recipe(input_tokens=4, skip_unseen_images=skip))
        for skip in (False, True)
    )
    unseen = plain["rgb@224/input_mask"].all(1)
    assert 0 < unseen.sum() < 32
    plain["rgb@224/tensor"][unseen] = 0
    assert_same(skipping, plain)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_mixture_fills_what_a_part_lacks(demo, tmp_path, workers):
    texts = write_samples(tmp_path / "a.tar", [{"txt": "a red circle"}] * 3)
    recipe = demo("fourm7").recipe()
    mixture = Mixture([Part(texts, 1, whole(recipe.tokenizer, "caption")), Part(demo("fourm7").source(), 1, repeats=2)])
    found = read(mixture, recipe, epoch_size=40, batch_size=8, num_workers=workers)
    assert_same(read(mixture, recipe, epoch_size=40, batch_size=1), found)
    text_only, alone = torch.tensor([len(key) == 4 for key in found["__key__"]]), read(demo("fourm7").source(), recipe)
    assert 8 < text_only.sum() < 32
    assert (~found["caption/input_mask"][text_only]).sum(1).unique().tolist() == [4]
    for key in (key for key in alone if not key.startswith(("caption", "__"))):
        assert (found[key].dtype, found[key].shape[1:]) == (alone[key].dtype, alone[key].shape[1:])
        assert (found[key][text_only] == key.endswith(("input_mask", "target_mask"))).all()
    assert found["rgb@224/tensor"][~text_only].flatten(1).any(1).all()


def test_a_tokenizer_that_lacks_needed_tokens_is_refused():
    tokens = ["[PAD]", "[EOS]", "[UNK]", *(f"[S_{n}]" for n in range(200))]
    for count, message in ((1, r"\[EOS\]"), (20, "sentinels"), (203, "v0=0.*det")):
        with pytest.raises(ValueError, match=f"The tokenizer lacks .*{message}"):
            daliload.preset(
                "fourm7", tokenizer=Tokenizer(models.WordLevel({t: n for n, t in enumerate(tokens[:count])}, "[UNK]"))
            )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (
            {"alphas": {"tok_dept@224": {"input_alphas": 1, "target_alphas": 1}}},
            "not known. Did you mean 'tok_depth@224'",
        ),
        ({"alphas": {"det": {"input_alphas": [1, 2], "target_alphas": [1, 2, 3]}}}, "has 2 entries"),
        ({"alphas": {"det": {"input_alphas": -1, "target_alphas": 1}}}, "0 or more"),
        ({"alphas": "missing.yaml"}, "neither a file"),
        ({"sampling_weights": [1]}, "must be 2 numbers"),
        ({"input_tokens": [9, 3]}, "upper end"),
        ({"augmenter": "random"}, "tokenized from stored crops"),
        ({"modality_info": {"det": {"treshold": 0.5}}}, "Did you mean 'threshold'"),
    ],
)
def test_a_wrong_setting_is_named(tokenizer, overrides, message):
    with pytest.raises(ValueError, match=message):
        daliload.preset("fourm7", tokenizer=tokenizer, **overrides)


def test_tokens_without_crop_settings_are_refused(tmp_path, tokenizer):
    with pytest.raises(DataError, match="field 'crop_settings'"):
        load(write_samples(tmp_path / "a.tar", [{f"{TOKENS}.npy": IDS}] * 4), whole(tokenizer, TOKENS))
