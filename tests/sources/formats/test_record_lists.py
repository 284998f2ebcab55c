"""A TFRecord's feature may be a list of several files or texts."""

import pytest

import daliload
from tests.builders import Photos, encoded, photo, put, read
from tests.episodes.builders import example_of_lists
from tests.sources.formats.records import framed

WIDTHS = [[16, 17, 18], [19], [20, 21]]


@pytest.fixture
def records(tmp_path):
    examples = [
        {"image": [encoded(photo(0, width)) for width in widths], "words": [b"%d" % width for width in widths]}
        for widths in WIDTHS
    ]
    return put(tmp_path, {"0.tfrecord": b"".join(framed(example_of_lists(lists)) for lists in examples)})


class Albums(daliload.Recipe):
    fields = {"images": daliload.Field.images(), "words": daliload.Field("words")}

    def plan(self, samples, random):
        sizes = samples.all_sizes("images")
        widths = [
            sizes.values[start:end, 1].tolist() for start, end in zip(sizes.bounds, sizes.bounds[1:], strict=False)
        ]
        return {"widths": widths, "words": samples.values("words")}


def test_all_of_a_list_is_read(records):
    batch = read(records, Albums(), on_error="raise")
    assert batch["widths"] == WIDTHS
    assert batch["words"] == [["16", "17", "18"], "19", ["20", "21"]]


def test_a_list_is_not_cut_to_its_first_image(records):
    with pytest.raises(daliload.DataError, match="a list of several"):
        read(records, Photos(), on_error="raise")
