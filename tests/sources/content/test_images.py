"""Images as people have them decode as Pillow decodes them."""

import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps, PngImagePlugin

import daliload
from daliload.base.arrays import Ragged
from daliload.base.config import names_in, read_config
from daliload.recipes.crops import whole_image
from daliload.sources.content.images import inspect_images, stored_sizes
from daliload.sources.content.members import Members
from tests.builders import encoded, load, photo, read, small, with_stand_ins, write_samples
from tests.pipeline.back_ends import BACK_ENDS, Given

BASE = photo(0)
DEVICES = pytest.mark.parametrize(
    "options", [pytest.param({}, id="cpu"), pytest.param({"device": "cuda"}, id="gpu", marks=pytest.mark.gpu)]
)


class Whole(daliload.Recipe):
    fields = {"image": daliload.Field.image()}

    def __init__(self, size, **settings):
        self.views = {"image": daliload.View(size=size, layout="HWC", **{"dtype": "uint8", **settings})}

    def plan(self, samples, random):
        return {"image": daliload.Crops(whole_image(samples.sizes("image"))), "size": samples.sizes("image")}


def decoded(tmp_path, content, size=(40, 48), options=(), **settings):
    path = write_samples(tmp_path / "a.tar", [{"jpg": content}])
    found = read(path, Whole(size, **settings), on_error="raise", **dict(options))
    return found["image"][0].cpu().numpy().astype(float), found["size"][0].tolist()


def png(bits, color, rows, width, *chunks):
    def chunk(name, data):
        return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))

    header = struct.pack(">IIBBBBB", width, len(rows), bits, color, 0, 0, 0)
    body = [(b"IHDR", header), *chunks, (b"IDAT", zlib.compress(b"".join(b"\0" + row for row in rows))), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*pair) for pair in body)


def with_alpha(mode):
    image = BASE.convert(mode)
    image.putalpha(photo(1).convert("L"))
    return image


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(encoded(BASE.convert("L")), id="grey JPEG"),
        pytest.param(encoded(BASE.convert("CMYK")), id="CMYK JPEG"),
        pytest.param(encoded(BASE, progressive=True), id="progressive JPEG"),
        pytest.param(encoded(BASE) + b"\0trailer\xff", id="bytes after the end"),
        pytest.param(encoded(BASE)[:20] + b"\0\0\0" + encoded(BASE)[20:], id="bytes between segments"),
        *(pytest.param(encoded(BASE.convert(mode), "PNG"), id=f"PNG {mode}") for mode in ("1", "L", "P", "RGB")),
        *(pytest.param(encoded(with_alpha(mode), "PNG"), id=f"PNG {mode}A") for mode in ("L", "RGB")),
        pytest.param(encoded(BASE.quantize(4), "PNG", bits=2, transparency=1), id="PNG 2-bit palette"),
        pytest.param(png(4, 0, [bytes(range(y, y + 24)) for y in range(40)], 48), id="PNG 4-bit grey"),
        pytest.param(
            png(16, 2, [(np.asarray(BASE, ">u2")[y] * 257).astype(">u2").tobytes() for y in range(40)], 48),
            id="PNG 16-bit",
        ),
        *(pytest.param(encoded(BASE, kind), id=kind) for kind in ("WEBP", "GIF", "BMP", "TIFF", "JPEG2000")),
        pytest.param(encoded(with_alpha("RGB"), "WEBP", lossless=True), id="WebP with alpha"),
        pytest.param(encoded(BASE, "WEBP", save_all=True, append_images=[photo(1)]), id="animated WebP"),
    ],
)
@DEVICES
def test_whatever_is_named_jpg_decodes_as_in_pillow(tmp_path, content, options):
    errors = abs(
        decoded(tmp_path, content, options=options)[0] - np.asarray(Image.open(io.BytesIO(content)).convert("RGB"))
    )
    assert errors.mean() < 2 if options and content.startswith(b"\xff\xd8") else errors.max() <= 1


@pytest.mark.parametrize("size", [(1, 1), (10_000, 20), (3, 4000)])
@pytest.mark.parametrize("crop", ["random", "center", "none"])
def test_extreme_sizes_load(tmp_path, size, crop):
    path = write_samples(tmp_path / "a.tar", [{"png": Image.new("RGB", size, (9, 99, 199)), "cls": 0}] * 4)
    found = read(path, daliload.preset("classification", crop=crop, dtype="uint8"), on_error="raise")
    assert (found["image"].permute(0, 2, 3, 1).numpy() == (9, 99, 199)).all()


