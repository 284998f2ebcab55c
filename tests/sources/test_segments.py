import numpy as np
import pytest

import daliload
from daliload import DataError, Source
from tests.builders import load, put, read, write_samples
from tests.video_builders import plainly, video

CONTENT = video(count=40, rate=10)


class Ends(daliload.Recipe):
    """A video's first frame and its last."""

    fields = {"video": daliload.Field.video()}
    views = {"video": daliload.View("video", size=(48, 64), frames=2, dtype="uint8", layout="HWC")}

    def plan(self, samples, random):
        videos = samples.videos("video")
        whole = np.column_stack([0 * videos.sizes, videos.sizes])
        ends = np.column_stack([0 * videos.frames, videos.frames - 1])
        return {"video": daliload.Crops(whole, frames=ends), "count": videos.frames}


def table(folder, stretches, header="start,end"):
    lines = [f"video,{header}", *(f"a.mp4,{start},{end}" for start, end in stretches)]
    return put(folder, {"a.mp4": CONTENT, "clips.csv": "\n".join(lines)}) / "clips.csv"


def frames_of(source):
    """The numbers of each row's first and last frame, and its count."""
    batch = read(source, Ends(), on_error="raise")
    frames = plainly(CONTENT).astype(int)
    numbers = [[np.abs(frames - end).mean((1, 2, 3)).argmin() for end in ends] for ends in batch["video"].numpy()]
    return [(*ends, count) for ends, count in zip(numbers, batch["count"].tolist(), strict=True)]


@pytest.mark.parametrize(
    ("unit", "stretches"),
    [
        ("seconds", [(0, 1), (1.3, 2.05), (3, 4.2)]),
        ("seconds", [("00:00:00", "0:01"), ("00:00:01.30", "00:02.05"), ("0:03", "0:04")]),
        ("frames", [(0, 10), (13, 21), (30, 40)]),
    ],
)
def test_a_row_is_a_clip_of_its_stretch_alone(unit, stretches, tmp_path):
    source = Source(table(tmp_path, stretches), segment=("start", "end"), segment_unit=unit)
    assert frames_of(source) == [(0, 9, 10), (13, 20, 8), (30, 39, 10)]


def test_a_copy_has_the_same_segments(tmp_path):
    daliload.pack(table(tmp_path / "source", [(0, 1), (2, 3)]), out=tmp_path / "copy", num_workers=0, shuffle=False)
    source = Source(tmp_path / "copy/train", segment=("start", "end"), segment_unit="seconds")
    assert frames_of(source) == [(0, 9, 10), (20, 29, 10)]
    with pytest.raises(DataError, match="segment_unit"):
        load(tmp_path / "copy/train", Ends())


@pytest.mark.parametrize("stretch", [(2, 1), (1, 1), (-1, 1), (3, 9), (7, 8), ("", 1), ("soon", 2), ("nan", 2)])
def test_a_stretch_that_the_video_lacks_is_a_bad_sample(stretch, tmp_path):
    source = Source(table(tmp_path, [(0, 1), stretch]), segment=("start", "end"), segment_unit="seconds")
    with pytest.raises(DataError, match="segment"):
        frames_of(source)


@pytest.mark.parametrize(
    "header",
    [
        "start_seconds,end_seconds",
        "time_start,time_end",
        "Start,End",
        "startTime,endTime",
        "starttime,endtime",
        "video_start_sec,video_end_sec",
        "startSec,EndSeconds",
        "startTime,duration",
        "from_timestamp,to_timestamp",
        "action_start,action_stop",
    ],
)
def test_columns_that_look_like_a_segment_are_not_ignored(header, tmp_path):
    with pytest.raises(DataError, match="segment_unit"):
        load(table(tmp_path, [(0, 1), (1, 2)], header), Ends())


def test_a_segment_needs_a_unit_and_a_recipe_of_videos(shards):
    with pytest.raises(ValueError, match="segment_unit"):
        Source(shards, segment=("start", "end"))
    with pytest.raises(ValueError, match="reads one video"):
        load(Source(shards, segment=("start", "end"), segment_unit="frames"))


@pytest.mark.parametrize("header", ["start_date,views", "from,to", "weekend,legend", "answer_start,trend"])
def test_other_columns_are_no_segment(header, tmp_path):
    assert frames_of(table(tmp_path, [(0, 1)], header)) == [(0, 39, 40)]


def test_in_tars_a_segment_is_two_keys_of_the_json(tmp_path):
    path = write_samples(tmp_path / "0.tar", [{"mp4": CONTENT, "json": {"start": n, "end": n + 1}} for n in range(2)])
    assert frames_of(Source(path, segment=("start", "end"), segment_unit="seconds")) == [(0, 9, 10), (10, 19, 10)]
    with pytest.raises(DataError, match="segment_unit"):
        load(path, Ends())
    assert frames_of(Source(path, modality_name_map={"start": "unused", "end": "unused"})) == [(0, 39, 40)] * 2


def test_one_segment_of_a_video_can_be_excluded(tmp_path):
    source = Source(table(tmp_path, [(0, 1), (1, 2), (2, 3)]), segment=("start", "end"), segment_unit="seconds")
    assert read(source, Ends(), exclude=["a#1"])["__key__"] == ["a#0", "a#2"]


def test_a_shrunk_copy_of_an_uneven_video_has_the_same_segments(tmp_path):
    path = table(tmp_path / "source", [(0, 0.35), (0.35, 0.75), (3, 4.1)])
    put(path.parent, {"a.mp4": video(count=40, rate=10, uneven=True)})
    daliload.pack(path, out=tmp_path / "copy", num_workers=0, shuffle=False, quality=90)
    for stored in (path, tmp_path / "copy/train"):
        source = Source(stored, segment=("start", "end"), segment_unit="seconds")
        assert read(source, Ends())["count"].tolist() == [3, 3, 7]
