"""The presets of clips, beside the originals' rules and transformers' models."""

import itertools

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import daliload
from tests.builders import assert_same, joined, load, put, read
from tests.presets.vlm_builders import inputs
from tests.video_builders import Clip, plainly, video

SIZES = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}


def items(count, copies=1, **settings):
    return [{"video": video(count, **settings), "label": 0, "caption": "a"}] * copies


def frames(name, count, copies=1, rate=30, evaluation=False, **settings):
    recipe = daliload.preset(name, size=32, **settings)
    with load(
        items(count, copies, size=(16, 16), rate=rate), recipe, batch_size=copies, evaluation=evaluation
    ) as loader:
        return next(iter(loader))["__frames__"].tolist()


def test_frames_follow_the_originals_rules(tokenizer):
    assert frames("videomae", 30) == [[*range(0, 29, 4), *[28] * 8]]
    assert {tuple(own) for own in frames("videomae", 66, 32)} == {tuple(range(n, n + 64, 4)) for n in range(3)}
    ends = {tuple(np.linspace(end - 64, end, 16).clip(0, end - 1).astype(int).tolist()) for end in (64, 65)}
    assert {tuple(own) for own in frames("videomae_finetune", 66, 16)} == ends
    assert frames("videomae_finetune", 30, 2)[0] == [0, 5, 10, 15, 20, 25, *[29] * 10]
    (views,) = frames("videomae_finetune", 300, evaluation=True)
    assert views == [list(range(start, start + 64, 4)) for start in (0, 56, 116, 176, 236) for _ in range(3)]
    assert frames("video_text", 300, evaluation=True, tokenizer=tokenizer) == [[18, 55, 93, 130, 168, 205, 243, 280]]
    assert frames("video_text", 3, tokenizer=tokenizer, sampling="start") == [[0, 0, 0, 1, 1, 1, 2, 2]]
    for rate, stride in ((30, 7), (25, 6), (3, 1)):
        assert np.diff(frames("vjepa2", 120, 8, rate, evaluation=True)[0]).tolist() == [stride] * 15


def test_videomaes_crops_are_its_ten_pairs_at_its_thirteen_places():
    loader = load(items(1, 512, size=(340, 256)), daliload.preset("videomae", frames=2), batch_size=512)
    boxes, sides = [row["crops"]["pixel_values"]["box"] for row in loader.explain(0)], [256, 224, 192, 168]
    assert {(h, w) for _, _, h, w in boxes} == {
        (sides[a], sides[b]) for a in range(4) for b in range(4) if abs(a - b) < 2
    }
    places = {(top / ((256 - h) // 4), left / ((340 - w) // 4)) for top, left, h, w in boxes if h < 256}
    assert places == {*itertools.product((0, 2, 4), repeat=2), *itertools.product((1, 3), repeat=2)}


def test_the_test_views_are_those_of_a_resize_and_three_crops():
    recipe = daliload.preset("videomae_finetune", size=32, frames=2, clips=2, mean=0, std=1)
    batch = read(items(20), recipe, evaluation=True)
    whole = torch.nn.functional.interpolate(
        torch.tensor(plainly(video(20))).permute(0, 3, 1, 2) / 255, (32, 42), mode="bilinear"
    )
    wanted = [whole[[start, start + 4], :, :, left : left + 32] for start in (0, 12) for left in (0, 5, 10)]
    assert (batch["video"][0] - torch.stack(wanted)).abs().mean() < 0.003


def test_mixing_blends_each_frame_with_the_same_frame_of_its_partner():
    source = [{"video": video(seed=n), "label": n} for n in range(2)]
    settings = {"size": 16, "frames": 3, "num_classes": 2}
    plain, mixed = (read(source, daliload.preset("video_classification", mixup=alpha, **settings)) for alpha in (0, 5))
    assert torch.allclose(mixed["video"], torch.einsum("ab,btchw->atchw", mixed["target"], plain["video"]), atol=1e-4)


def test_videomae_takes_the_batch():
    batch = inputs(next(iter(load(items(20, 2), daliload.preset("videomae", frames=4), batch_size=2))))
    tubes = batch["bool_masked_pos"].view(2, 2, 196)
    assert (tubes.sum(2).tolist(), torch.equal(tubes[:, 0], tubes[:, 1])) == ([[176, 176]] * 2, True)
    decoder = {f"decoder_{name}": value for name, value in SIZES.items()}
    model = transformers.VideoMAEForPreTraining(transformers.VideoMAEConfig(num_frames=4, **SIZES, **decoder))
    model(**batch).loss.backward()
    assert model.videomae.embeddings.patch_embeddings.projection.weight.grad.abs().sum() > 0


def test_vjepa2_takes_the_batch():
    batch = next(iter(load(items(40, 8), daliload.preset("vjepa2", frames=4, size=128), batch_size=8)))
    predictor = {f"pred_{name}": value for name, value in SIZES.items()}
    model = transformers.VJEPA2Model(transformers.VJEPA2Config(crop_size=128, frames_per_clip=4, **SIZES, **predictor))
    for context, target in zip(batch["context_mask"], batch["target_mask"], strict=True):
        assert (context.diff() > 0).all() and (target.diff() > 0).all()
        assert not (context[:, :, None] == target[:, None]).any()
        found = model(batch["pixel_values_videos"], context_mask=[context], target_mask=[target]).predictor_output
        (found.last_hidden_state - found.target_hidden_state.detach()).abs().mean().backward()
    assert all(own.grad.isfinite().all() for own in model.predictor.layer.parameters())


def test_a_resume_on_two_ranks_with_workers_has_the_same_clips_crops_and_masks():
    source, recipe = [{"video": video(seed=n % 3)} for n in range(12)], daliload.preset("videomae", size=32, frames=4)
    with load(source, recipe) as loader:
        next(batches := iter(loader))
        state, expected = loader.state_dict(), joined(batches)
    ranks = [load(source, recipe, batch_size=2, rank=rank, world_size=2, num_workers=rank + 1) for rank in range(2)]
    for loader in ranks:
        loader.load_state_dict(state)
    assert_same(joined(batch for step in zip(*ranks, strict=True) for batch in step), expected)


def test_a_folder_of_frames_needs_a_rate_to_go_by_time(tmp_path):
    source, recipe = (
        put(tmp_path, [f"v/{n}.jpg" for n in range(9)]),
        daliload.preset("vjepa2", size=64, frames=2, group_size=1),
    )
    with pytest.raises(daliload.DataError, match="frame_rate"):
        read(source, recipe, on_error="raise")
    assert next(iter(load(daliload.Source(source, frame_rate=8), recipe, evaluation=True)))["__frames__"].tolist() == [
        [2, 4]
    ]


@pytest.mark.parametrize(("pixel_shape", "turn", "size"), [(2, 0, (48, 128)), (0.5, 0, (48, 32)), (2, 90, (128, 48))])
def test_pixels_that_are_not_square_are_stretched_as_a_player_does(pixel_shape, turn, size):
    content = video(1, pixel_shape=pixel_shape, turn=turn)
    found = read([{"video": content}], Clip(size, frames=1), on_error="raise")["video"][0, 0].numpy()
    wanted = np.asarray(Image.fromarray(plainly(content)[0]).resize(size[::-1], Image.BILINEAR), float)
    assert np.abs(found - wanted).mean() < 4.5  # FFmpeg resizes the colours at half the resolution.
    shown = daliload.preset("video_classification", frames=1, size=32, crop="none")
    (row,) = load([{"video": content, "label": 0}], shown, batch_size=1).explain(0)
    assert row["crops"]["video"]["box"] == [0, 0, *size]