def oriented(image, orientation, kind="JPEG"):
    (exif := Image.Exif())[0x0112] = orientation
    return encoded(image, kind, exif=exif)


def pillows(content):
    return ImageOps.exif_transpose(Image.open(io.BytesIO(content)))


@BACK_ENDS
@pytest.mark.parametrize("upright", [False, True])
def test_a_crop_is_that_of_the_upright_image_if_the_view_asks(tmp_path, options, upright):
    contents = [oriented(BASE, n, kind) for n in range(1, 9) for kind in ("JPEG", "PNG", "WEBP", "AVIF")]
    view, boxes = daliload.View(size=(20, 30), dtype="uint8", layout="HWC", exif_transpose=upright), [[3, 7, 20, 30]]
    path = write_samples(tmp_path / "a.tar", [{"jpg": content} for content in contents])
    found = read(path, Given(a=(view, daliload.Crops(np.array(boxes * 32)))), batch_size=32, **options)["a"].cpu()
    for pixels, content in zip(found.numpy().astype(float), contents, strict=True):
        expected = pillows(content) if upright else Image.open(io.BytesIO(content))
        assert abs(pixels - np.asarray(expected)[3:23, 7:37]).mean() < (2 if "device" in options else 0.01)


@BACK_ENDS
@pytest.mark.parametrize("orientation", [3, 6])
def test_depth_and_labels_are_turned_exactly(tmp_path, options, orientation):
    depth = Image.fromarray(np.random.default_rng(0).integers(0, 65536, (40, 48)).astype(np.uint16))
    for image, white, channels in ((depth, 65535, "depth"), (BASE.quantize(9), 255, "index")):
        expected = np.asarray(pillows(content := oriented(image, orientation, "PNG")))
        settings = {"channels": channels, "interpolation": "nearest", "dtype": "float32", "exif_transpose": True}
        assert np.array_equal(
            np.rint(white * decoded(tmp_path, content, expected.shape, options, **settings)[0][..., 0]), expected
        )


def with_segments(*bodies):
    plain = encoded(BASE)
    return plain[:2] + b"".join(b"\xff\xe1" + struct.pack(">H", len(body) + 2) + body for body in bodies) + plain[2:]


def exif_of(order, *entries):
    """With these (tag, type, count, value) entries."""
    table = b"".join(struct.pack(order + ("HHIH2x" if entry[1] == 3 else "HHII"), *entry) for entry in entries)
    return (
        b"Exif\0\0"
        + {"<": b"II", ">": b"MM"}[order]
        + struct.pack(order + "HIH", 42, 8, len(entries))
        + table
        + bytes(4)
    )


def png_with_text(add):
    add(info := PngImagePlugin.PngInfo())
    return encoded(BASE, "PNG", pnginfo=info)


def with_late_exif():
    content, chunk = encoded(BASE, "PNG"), b"eXIf" + exif_of("<", (0x112, 3, 1, 8))[6:]
    return (
        content[:-12] + struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) + content[-12:]
    )


XMP = '<rdf:Description tiff:Orientation="6"/>'
ODD_METADATA = {
    "a dangling offset": with_segments(exif_of("<", (0x10F, 2, 40, 60_000), (0x112, 3, 1, 6))),
    "a LONG": with_segments(exif_of(">", (0x112, 4, 1, 6))),
    "the second of two segments": with_segments(exif_of("<", (0x112, 3, 1, 1)), exif_of("<", (0x112, 3, 1, 6))),
    "the first of two segments": with_segments(exif_of("<", (0x112, 3, 1, 6)), exif_of("<", (0x112, 3, 1, 3))),
    "no orientation": with_segments(exif_of(">", (0x112, 3, 1, 9))),
    "XMP": with_segments(b"http://ns.adobe.com/xap/1.0/\0" + XMP.encode()),
    "XMP in a PNG": png_with_text(lambda info: info.add_itxt("XML:com.adobe.xmp", XMP, zip=True)),
    "ImageMagick's": png_with_text(
        lambda info: info.add_text("Raw profile type exif", "\nexif\n32\n" + exif_of("<", (0x112, 3, 1, 6)).hex(), True)
    ),
    "after the pixels": with_late_exif(),
    "TIFF": oriented(BASE, 6, "TIFF"),
}


