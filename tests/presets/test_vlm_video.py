"""Videos in conversations, beside the processors."""

import copy
import functools

import pytest
import torch
import transformers
from transformers.video_utils import VideoMetadata

import daliload
from tests.builders import encoded, photo, put, write_samples
from tests.presets import vlm_builders as built
from tests.presets.vlm_builders import RECORDS, batches, inputs, model, spans, tokens, vlm
from tests.video_builders import plainly, video

CLIP = video(50, rate=10)
MESSAGES = [
    {"role": "user", "content": [{"type": "video"}, {"type": "text", "text": "What?"}]},
    {"role": "assistant", "content": [{"type": "text", "text": "A fox."}]},
]
RECORD = {"id": "v", "video": CLIP, "messages": MESSAGES}


@functools.cache
def processor(family):
    plain = built.processor(family)
    if family == "smolvlm":
        sizes = {"size": {"longest_edge": 96}, "max_image_size": {"longest_edge": 32}}
        template = plain.chat_template.replace(
            "else piece.text", "else '<video>' if piece.type == 'video' else piece.text"
        )
        parts = (
            transformers.SmolVLMImageProcessor(**sizes),
            plain.tokenizer,
            transformers.SmolVLMVideoProcessor(**sizes, fps=1, num_frames=8),
        )
        return transformers.SmolVLMProcessor(*parts, image_seq_len=4, chat_template=template)
    own, mark = copy.copy(plain), "'<|vision_start|><|video_pad|><|vision_end|>'"
    own.chat_template = own.chat_template.replace(
        "else piece.text", f"else {mark} if piece.type == 'video' else piece.text"
    )
    own.video_processor = transformers.Qwen2VLVideoProcessor(
        size=dict(plain.image_processor.size), patch_size=8, fps=1.5
    )
    return own


def theirs(family):
    facts = VideoMetadata(total_num_frames=50, fps=10, duration=5)
    text = processor(family).apply_chat_template(MESSAGES, tokenize=False)
    return processor(family)(
        text=[text], videos=[[plainly(CLIP)]], video_metadata=[[facts]], do_sample_frames=True, return_tensors="pt"
    )


@pytest.mark.parametrize("family", ["qwen2", "qwen2.5", "smolvlm"])
def test_ids_grids_and_pixels_are_the_processors(family):
    (batch,), wanted = batches([RECORD], vlm(processor=processor(family)), on_error="raise"), theirs(family)
    length = wanted["input_ids"].shape[1]
    assert batch["input_ids"][:, :length].tolist() == wanted["input_ids"].tolist()
    key = "pixel_values" if family == "smolvlm" else "pixel_values_videos"
    assert (batch[key].shape, (batch[key] - wanted[key]).abs().mean() < 0.02) == (wanted[key].shape, True)
    if family != "smolvlm":
        given = {
            name: torch.as_tensor(wanted[name]) for name in wanted.keys() & {"video_grid_thw", "second_per_grid_ts"}
        }
        assert all(torch.allclose(batch[name], value) for name, value in given.items())
        positions, _ = model(family).model.get_rope_index(wanted["input_ids"], wanted["mm_token_type_ids"], **given)
        assert batch["position_ids"][1:, :, :length].tolist() == positions.tolist()


@pytest.mark.parametrize("family", ["qwen2.5", "smolvlm"])
def test_a_video_that_is_packed_with_images_has_its_logits_alone(family):
    recipe, tiny = vlm(processor=processor(family)), model(family)
    (packed,), (alone,) = (batches(own, recipe) for own in ([*RECORDS[:3], RECORD], [RECORD]))
    row, span = next(place for key, *place in spans(packed) if key == "v")
    assert len(packed["__key__"][row]) > 2
    with torch.no_grad():
        assert (
            tiny(**inputs(packed)).logits[row, span] - tiny(**inputs(alone)).logits[0, : span.stop - span.start]
        ).abs().max() < 1e-3


def test_every_layout_gives_the_same_ids(tmp_path):
    def llava(mark):
        return {"conversations": [{"from": "human", "value": f"{mark}\nWhat?"}, {"from": "gpt", "value": "A fox."}]}

    inside = copy.deepcopy(MESSAGES)
    inside[0]["content"][0]["video"] = "a.mp4"
    records = [{"video": "a.mp4", **llava("<video>")}, {"videos": ["a.mp4"], **llava("<image>")}, {"messages": inside}]
    sources = [put(tmp_path, {"a.mp4": CLIP, "all.json": records}) / "all.json"]
    sources.append(write_samples(tmp_path / "a.tar", [{"mp4": CLIP, "json": llava("<video>")}]))
    found = [
        ids for own in sources for ids in tokens(own, vlm(processor=processor("qwen2")), on_error="raise").values()
    ]
    assert found == theirs("qwen2")["input_ids"].tolist() * 4


def test_a_video_is_bad_for_a_family_that_takes_none():
    with pytest.raises(daliload.DataError, match="only Qwen2-VL"):
        tokens([RECORD], vlm("llava"), on_error="raise")


def test_a_caption_is_that_of_its_rows_video():
    found = tokens(
        [{"id": "v", "video": CLIP, "image": photo(0), "caption": "A fox."}],
        vlm(processor=processor("qwen2"), prompt="What?"),
    )
    assert found["v"] == theirs("qwen2")["input_ids"][0].tolist()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"start": 2}, "shown whole"),
        ({"video": encoded(photo(0), "GIF")}, "names 1 videos, and has 0"),
        ({"video": "a.mp4", "videos": ["b.mp4"]}, "in another"),
    ],
)
def test_a_video_that_would_not_be_the_records_is_bad(change, cause):
    with pytest.raises(daliload.DataError, match=cause):
        tokens([RECORD | change], vlm(processor=processor("qwen2")), on_error="raise")
