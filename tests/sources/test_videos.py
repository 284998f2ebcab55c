"""Clips have the frames of a plain decode, from every kind of source. A bad video is a bad sample."""

import io
import json

import av
import numpy as np
import pyarrow.parquet
import pytest
from PIL import Image

import daliload
import daliload.cli
from daliload.sources.videos import index
from tests.builders import assert_same, encoded, load, photo, put, read, warnings, write_samples
from tests.pipeline.back_ends import BACK_ENDS
from tests.video_builders import Clip, plainly, video

KINDS = {
    **{f"h264 in {format}": {"format": format} for format in ("mp4", "mov", "matroska", "avi")},
    **{f"{codec} in mp4": {"codec": codec} for codec in ("libx265", "libvpx-vp9", "mpeg4")},
    **{f"{codec} in webm": {"codec": codec, "format": "webm"} for codec in ("libvpx", "libvpx-vp9")},
    **{f"av1 in {format}": {"codec": "libsvtav1", "format": format, "size": (64, 64)} for format in ("mp4", "webm")},
    "hevc in matroska": {"codec": "libx265", "format": "matroska"},
    "mpeg4 in avi": {"codec": "mpeg4", "format": "avi"},
    "open groups": {"x264-params": "open-gop=1:b-adapt=0:scenecut=0:keyint=10"},
    "an edit list": {"first": -5},
    "a variable rate": {"uneven": True},
    "a variable rate in matroska": {"uneven": True, "format": "matroska"},
    "BT.709 in full range": {"tags": (1, 2)},
    **{f"turned by {turn}": {"turn": turn} for turn in (90, 180, -90)},
    "one frame": {"count": 1},
}


def assert_plain(batch, frames):
    assert batch["count"].tolist() == [len(frames)] * len(batch["count"])
    assert np.array_equal(batch["video"].cpu().numpy(), frames[batch["__frames__"].cpu().numpy()])


@pytest.mark.parametrize("kind", KINDS)
def test_frames_are_those_of_a_plain_decode(tmp_path, kind):
    frames, source = plainly(content := video(**KINDS[kind])), put(tmp_path, {"a.mp4": content})
    for span in (6, 100):
        assert_plain(read(source, Clip(frames.shape[1:3], span=span), repeats=12, on_error="raise"), frames)


def test_metadata_that_is_not_utf8_does_not_matter(tmp_path):
    content = video()
    in_latin_1 = content.replace(b"VideoHandler", "VidéoHandler".encode("latin-1"))
    assert in_latin_1 != content
    assert_plain(read(put(tmp_path, {"a.mp4": in_latin_1}), Clip((48, 64)), on_error="raise"), plainly(content))


@BACK_ENDS
def test_each_back_end_crops_and_flips_every_frame_alike(options):
    recipe = daliload.preset("video_classification", size=32, frames=4, stride=2, mean=0, std=1, dtype="uint8")
    with load([{"video": video(), "label": 0}] * 4, recipe, **options) as loader:
        batch, rows = next(iter(loader)), loader.explain(0)
    for clip, row in zip(batch["video"].cpu().permute(0, 1, 3, 4, 2).numpy(), rows, strict=True):
        (top, left, height, width), flip, numbers = map(row["crops"]["video"].get, ("box", "flip", "frames"))
        for found, frame in zip(clip, plainly(video())[numbers], strict=True):
            wanted = Image.fromarray(frame[top : top + height, left : left + width]).resize((32, 32), Image.BILINEAR)
            assert np.abs(found[:, :: -1 if flip else 1] - np.asarray(wanted, float)).mean() < 0.6


@pytest.mark.skipif(int(av.__version__.partition(".")[0]) < 16, reason="older releases open a file for each clip")
def test_an_index_is_made_once_and_anew_after_an_edit(tmp_path, monkeypatch):
    source = put(tmp_path, {"a.mp4": video(20)})
    assert read(source, Clip())["rate"].tolist() == [30]
    assert_plain(read(put(tmp_path, {"a.mp4": video(30)}), Clip()), frames := plainly(video(30)))
    monkeypatch.setattr(av, "open", None)
    assert_plain(read(source, Clip()), frames)


def test_every_layout_gives_the_same_clips_and_labels(tmp_path):
    files = {"0/a b.mp4": video(seed=0), "1/c.MOV": video(seed=1)}
    rows = [{"path": f"classes/{name}", "label": int(name[0])} for name in files]
    put(tmp_path / "classes", files | {"0/a b.jpg": None})
    frames = {
        f"{n}/v/{k + 1}.png": encoded(Image.fromarray(own), "PNG")
        for n in (0, 1)
        for k, own in enumerate(plainly(video(seed=n)))
    }
    tables = {
        "list.csv": "".join(f"{row['path']} {row['label']}\r\n\r\n" for row in rows),
        "commas.csv": "".join(f"{row['path']},{row['label']}\n" for row in rows),
        "header.csv": "video_path,label\n" + "".join(f"{row['path']},{row['label']}\n" for row in rows),
        "list.txt": "path label\n" + "".join(f'"{row["path"]}" "{row["label"]}"\n' for row in rows),
        "title.csv": "Kinetics 400\npath,label\n" + "".join(f"{row['path']},{row['label']}\n" for row in rows),
        "rows.jsonl": "\n".join(map(json.dumps, rows)),
        "frames.csv": "frames/0/v 40 0\nframes/1/v 40 1\n",
    }
    put(tmp_path, tables)
    cells = [{"video": {"bytes": content, "path": None}, "label": n} for n, content in enumerate(files.values())]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(cells), tmp_path / "a.parquet")
    daliload.cli.main(["pack", f"source={tmp_path}/classes", f"out={tmp_path}/packed"])
    sources = [
        *(tmp_path / name for name in ("classes", "a.parquet", "packed", *tables)),
        put(tmp_path / "frames", frames),
        write_samples(tmp_path / "a.tar", [{"mp4": content, "cls": n} for n, content in enumerate(files.values())]),
        [(tmp_path / row["path"], row["label"]) for row in rows],
    ]
    recipe = daliload.preset("video_classification", size=16, frames=4, crop="center")
    expected = read(cells, recipe)
    assert expected["label"].tolist() == [0, 1]
    for source in sources:
        found = read(source, recipe, on_error="raise")
        order = found["label"].argsort()
        assert_same(
            {key: found[key][order] for key in ("video", "label")}, {key: expected[key] for key in ("video", "label")}
        )


