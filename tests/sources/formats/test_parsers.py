"""Our own parsers, each beside the library that owns the format."""

import gzip
import io
import os
import tarfile
from pathlib import Path

import numpy as np
import pytest
import webdataset
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image

import daliload
from daliload.base.arrays import Ragged
from daliload.sources.content import image_headers as h
from daliload.sources.content.images import inspect_images
from daliload.sources.content.members import Files, Members
from daliload.sources.content.npy import read_alike, read_array
from daliload.sources.content.tar import NotTarError, list_tar
from daliload.sources.content.values import gunzip
from tests.builders import encoded, npy, photo, read, write_tar

names = st.text("abcXYZ019 _-é漢", min_size=1, max_size=70).map(lambda name: f"k{name}")
paths = st.lists(names, min_size=1, max_size=3).map("/".join)
formats = st.sampled_from([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("parsers") / "a.tar"


def headers(*contents):
    files = Ragged.of_bytes(contents)
    return h.read_headers(files, files.lengths)


def as_array(content):
    return np.frombuffer(bytearray(content), np.uint8)


@given(st.lists(st.tuples(paths, st.binary(max_size=1100)), max_size=8), formats)
def test_the_tar_listing_is_tarfiles(path, members, format):
    write_tar(path, members, format=format)
    with tarfile.open(path) as tar:
        assert list_tar(str(path)).members == [(os.fsencode(m.name), m.offset_data, m.size) for m in tar]


@given(st.integers(0, 5000), st.integers(0, 255), st.booleans())
def test_a_damaged_tar_never_lists_bytes_that_it_lacks(path, at, byte, cut):
    write_tar(path, {"a.txt": b"1" * 700, "é" * 90 + ".txt": b"2" * 700, "c.txt": b""})
    content = path.read_bytes()
    path.write_bytes(content[:at] if cut else content[:at] + bytes([byte]) + content[at + 1 :])
    try:
        members = list_tar(str(path)).members
    except NotTarError:
        assert at < 512
    else:
        assert all(offset + size <= path.stat().st_size for _, offset, size in members)


class Raw(daliload.Recipe):
    fields = {"txt": daliload.Field.file("txt"), "bin": daliload.Field("extra")}

    def plan(self, samples, random):
        return {name: samples.bytes(name) for name in self.fields}


@given(
    st.dictionaries(paths, st.tuples(st.binary(max_size=40), st.binary(max_size=600)), min_size=1, max_size=6), formats
)
def test_samples_are_those_of_webdataset(path, samples, format):
    members = {
        f"{key}.{name}": value
        for key, pair in samples.items()
        for name, value in zip(("txt", "extra.bin"), pair, strict=True)
    }
    found = read(write_tar(path, members, format=format), Raw())
    expected = [(s["__key__"], s["txt"], s["extra.bin"]) for s in webdataset.WebDataset(str(path), shardshuffle=False)]
    assert list(zip(found["__key__"], found["txt"], found["bin"], strict=True)) == expected


@given(
    arrays.arrays(
        arrays.integer_dtypes() | arrays.unsigned_integer_dtypes(), arrays.array_shapes(min_dims=0, min_side=0)
    ),
    st.sampled_from([(1, 0), (2, 0), (3, 0)]),
    st.booleans(),
)
def test_npy_is_read_as_numpy_reads_it(array, version, fortran):
    content = npy(array.copy("F" if fortran else "C"), version=version)
    found, alike = read_array(as_array(content)), read_alike(Ragged.of_bytes([content] * 3))
    assert found.dtype == array.dtype
    assert np.array_equal(found, array)
    if array.size and (not fortran or np.count_nonzero(np.array(array.shape) > 1) < 2):
        assert np.array_equal(alike, [array] * 3)
    else:
        assert alike is None
    with pytest.raises(ValueError, match=r"cut off|damaged|not a \.npy"):
        read_array(as_array(content[:-2]))


@given(
    st.integers(1, 70),
    st.integers(1, 70),
    st.sampled_from([("JPEG", "RGB"), ("JPEG", "L"), ("JPEG", "CMYK"), ("PNG", "RGBA"), ("PNG", "P"), ("PNG", "1")]),
    st.booleans(),
    st.binary(max_size=9).filter(lambda tail: not tail.endswith(b"\xff\xd9")),
    st.floats(0.05, 0.999),
)
def test_image_headers_give_pillows_size_and_notice_any_cut(width, height, kind, progressive, tail, share):
    thumbnail = {"comment": encoded(photo(0, 9, 9)), "restart_marker_blocks": 2}  # an end marker before the real one
    content = encoded(photo(width, width, height).convert(kind[1]), kind[0], progressive=progressive, **thumbnail)
    whole, cut = headers(content + tail, content[: max(8, int(share * len(content)))])
    assert (whole[h.WIDTH], whole[h.HEIGHT]) == Image.open(io.BytesIO(content)).size
    assert (whole[h.KIND], whole[h.END]) == (getattr(h, kind[0]), len(content))
    assert cut[h.KIND] == getattr(h, f"CUT_{kind[0]}")


@given(
    st.sampled_from([b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n"]),
    st.lists(st.sampled_from(b"\x00\x02\x08\xc0\xd9\xda\xe1\xff"), max_size=60),
)
def test_no_header_ends_beyond_its_bytes(start, rest):
    assert headers(start + bytes(rest))[0, h.END] <= len(start) + len(rest)


def test_gunzip_joins_streams_and_stops_at_its_limit():
    assert gunzip(gzip.compress(b"ab") + gzip.compress(b"cd"), 4) == b"abcd"
    with pytest.raises(ValueError, match="max_member_bytes"):
        gunzip(gzip.compress(bytes(10**7)), 1000)


@given(
    st.sampled_from(["JPEG", "PNG"]),
    st.sampled_from([0, 1900, 2030, 40_000, 300_000]),
    st.sampled_from([b"", b"\0", b"trailer" * 400]),
    st.sampled_from([0, 0, 1, 2, 13, 700]),
)
def test_a_files_two_ends_tell_what_the_whole_file_does(path, kind, profile, trailer, cut):
    noise = np.random.default_rng(0).bytes(profile)
    content = encoded(photo(0, 120, 90), kind, **({"icc_profile": noise} if profile else {}))
    path.write_bytes(b"before" + (content[:-cut] if cut else content + trailer))
    place = [np.array([number]) for number in (0, 6, path.stat().st_size - 6, 1)]
    found = inspect_images(Members.in_files(Files([str(path)]), *place), indices=False, upright=False, max_pixels=10**6)
    if cut:
        assert "cut off" in found.faults[0]
    else:
        assert (found.faults, found.sizes.tolist(), found.members.read().as_bytes()) == ({}, [[90, 120]], [content])


def test_a_header_with_a_wrong_checksum_is_damage(tmp_path):
    path = Path(write_tar(tmp_path / "a.tar", {"0.txt": "a", "1.txt": "b"}))
    path.write_bytes(path.read_bytes().replace(b"1.txt", b"2.txt"))
    assert "damaged header at byte 1024" in list_tar(str(path)).damage
