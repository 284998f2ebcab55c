"""The sequences recorded from apple/ml-4m."""

import gzip
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path as Outline
from tokenizers import Tokenizer

from daliload import DataError
from daliload.presets.fourm import Modality, Tokens
from daliload.presets.fourm.modalities.instances import polygons_holding
from tests.builders import fixture, read, write_samples
from tests.presets.fourm_builders import geometry, spelt, whole

CASES = fixture("fourm_sequences.json")


@pytest.fixture(scope="module")
def vocabulary(tokenizer):
    """With the class names of the cases, each as one token, as in 4M's own."""
    loaded = Tokenizer.from_file(tokenizer)
    loaded.add_tokens(sorted({one["class_name"] for case in CASES["det"] for one in case["member"]["instances"]}))
    return loaded


def groups(words, *openers):
    return re.split(rf" (?={'|'.join(openers)})", " ".join(words))


def test_detections_are_exact(tmp_path, vocabulary):
    samples = [geometry(c["size"], c["crop"], c["flip"]) | {"det.json": c["member"]} for c in CASES["det"]]
    assert spelt(tmp_path, vocabulary, "det", samples) == [case["text"].split() for case in CASES["det"]]


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ({}, "red blue green"),
        ({"order": "area"}, "blue green red"),
        ({"order": "score"}, "green red blue"),
        ({"max_instances": 2}, "red green"),
        ({"min_visibility": 0.9}, "red blue"),
    ],
)
def test_the_options_of_detections(tmp_path, vocabulary, settings, names):
    boxes = [([0.7, 0.7, 1.3, 1.0], "green", 0.9), ([0, 0, 0.1, 0.1], "red", 0.8), ([0.2, 0.2, 0.9, 0.9], "blue", 0.7)]
    member = {"instances": [{"boxes": box, "class_name": name, "score": score} for box, name, score in boxes]}
    assert (
        spelt(tmp_path, vocabulary, "det", [geometry() | {"det.json": member}], modality_info={"det": settings})[0][
            4::5
        ]
        == names.split()
    )


def test_metadata_is_exact_in_random_order_and_cut_at_whole_chunks(tmp_path, vocabulary):
    samples = [geometry() | {"metadata.json": case["member"]} for case in CASES["metadata"]]
    found = spelt(tmp_path, vocabulary, "metadata", samples, modality_info={"metadata": {"max_tokens": 50}})
    assert [sorted(groups(words, "v1")) for words in found] == [sorted(case["chunks"]) for case in CASES["metadata"]]
    assert len({words[0] for words in found}) > 3
    assert {
        len(words)
        for words in spelt(tmp_path, vocabulary, "metadata", samples, modality_info={"metadata": {"max_tokens": 9}})
    } == {8}


def test_poses_are_exact_with_their_blocks_in_random_order(tmp_path, vocabulary):
    def people(words):
        blocks = [groups(person.split(), "pose", "global", "camera", "shape") for person in groups(words, "human")]
        return [(box, sorted(rest)) for box, *rest in blocks]

    samples = [
        geometry(c["size"], c["crop"], n % 2) | {"human_poses.json": c["member"]}
        for n, c in enumerate(CASES["human_poses"])
    ]
    found = spelt(tmp_path, vocabulary, "human_poses", samples)
    assert list(map(people, found)) == [people(case["text"].split()) for case in CASES["human_poses"]]
    assert len({words[5] for words in found if len(words) > 5}) > 1
    mirrored = spelt(
        tmp_path, vocabulary, "human_poses", samples, modality_info={"human_poses": {"mirror_boxes": True}}
    )
    for flip, (before, after) in enumerate(zip(found, mirrored, strict=True)):
        if before != ["none"]:
            assert int(after[1][3:]) == (999 - int(before[3][3:]) if flip % 2 else int(before[1][3:]))


@pytest.mark.parametrize("case", CASES["color_palette"], ids=range(3))
def test_palettes_are_exact_at_each_of_their_seven_sizes(tmp_path, vocabulary, case):
    found = spelt(
        tmp_path, vocabulary, "color_palette", [geometry() | {"color_palette.json": case["member"]}], {"repeats": 80}
    )
    by_size = {words[0]: words for words in found}
    assert len(by_size) == 7
    assert by_size[f"v1={case['colours']}"] == case["text"].split()


