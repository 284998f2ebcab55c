"""Large JPEGs, which the CPU decodes at a reduced scale, beside Pillow's full decode."""

import io

import numpy as np
import pytest
import simplejpeg
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from daliload import Crops, Decoder, View
from daliload.base.arrays import Ragged
from daliload.pipeline.cpu.bands import band_of
from daliload.sources.content.image_headers import read_headers
from tests.builders import encoded, levels, photo, read, small, with_stand_ins, write_samples
from tests.pipeline.back_ends import Given, pillow

LARGE = photo(0, 700, 450).resize((2101, 1347), Image.BICUBIC)
# For either orientation: up to the borders, inside, and over the borders.
BOXES = np.array(
    [(0, 0, 1347, 1347), (3, 5, 700, 900), (611, 402, 736, 945), (-90, -70, 1000, 900), (900, 900, 1300, 1300)]
)


@pytest.fixture
def reduced(monkeypatch):
    """The shapes that the reducing decoder has returned."""
    shapes, decode = [], simplejpeg.decode_jpeg

    def counted(*arguments, **options):
        shapes.append((pixels := decode(*arguments, **options)).shape)
        return pixels

    monkeypatch.setattr(simplejpeg, "decode_jpeg", counted)
    return shapes


def worst(tmp_path, content, upright=False, interpolation="bilinear", **options):
    flips, path = np.arange(5) % 2 == 0, write_samples(tmp_path / "a.tar", [{"jpg": content}] * 5)
    sides = {"a": 64, "b": 40}
    settings = {"exif_transpose": upright, "interpolation": interpolation}
    recipe = Given(**{name: (View(size=side, **settings), Crops(BOXES, flip=flips)) for name, side in sides.items()})
    found, image = read(path, recipe, on_error="raise", **options), Image.open(io.BytesIO(content))
    image = (ImageOps.exif_transpose(image) if upright else image).convert("RGB")
    return max(
        abs(levels(pixels) - pillow(image, box, flip, (side, side), getattr(Image, interpolation.upper()))).mean()
        for name, side in sides.items()
        for box, flip, pixels in zip(BOXES, flips, found[name], strict=True)
    )


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("RGB", {}),
        ("RGB", {"subsampling": 0}),
        ("RGB", {"progressive": True}),
        ("RGB", {"restart_marker_rows": 1}),
        ("L", {}),
    ],
)
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_a_reduced_decode_is_within_a_level_of_pillow(tmp_path, reduced, mode, options, interpolation):
    assert worst(tmp_path, encoded(LARGE.convert(mode), quality=90, **options), interpolation=interpolation) < 1
    assert len(reduced) >= 2
    assert max(width for _, width, _ in reduced) <= 526


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_reduced_decode_is_turned_upright(tmp_path, reduced, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    assert worst(tmp_path, encoded(LARGE, quality=90, exif=exif, restart_marker_rows=1), upright=True) < 1
    assert reduced


def banded(content, top, bottom):
    files = Ragged.of_bytes([content])
    return band_of(files.values, read_headers(files, files.lengths)[0], top, bottom)


@given(
    st.sampled_from([("RGB", 0), ("RGB", 1), ("RGB", 2), ("L", 0), ("L", 2)]),
    st.sampled_from([{}, {"restart_marker_rows": 1}, {"restart_marker_rows": 3}, {"restart_marker_blocks": 4}]),
    st.booleans(),
    st.integers(0, 300),
    st.integers(1, 301),
)
def test_a_band_has_the_pixels_of_the_whole_image(form, restarts, progressive, top, height):
    content = encoded(photo(0, 75, 301).convert(form[0]), subsampling=form[1], progressive=progressive, **restarts)
    band, bottom = banded(content, top, min(top + height, 301)), min(top + height, 301)
    found = np.asarray(Image.open(io.BytesIO(band.jpeg)))
    assert np.array_equal(
        found[top - band.top : bottom - band.top], np.asarray(Image.open(io.BytesIO(content)))[top:bottom]
    )
    assert len(found) == band.height < bottom - band.top + 32
    assert top - band.top < (80 if restarts and not progressive else 301)


def test_a_jpeg_that_has_lost_a_restart_marker_keeps_its_top():
    content = encoded(photo(0, 75, 301), restart_marker_rows=1)
    assert banded(content, 200, 250).top > 0
    assert banded(content.replace(b"\xff\xd3", b"", 1), 200, 250).top == 0


@pytest.mark.parametrize(
    ("content", "options"),
    [
        pytest.param(encoded(LARGE.crop((0, 0, 1400, 1347))), {}, id="under 2 megapixels"),
        pytest.param(encoded(LARGE.convert("CMYK")), {}, id="CMYK"),
        pytest.param(encoded(LARGE, "PNG", compress_level=0), {}, id="PNG"),
        pytest.param(encoded(LARGE), {"decoder": Decoder(cpu_reduce=False)}, id="turned off"),
    ],
)
def test_any_other_image_is_decoded_in_full(tmp_path, reduced, content, options):
    assert worst(tmp_path, content, **options) < 0.6
    assert not reduced


def test_a_large_jpeg_that_cannot_be_decoded_is_a_bad_sample(tmp_path):
    sound = encoded(LARGE)
    table = sound.index(b"\xff\xc4") + 5
    contents = [sound, sound[:table] + b"\xff" * 16 + sound[table + 16 :], sound, sound]
    found = with_stand_ins(
        write_samples(tmp_path / "a.tar", [{"jpg": c, "cls": 0} for c in contents]), small(crop="none")
    )
    assert found["__filler__"].tolist() == [False, True, False, False]
    assert (found["image"] == found["image"][0]).all()