@pytest.mark.parametrize("table", ["a.mp4 3 5", "a.mp4 3,4", "a 1 7", "video,start,end,label\na.mp4,0,1,0"])
def test_a_line_that_says_more_than_a_path_and_a_label_is_not_read_as_that(tmp_path, table):
    with pytest.raises(daliload.DataError, match=r"is missing|whole videos"):
        read(
            put(tmp_path, {"a.mp4": video(), "a.csv": table}) / "a.csv",
            daliload.preset("video_classification"),
            on_error="raise",
        )


def sound():
    with av.open(out := io.BytesIO(), "w", format="mp4") as container:
        stream, frame = (
            container.add_stream("aac", 8000),
            av.AudioFrame.from_ndarray(np.zeros((1, 8000), "f4"), "fltp", "mono"),
        )
        frame.rate = 8000
        container.mux([*stream.encode(frame), *stream.encode()])
    return out.getvalue()


def holed(content):
    with av.open(io.BytesIO(content)) as container:
        start = list(container.demux())[20].pos - 8
    return content[:start] + bytes(200) + content[start + 200 :]


BAD = {
    "empty": (lambda: b"", "empty"),
    "a photo": (lambda: encoded(photo(0)), "no MP4"),
    "a playlist": (lambda: b"ffconcat version 1.0\nfile good.mp4\n", "no MP4"),
    "sound alone": (sound, "no picture"),
    **{f"a cut {own}": (lambda own=own: video(format=own)[:-900], "cut off") for own in ("mp4", "matroska", "avi")},
    **{
        f"a hole in {own}": (lambda own=own: holed(video(format=own)), "damaged|cannot be")
        for own in ("matroska", "avi")
    },
    "mirrored": (lambda: video(turn=180).replace(b"\xff\xff\0\0", b"\0\1\0\0", 1), "mirrored"),
    "zeros": (lambda: video()[:1500] + bytes(1500) + video()[3000:], "damaged|cannot be decoded"),
}


@pytest.mark.parametrize("kind", BAD)
def test_a_bad_video_is_replaced_and_check_names_it(cli, tmp_path, kind):
    make, cause = BAD[kind]
    source = put(tmp_path / "data", {"bad.mp4": make(), "good.mp4": video()})
    assert read(source, Clip(frames=40))["__key__"] == ["good"]
    with pytest.raises(daliload.DataError, match=cause):
        read(source, Clip(frames=40), on_error="raise")
    status, output = cli("check", "recipe=videomae", "recipe.frames=2", "loader.source=data", "loader.num_workers=0")
    assert (status, "1 bad samples" in output) == (1, True)


def test_a_video_over_a_limit_is_bad(caplog, monkeypatch):
    items = [{"video": video(10)}, {"video": video(40)}, {"video": video(10, size=(128, 96))}]
    monkeypatch.setattr(index, "MOST_FRAMES", 30)
    assert read(daliload.Source(items, max_pixels=10_000), Clip())["__key__"] == ["0"]
    assert "over 30 frames" in warnings(caplog)


def test_pack_writes_small_upright_copies_with_the_same_frames(tmp_path):
    content = video(50, format="mov", size=(128, 96), rate=25, turn=90)
    frames = plainly(content)  # which leaves PyAV with threads that the forks lack
    daliload.pack({"a": [0]}, lambda n: (n, {"mov": content}), tmp_path, max_side=64, num_workers=2)
    batch = read(tmp_path / "a", Clip((64, 48)))
    assert (batch["count"].item(), batch["rate"].item()) == (50, 25)
    wanted = [Image.fromarray(own).resize((48, 64), Image.BILINEAR) for own in frames[batch["__frames__"][0]]]
    assert np.abs(batch["video"][0].numpy() - np.array(wanted, float)).mean() < 7


def test_what_lies_beside_a_named_file_is_no_loss(tmp_path):
    put(tmp_path, {"a.mp4": video(), "b.mp4": b"", "c": b"", "d.zip": b"", "e.flv": b""})
    assert read(tmp_path / "a.mp4", Clip())["__key__"] == ["a"]


@pytest.mark.parametrize("header", ["", "video,label\n"])
def test_a_table_of_videos_can_be_filtered(tmp_path, header):
    table = put(tmp_path, {"a.mp4": video(), "b.mp4": video(), "a.csv": f"{header}a.mp4,0\nb.mp4,1"}) / "a.csv"
    assert read(daliload.Source(table, where=[("label", ">", 0)]), Clip())["__key__"] == ["b"]