@pytest.mark.parametrize("case", CASES["sam_instance"], ids=range(5))
def test_sam_instances_are_exact_at_the_recorded_points(vocabulary, case):
    from daliload.presets.fourm.modalities.instances import _entry

    def points(words):
        return [
            (place, sorted(rest))
            for place, *rest in (groups(point.split(), "polygon", "none") for point in groups(words, "point"))
        ]

    recipe = whole(vocabulary, "sam_instance")
    entry = _entry(np.array([case["entry"]]), 0, 1)
    ids = recipe.modality_table["sam_instance"].spell(recipe._vocabulary, entry, np.array(case["query_points_xy"]), 0)
    assert points(vocabulary.decode(ids).split()) == points(case["text"].split())


@pytest.mark.parametrize(("order", "count"), [("random", 7), ("grid", 49)])
def test_sam_instances_draw_distinct_points_and_need_leave_to_unpickle(tmp_path, vocabulary, order, count):
    samples = [geometry() | {"sam_instance.npy": np.array([{"points": [], "token_ids": [], "bbox": []}])}]
    (words,) = spelt(
        tmp_path, vocabulary, "sam_instance", samples, modality_info={"sam_instance": {"point_order": order}}
    )
    assert len(set(groups(words, "point"))) == words.count("none") == count
    with pytest.raises(DataError, match="allow_pickle=True"):
        read(tmp_path / "a.tar", whole(vocabulary, "sam_instance"), on_error="raise")


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=3, max_size=7))
def test_a_point_is_in_a_polygon_as_matplotlib_sees_it_and_corners_are(corners):
    corners, bounds = np.array(corners, float), np.array([0, len(corners)])
    points = np.random.default_rng(0).uniform(0, 9, (50, 2))
    assert np.array_equal(polygons_holding(points, corners, bounds)[:, 0], Outline(corners).contains_points(points))
    assert polygons_holding((corners + np.roll(corners, 1, 0)) / 2, corners, bounds).all()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("caption.txt", "\ufeffa red\r\ncircle\r\n"),
        ("txt", "a red circle"),
        ("caption.txt.gz", gzip.compress(b"a red circle")),
        ("caption.json", '"a red circle"'),
        ("caption.json", {"caption": "a red circle"}),
        ("caption.json.gz", gzip.compress(b'[{"caption": "a red circle"}, "other"]')),
    ],
    ids=range(6),
)
def test_captions_however_they_are_stored(tmp_path, vocabulary, name, value):
    assert spelt(tmp_path, vocabulary, "caption", [{name: value}, {"txt": ""}], augmenter="auto") == [
        ["a", "red", "circle"],
        [],
    ]


def test_a_list_of_captions_follows_the_crop_unless_they_are_not_aligned(tmp_path, vocabulary):
    sample = {
        "crop_settings.npy": np.array([[0, 0, 1, 1, 0]] * 2),
        "caption.json": ["red", "blue"],
        "tok_rgb@224.npy": np.arange(2).repeat(196).reshape(2, -1),
    }
    path = write_samples(tmp_path / "a.tar", [sample])
    for aligned, pairs in ((True, 2), (False, 4)):
        found = read(path, whole(vocabulary, "caption", "tok_rgb@224", aligned_captions=aligned), repeats=40)
        seen = set(zip(found["tok_rgb@224/tensor"][:, 0].tolist(), found["caption/tensor"][:, 0].tolist(), strict=True))
        assert len(seen) == pairs
        assert (1, vocabulary.token_to_id("blue")) in seen


class WordLengths(Modality):
    type = "seq"
    needs_values = True

    def read(self, batch):
        captions = batch.samples.values(self.field)
        return Tokens.of([batch.vocabulary.of_values(0, list(map(len, caption.split()))) for caption in captions])


@pytest.mark.parametrize("kind", [WordLengths, f"{__name__}.WordLengths"])
def test_a_user_adds_a_kind_of_modality(tmp_path, tokenizer, kind):
    mine = {"lengths": {"kind": kind, "path": "caption", "max_tokens": 8}}
    samples = [geometry() | {"caption.txt": "a red circle"}]
    assert spelt(tmp_path, tokenizer, "lengths", samples, modality_info=mine) == [["v0=1", "v0=3", "v0=6"]]
