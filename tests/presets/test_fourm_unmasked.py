import numpy as np
import pytest
import torch
from PIL import Image

import daliload
from daliload import Decoder
from tests.builders import as_bytes, levels, photo, read, write_samples
from tests.presets.fourm_builders import geometry

SIDE = 32
RNG = np.random.default_rng(0)
LABELS = RNG.choice([0, 3, 7, 255], (9, 12)).astype(np.uint8).repeat(10, 0).repeat(10, 1)
IMAGES = {
    "rgb": photo(0, 120, 90),
    "normal": photo(1, 120, 90),
    "canny_edge": photo(2, 120, 90).convert("L"),
    "depth": Image.fromarray(
        np.asarray(photo(3, 120, 90))[..., 0].astype(np.uint16) * 200 + RNG.integers(0, 99, (90, 120), np.uint16)
    ),
    "semseg_coco": Image.fromarray(LABELS),
    "mask_valid": Image.fromarray(np.where(LABELS == 3, 254, 255).astype(np.uint8)),
}
IMAGES["semseg_coco"].putpalette(RNG.integers(0, 256, 768).tolist())


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """4M's loose layout."""
    root = tmp_path_factory.mktemp("loose")
    for name, image in IMAGES.items():
        for subfolder in ("b", "a"):
            (root / name / subfolder).mkdir(parents=True)
            (root / name / subfolder / "1.png").write_bytes(as_bytes(image))
    return root


def tokenizer_recipe(*modalities, **overrides):
    return daliload.preset(
        "fourm_tokenizer", **{"modalities": list(modalities), "size": SIDE, "add_sizes": True, **overrides}
    )


def cropped(image, box, flip, resampling):
    top, left, height, width = box.tolist()
    return np.asarray(image.crop((left, top, left + width, top + height)).resize((SIDE, SIDE), resampling))[
        :, :: -1 if flip else 1
    ]


@pytest.mark.parametrize("resize", ["fused", "dali"])
@pytest.mark.parametrize("flip", [0, 1])
@pytest.mark.parametrize("augmenter", ["random", "center", "padding", "scale_jitter", "none"])
def test_dense_modalities_match_pillow_and_numpy(folders, augmenter, flip, resize):
    found = read(
        folders,
        tokenizer_recipe(*IMAGES, "class_idx", augmenter=augmenter, flip=flip),
        repeats=3,
        decoder=Decoder(cpu_resize=resize),
    )
    assert found["class_idx"].tolist() == [0, 0, 0, 1, 1, 1]
    assert found["orig_size"].tolist() == [[90, 120]] * 6
    for row, box in enumerate(found["crop_coords"]):
        for name in ("rgb", "canny_edge", "normal"):
            expected = cropped(IMAGES[name].convert("RGB"), box, flip, Image.BICUBIC).astype(float)
            expected[..., 0] = 255 - expected[..., 0] if flip and name == "normal" else expected[..., 0]
            assert abs(levels(found[name][row] / 2 + 0.5) - expected).mean() < 0.35
        depth = cropped(IMAGES["depth"].convert("F"), box, flip, Image.BICUBIC).clip(0, 65535) / 65535
        middle = np.sort(depth, axis=None)[int(0.1 * depth.size) : int(0.9 * depth.size)]
        # At the border, DALI repeats the last pixel where Pillow cuts its filter short.
        expected = (depth - middle.mean()) / np.sqrt(middle.var(ddof=1) + 1e-6)
        assert abs(found["depth"][row, 0].numpy() - expected).mean() < 0.02 * max(1, abs(expected).mean())
        # Nearest may pick the neighbouring pixel at a rounding tie.
        assert (
            found["semseg_coco"][row].numpy() != cropped(Image.fromarray(LABELS + 1), box, flip, Image.NEAREST)
        ).mean() < 0.07
        assert (
            found["mask_valid"][row, 0].numpy() != (cropped(IMAGES["mask_valid"], box, flip, Image.NEAREST) == 255)
        ).mean() < 0.07
    assert set(found["semseg_coco"].unique().tolist()) <= {0, 1, 4, 8}
    assert [(found[name].dtype, found[name].shape[1:]) for name in ("depth", "semseg_coco", "mask_valid")] == [
        (torch.float32, (1, SIDE, SIDE)),
        (torch.int64, (SIDE, SIDE)),
        (torch.bool, (1, SIDE, SIDE)),
    ]


def test_each_augmenter_draws_its_crops(folders):
    def boxes(**overrides):
        return read(folders, tokenizer_recipe("class_idx", **overrides), repeats=1000, batch_size=2000)[
            "crop_coords"
        ].numpy()

    assert (boxes(augment=False) == (0, 15, 90, 90)).all()
    assert (boxes(augmenter="padding") == (0, 0, 120, 120)).all()
    top, left, height, width = boxes().T
    assert 0.19 < (height * width / 10_800).min() < 0.22
    assert (top + height).max() == 90
    top, left, height, width = boxes(augmenter="scale_jitter").T
    assert (height == width).all()
    assert np.allclose(np.quantile(120 / height, [0, 0.5, 1]), [0.1, 1.05, 2], atol=0.06)
    assert (left <= np.maximum(120 - width, 0)).all()
    assert not top[height >= 90].any()


