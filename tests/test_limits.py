"""An input past a limit is refused before the work is done."""

import resource

import pytest
from braceexpand import braceexpand
from hypothesis import given
from hypothesis import strategies as st

import daliload
from benchmarks.limits import CAP, INPUTS, refusal
from daliload.sources.locating import patterns
from tests.builders import picture


@pytest.mark.parametrize("name", [name for name in INPUTS if "96 frames" not in name])
def test_the_refusal_names_the_limit(tmp_path, monkeypatch, name):
    monkeypatch.setattr("daliload.base.parallel.processes.usable_memory", lambda: CAP)
    make, words = INPUTS[name]
    source, recipe = make(tmp_path)
    assert words in refusal(daliload.Source(source, max_member_bytes=2**26), recipe)


ranges = st.sampled_from(["a", "{1..4}", "{9..0..3}", "{a..e}", "{-2..2}"])
braces = st.recursive(ranges, lambda inner: st.lists(inner, min_size=2, max_size=3).flatmap(
    lambda parts: st.sampled_from(["".join(parts), "{" + ",".join(parts) + "}"])
), max_leaves=5)  # fmt: skip


@given(braces)
def test_a_patterns_names_are_counted_without_spelling_them(pattern):
    assert patterns._count_of_names(pattern) == len(list(braceexpand(pattern)))


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_pack_names_a_full_disk_and_goes_on_once_there_is_room(tmp_path, on_error):
    def pack():
        daliload.pack(
            {"train": range(200)}, lambda n: (n, {"jpg": picture()}), tmp_path, num_workers=0, on_error=on_error
        )

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, before[1]))
    try:
        with pytest.raises(daliload.DataError, match="no room left"):
            pack()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    pack()
    assert daliload.Loader(tmp_path / "train", daliload.preset("images"), batch_size=1).num_samples == 200
