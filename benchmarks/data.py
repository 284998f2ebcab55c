"""The benchmark's data sets, built around a folder of photos."""

import io
import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from braceexpand import braceexpand
from PIL import Image, ImageDraw, ImageFilter, ImageFont

import daliload
from benchmarks import videos
from benchmarks.language import caption, train_tokenizers, words
from daliload.presets.fourm import demo as fourm
from daliload.recipes.hooks.demo import train_tokenizer
from daliload.sources.content.checksums import masked_crc

BATCH, LARGE_BATCH, CLIPS = 64, 8, 4  # in a batch: small images, large ones, and clips
SHARDS = 4
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
_LARGE, _TILE = (4000, 3000), (1000, 750)


@dataclass(frozen=True)
class Bench:
    folder: Path
    photos: tuple[Path, ...]
    samples: int
    device: str
    cores: int
    tokenizer: str
    fourm7: str | None  # the user's own 4M-7 shards
    processor: str = SMOLVLM
    training_batch: int = BATCH

    def path(self, name: str) -> str:
        return str(self.folder / name)

    def tars(self, name: str) -> list[str]:
        """Those that hold a set's images."""
        if name.startswith("fourm"):
            return list(braceexpand(self.pattern(name, ["rgb"]).replace("[rgb]", "rgb")))
        return sorted(map(str, (self.folder / name).glob("*.tar")))

    def pattern(self, name: str, folders: list[str]) -> str:
        """4M's bracket pattern."""
        if name == "fourm7" and self.fourm7:
            return f"{self.fourm7.partition('[')[0]}[{','.join(folders)}]{self.fourm7.partition(']')[2]}"
        return f"{self.folder / name}/[{','.join(folders)}]/shard-{{00000..{SHARDS - 1:05d}}}.tar"


def photos_in(folder: Path) -> tuple[Path, ...]:
    return tuple(sorted(path.absolute() for path in folder.rglob("[!.]*") if path.suffix.lower() in (".jpg", ".jpeg")))


def generated_photos(folder: Path) -> None:
    """Noise at several scales, with the sizes and the bytes a pixel of ImageNet's photos."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(48):
        rng = np.random.default_rng(number)
        size = (500, int(rng.integers(300, 420)))[:: -1 if number % 4 == 0 else 1]
        coarse = Image.fromarray(rng.integers(0, 256, (12, 16, 3), np.uint8)).resize(size, Image.Resampling.BICUBIC)
        fine = Image.fromarray(rng.integers(0, 256, size[::-1], np.uint8)).filter(ImageFilter.GaussianBlur(0.6))
        Image.blend(coarse, fine.convert("RGB"), 0.35).save(
            folder / f"{number}.jpg", quality=93, subsampling=number % 2 * 2
        )


def _photo(bench: Bench, number: int) -> Path:
    return bench.photos[number % len(bench.photos)]


def distinct_photo(bench: Bench, number: int) -> bytes:
    """A comment makes each copy of a photo another file, which the cache of decoded images cannot know again."""
    content, comment = _photo(bench, number).read_bytes(), b"%08d" % number
    return content[:2] + b"\xff\xfe" + (2 + len(comment)).to_bytes(2) + comment + content[2:]


def _labelled(bench: Bench, number: int) -> dict[str, Any]:
    return {"jpg": distinct_photo(bench, number), "cls": number % 1000, "txt": caption(number)}


def messages(number: int) -> list[dict[str, Any]]:
    """About one image: one to three exchanges, of about 100 words in all."""
    rng, found = np.random.default_rng(number), []
    for _ in range(rng.integers(1, 4)):
        for role, count in (("user", rng.integers(5, 15)), ("assistant", rng.integers(1, 80))):
            found.append({"role": role, "content": [{"type": "text", "text": " ".join(words(rng, count))}]})
    found[0]["content"].insert(0, {"type": "image"})
    return found


def _conversation(bench: Bench, number: int) -> dict[str, Any]:
    return {"jpg": _photo(bench, number), "json": {"messages": messages(number)}}


def _annotated(bench: Bench, number: int) -> dict[str, Any]:
    """Seven objects of 24 corners each, as in an average image of COCO's."""
    rng, objects = np.random.default_rng(number), []
    labels, angles = (
        Image.new("L", Image.open(_photo(bench, number)).size),
        np.linspace(0, 2 * np.pi, 24, endpoint=False),
    )
    for label in rng.integers(1, 80, 7).tolist():
        radii = rng.uniform(0.03, 0.3) * min(labels.size) * rng.uniform(0.8, 1.2, (24, 1))
        corners = (
            (rng.uniform(0.1, 0.9, 2) * labels.size + radii * np.column_stack([np.cos(angles), np.sin(angles)]))
            .clip(0, labels.size)
            .round(2)
        )
        ImageDraw.Draw(labels).polygon(corners.ravel().tolist(), label)
        objects.append(
            {
                "bbox": [*corners.min(axis=0), *np.ptp(corners, axis=0)],
                "category_id": label,
                "segmentation": corners.reshape(1, -1),
            }
        )
    return {"jpg": _photo(bench, number), "json": {"objects": objects}, "seg.png": labels}