def test_label_maps_take_a_channel_and_an_id_map_and_masks_pool(tmp_path):
    valid = np.full((SIDE, SIDE), 255, np.uint8)
    valid[5, 9] = 0
    path = write_samples(
        tmp_path / "a.tar",
        [{"semseg_coco.png": Image.new("RGB", (SIDE, SIDE), (1, 2, 3)), "mask_valid.png": Image.fromarray(valid)}],
    )
    info = {"semseg_coco": {"channel": 2, "id_map": {3: 40}}, "mask_valid": {"pool": 4}}
    found = read(path, tokenizer_recipe("semseg_coco", "mask_valid", modality_info=info, augment=False))
    assert found["semseg_coco"].unique().tolist() == [41]
    assert (~found["mask_valid"][0, 0]).nonzero().tolist() == [[y, x] for y in range(4, 8) for x in range(8, 12)]


def test_colour_jitter_and_grey_come_at_their_rates(folders):
    plain, jittered = (
        read(folders, tokenizer_recipe("rgb", size=4, color_jitter=on), repeats=500, batch_size=500)["rgb"]
        for on in (False, True)
    )
    assert abs(((plain - jittered).abs().flatten(1).amax(1) < 1e-4).float().mean() - 0.2 * 0.8) < 0.04
    assert abs((jittered.std(1).flatten(1).amax(1) < 1e-4).float().mean() - 0.2) < 0.04


def test_polygons_fill_their_own_boxes_as_in_the_original(tmp_path):
    polygon = np.array([[40, 20], [100, 20], [100, 70], [70, 80]])[:, None]
    stored = [[{"points": points}] for points in (polygon, polygon - (35, 0), polygon // 40 + 50, polygon + 500)] + [[]]
    path = write_samples(
        tmp_path / "a.tar", [{"png": photo(0, 150, 100), "sam_mask.npy": np.array(one, object)} for one in stored]
    )
    found = read(daliload.Source(path, allow_pickle=True), tokenizer_recipe("sam_mask", size=224, augment=False))
    assert found["sam_mask/valid"][:, 0].tolist() == [True, True, False, False, False]
    assert found["sam_mask/bbox"][:3, 0].tolist() == [[45, 34, 179, 168], [45, 0, 179, 90], [0] * 4]
    assert np.allclose(found["sam_mask/instance"].mean((1, 2, 3)), [0.713, 0.905, 0, 0, 0], atol=0.02)


def test_poses_and_captions_need_no_image(tmp_path):
    pose = np.arange(207.0).reshape(23, 3, 3).tolist()
    members = [{"bbox_xyxy": [[0, 0, 1, 1]], "pred_smpl_params": {"body_pose": [pose]}}, {"bbox_xyxy": []}]
    path = write_samples(tmp_path / "a.tar", [{"human_poses.json": member, "txt": "héllo\n"} for member in members])
    found = read(path, tokenizer_recipe("human_poses", "caption", add_sizes=False))
    assert found["human_poses"].tolist() == [list(range(207)), [0] * 207]
    assert found["caption"] == ["héllo"] * 2


def test_transfer_lays_inputs_and_targets_out_as_the_original_does(tmp_path, tokenizer):
    info = {name: {"kind": "caption", "max_tokens": 4} for name in ("question", "answer")}
    recipe = daliload.preset(
        "fourm_transfer",
        tokenizer=tokenizer,
        inputs="question-rgb@224",
        targets=["answer", "tok_dinov2_global"],
        mask_valid=True,
        modality_info=info,
    )
    sample = {
        "question.txt": "a circle",
        "answer.txt": "a square",
        "tok_dinov2_global.npy": np.arange(16)[None],
        "mask_valid.png": Image.new("L", (224, 224), 255),
    }
    found = {
        key: value[0] for key, value in read(write_samples(tmp_path / "a.tar", [geometry() | sample]), recipe).items()
    }

    def layout(name):
        used = [(~found[f"{name}/{key}"]).nonzero().ravel().tolist() for key in ("input_mask", "target_mask")]
        return *used, found[f"{name}/decoder_attention_mask"].tolist()

    assert recipe.text_tokenizer.decode(found["question/tensor"].tolist(), False).startswith(
        "a circle [EOS] [PAD] [S_1] [PAD]"
    )
    assert (
        recipe.text_tokenizer.decode(found["answer/tensor"].tolist(), False)
        == "[PAD] " * 4 + "[S_1] a square [EOS] [S_2] [PAD]"
    )
    assert layout("question") == ([0, 1, 2], [4], [0, 0, 0, 0, 1, 0, 0, 0, 0, 0])
    assert layout("answer") == ([], [4, 5, 6, 7, 8], [0, 0, 0, 0, 1, 1, 1, 1, 1, 0])
    assert layout("rgb@224") == (list(range(196)), [], [0] * 196)
    assert layout("tok_dinov2_global") == ([], list(range(16)), [16] + [0] * 15)
    assert found["mask_valid"].all()
    assert found["mask_valid"].shape == (1, 224, 224)


def test_scale_jitter_takes_large_photos(tmp_path):
    path = write_samples(tmp_path / "a.tar", [{"png": Image.new("RGB", (4000, 30), "white")}])
    found = read(path, tokenizer_recipe("rgb", augmenter="scale_jitter"), repeats=64, on_error="raise")
    assert found["crop_coords"][:, 2].max() > 20_000