@DEVICES
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ODD_METADATA)
def test_an_orientation_that_parsers_read_differently_is_pillows(tmp_path, options, name):
    expected = np.asarray(pillows(content := ODD_METADATA[name]))
    pixels, size = decoded(tmp_path, content, expected.shape[:2], options, exif_transpose=True)
    measured = stored_sizes(Members.in_memory(Ragged.of_bytes([content])), upright=True, max_pixels=10**6)
    assert size == measured.sizes[0].tolist() == list(expected.shape[:2])
    assert abs(pixels - expected).mean() < (2 if options else 0.01)


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(
    st.sampled_from("<>"),
    st.lists(
        st.tuples(st.sampled_from([0x10F, 0x112]), st.sampled_from([1, 3, 4, 8]), st.integers(0, 2), st.integers(0, 9))
    ),
    st.integers(0, 20),
)
def test_pillow_is_asked_about_any_exif_that_it_would_turn_by(order, entries, lost):
    exif = exif_of(order, *entries)
    content = with_segments(exif[: max(len(exif) - lost, 14)])
    found = inspect_images(Members.in_memory(Ragged.of_bytes([content])), indices=False, upright=True, max_pixels=10**6)
    expected = Image.open(io.BytesIO(content)).getexif().get(0x112)
    assert found.orientations.tolist() == [expected if expected in range(1, 9) else 1]


@pytest.mark.parametrize("reader", ["indexed", "dali"])
def test_a_preset_turns_a_photo_that_comes_after_many_upright_ones(tmp_path, reader):
    contents = [encoded(BASE)] * 14 + [oriented(BASE, 6), encoded(BASE)]
    path = write_samples(tmp_path / "a.tar", [{"jpg": content, "cls": n} for n, content in enumerate(contents)])
    found = read(path, small(crop="none", dtype="uint8"), batch_size=2, reader=reader)
    assert found["label"].tolist() == list(range(16))
    for pixels, content in zip(found["image"].permute(0, 2, 3, 1).numpy().astype(float), contents, strict=True):
        assert abs(pixels - np.asarray(pillows(content).resize((16, 16), Image.BILINEAR))).mean() < 0.5


def test_only_presets_whose_annotations_refer_to_stored_pixels_leave_photos_as_stored():
    stored = {name for name in names_in("recipe") if read_config("recipe", name).get("exif_transpose") is False}
    assert stored == {"fourm7", "fourm21", "fourm_transfer", "fourm_tokenizer", "layoutlmv3"}


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_depth_stays_16_bit_and_is_scaled_when_read_as_rgb(tmp_path, kind):
    depth = np.random.default_rng(0).integers(0, 65536, (40, 48)).astype(np.uint16)
    content = encoded(Image.fromarray(depth), kind)
    assert np.array_equal(
        np.rint(decoded(tmp_path, content, channels="depth", dtype="float32")[0][..., 0] * 65535), depth
    )
    assert abs(decoded(tmp_path, content)[0] - depth[..., None] / 257).max() <= 1


@DEVICES
@pytest.mark.parametrize("classes", [2, 3, 16, 200])
@pytest.mark.parametrize(("kind", "saved"), [("PNG", {}), ("PNG", {"transparency": 1}), ("BMP", {})])
def test_palette_indices_stay_indices(tmp_path, options, classes, kind, saved):
    image = BASE.quantize(classes)
    content = encoded(image, kind, **saved)
    pixels, _ = decoded(tmp_path, content, options=options, channels="index", interpolation="nearest")
    assert np.array_equal(pixels[..., 0], image)


@pytest.mark.gpu
def test_a_png_of_4_bits_is_a_bad_sample_if_damaged_and_refused_by_dalis_reader(tmp_path):
    sound = encoded(BASE.quantize(16), "PNG")
    samples = [{"png": content, "cls": 0} for content in (sound, sound[:150] + bytes(200) + sound[350:], sound)]
    path = write_samples(tmp_path / "a.tar", samples)
    assert with_stand_ins(path, device="cuda")["__filler__"].tolist() == [False, True, False]
    with pytest.raises(daliload.DataError, match="2 or 4 bits"):
        next(iter(load(path, device="cuda", reader="dali", batch_size=1)))


def test_exif_transpose_leaves_a_png_without_an_orientation_as_it_is():
    images = photo(0).convert("P"), Image.fromarray(np.full((20, 20), 30000, np.uint16))
    items = [{"image": encoded(image, "PNG"), "label": 0} for image in images]
    plain, upright = (read(items, small(exif_transpose=on), on_error="raise")["image"] for on in (False, True))
    assert plain.equal(upright)