def large_photo(bench: Bench, number: int, **options: Any) -> bytes:
    """12 megapixels: sixteen photos at about twice their size, which gives a camera's bytes a pixel."""
    image = Image.new("RGB", _LARGE)
    for tile in range(16):
        with Image.open(_photo(bench, 16 * number + tile + number // 6)) as photo:
            corner = tile % 4 * _TILE[0], tile // 4 * _TILE[1]
            image.paste(photo.convert("RGB").resize(_TILE, Image.Resampling.BICUBIC), corner)
    image.save(content := io.BytesIO(), "JPEG", quality=92, **options)
    return content.getvalue()


def _large(bench: Bench, number: int) -> dict[str, Any]:
    return {"jpg": large_photo(bench, number), "cls": number}


def _camera(bench: Bench, number: int) -> dict[str, Any]:
    return {"jpg": large_photo(bench, number, restart_marker_rows=1), "cls": number}


def _fourm(members: Any, bench: Bench, number: int) -> dict[str, Any]:
    """The demo's modalities, with a photo in place of the drawing and embeddings of T5's size."""
    found, rng = members(number), np.random.default_rng(number)
    with Image.open(_photo(bench, number)) as photo:
        found |= {"rgb.jpg": distinct_photo(bench, number), "crop_settings.npy": fourm.crop_settings(photo.size, rng)}
    found["caption.txt"] = caption(number)
    if "t5_caption.npz" in found:
        valid = np.arange(77)[None] < found["t5_caption.npz"]["mask_valid"].size
        np.savez(content := io.BytesIO(), emb=rng.random((1, 77, 4096), np.float32), mask_valid=valid)
        found["t5_caption.npz"] = content.getvalue()
    return found


def _page(bench: Bench, number: int) -> dict[str, Any]:
    rng, image, rows = np.random.default_rng(number), Image.new("RGB", (850, 1100), "white"), []
    draw, font, (x, y) = ImageDraw.Draw(image), ImageFont.load_default(15), (70.0, 80)
    for word in words(rng, 300):
        x, y = (70, y + 40) if x > 700 else (x, y)
        draw.text((x, y), word, "black", font)
        rows.append(
            [word, *(1000 * np.array(draw.textbbox((x, y), word, font)) // (image.size * 2)).astype(int).tolist()]
        )
        x += font.getlength(word) + 13
    table = {
        name: {str(n): row[i] for n, row in enumerate(rows)} for i, name in enumerate(("text", "x", "y", "x2", "y2"))
    }
    return {"page_ids": [0], "0.png": image, "0.word": table, "0.image_tokens": rng.integers(0, 8192, 256).tolist()}


def sentence_ids(number: int) -> np.ndarray:
    rng = np.random.default_rng(number)
    return np.concatenate([[101], *([*rng.integers(1000, 30_000, rng.integers(40, 63)), 102] for _ in range(2))])


def _varint(number: int) -> bytes:
    return bytes([number & 0x7F | 0x80]) + _varint(number >> 7) if number > 0x7F else bytes([number])


def _field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def tfrecord(features: dict[str, bytes | list[int]]) -> bytes:
    """One `tf.train.Example`, with its length and checksums."""
    entries = b""
    for name, value in features.items():
        if isinstance(value, bytes):
            feature = _field(1, _field(1, value))
        else:
            feature = _field(3, _field(1, b"".join(map(_varint, value))))
        entries += _field(1, _field(1, name.encode()) + _field(2, feature))
    example = _field(1, entries)
    length = len(example).to_bytes(8, "little")
    return length + masked_crc(length) + example + masked_crc(example)


def _records(bench: Bench, folder: Path) -> None:
    for shard in range(SHARDS):
        with open(folder / f"{shard}.tfrecord", "wb") as file:
            for number in range(shard, 8 * bench.samples, SHARDS):
                file.write(tfrecord({"input_ids": sentence_ids(number).tolist()}))


def _sentences(bench: Bench, folder: Path) -> None:
    rng = np.random.default_rng(0)
    rows = (
        {"sentence1": " ".join(words(rng, 20)), "sentence2": " ".join(words(rng, 12)), "label": n % 2}
        for n in range(bench.samples)
    )
    (folder / "train.jsonl").write_text("\n".join(map(json.dumps, rows)))


def _example(members: Any, number: int) -> tuple[str, dict[str, Any]]:
    return f"{number:07d}", members(number)


def prepare(bench: Bench, name: str) -> None:
    """Write a set, unless it is there."""
    if not Path(bench.tokenizer).exists() and bench.tokenizer == bench.path("tokenizer.json"):
        train_tokenizer(Path(bench.tokenizer))
    if not Path(bench.path("roberta.json")).exists():
        train_tokenizers(Path(bench.path("bert.json")), Path(bench.path("roberta.json")))
    if name in videos.KINDS:
        videos.write_videos(bench.folder / name, bench.photos, name)
        if not (packed := bench.folder / f"packed {name}").exists():
            paths = sorted((bench.folder / name).rglob("*.mp4"))
            daliload.pack({"all": paths}, lambda path: (path.stem, {"mp4": path, "cls": 0}), packed, max_side=456)
        return
    if name in ("records", "sentences"):
        (folder := bench.folder / name).mkdir(exist_ok=True)
        if not (folder / ".done").exists():
            (_records if name == "records" else _sentences)(bench, folder)
            (folder / ".done").touch()
        return
    members, share = {
        "labelled": (_labelled, 1),
        "conversations": (_conversation, 1),
        "annotated": (_annotated, 4),
        "large": (_large, 15),
        "camera": (_camera, 15),
        "fourm7": (partial(_fourm, fourm.seven), 1),
        "fourm21": (partial(_fourm, fourm.twenty_one), 4),
        "pages": (_page, 4),
    }[name]
    count = max(bench.samples // share // SHARDS, 1) * SHARDS
    if not (bench.folder / name / "manifest.json").exists():
        process = partial(_example, partial(members, bench))
        daliload.pack(
            {name: range(count)},
            process,
            bench.folder,
            shard_size=count if name in ("large", "camera") else count // SHARDS,
            per_modality="fourm" in name,
        )
