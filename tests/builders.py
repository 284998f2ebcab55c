"""Small data sets and loaders for the tests."""

import io
import json
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import ExifTags, Image, ImageFilter

import daliload
from daliload.base.arrays import leaves
from daliload.cli.grammar import as_override
from daliload.loader.gathering import map_tensors

FIXTURES = Path(__file__).parent / "fixtures"
ROOT = Path(__file__).parent.parent


def fixture(name):
    return json.loads((FIXTURES / name).read_text())


def photo(seed, width=48, height=40):
    """Detail at several scales, as a photo has."""
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(0, 256, (5, 6, 3), dtype=np.uint8)).resize((width, height), Image.BICUBIC)
    fine = Image.fromarray(rng.integers(0, 256, (height, width, 3), dtype=np.uint8)).filter(ImageFilter.BoxBlur(1))
    return Image.blend(coarse, fine, 0.4)


def encoded(image, format="JPEG", **options):
    image.save(out := io.BytesIO(), format, **options)
    return out.getvalue()


def npy(array, **options):
    np.lib.format.write_array(out := io.BytesIO(), np.asanyarray(array), **options)
    return out.getvalue()


def as_bytes(value):
    if isinstance(value, bytes):
        return value
    if isinstance(value, np.ndarray):
        return npy(value)
    if isinstance(value, Image.Image):
        return encoded(value, "PNG")
    return (value if isinstance(value, str) else json.dumps(value)).encode()


def write_tar(path, members, mode="w", **options):
    """`members` maps names to values, or is a list of such pairs."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode, **options) as tar:
        for name, value in members.items() if isinstance(members, dict) else members:
            info, content = tarfile.TarInfo(name), as_bytes(value)
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return str(path)


def labelled(numbers):
    """Members of samples whose label is their number."""
    return {f"{n:04d}.{ext}": value for n in numbers for ext, value in (("jpg", encoded(photo(n))), ("cls", n))}


def write_shards(folder, counts, members=labelled):
    ends = np.cumsum(counts).tolist()
    for shard, (count, end) in enumerate(zip(counts, ends, strict=True)):
        write_tar(Path(folder, f"shard-{shard:03d}.tar"), members(range(end - count, end)))
    return str(folder)


def write_samples(path, samples):
    """One tar from a list of {member name: value}."""
    return write_tar(path, {f"{n:04d}.{name}": value for n, one in enumerate(samples) for name, value in one.items()})


def numbered(numbers):
    return {f"{n:04d}.cls": n for n in numbers}


class Numbers(daliload.Recipe):
    """Each sample's number, and a random draw that stands in for its masks."""

    fields = {"number": daliload.Field("cls")}

    def plan(self, samples, random):
        return {"label": samples.integers("number"), "draw": random.integers("draw", 2**40)}


def small(**overrides):
    return daliload.preset("classification", **{"size": 16, **overrides})


def load(source, recipe=None, **options):
    defaults = {"batch_size": 4, "num_workers": 0, "num_threads": 1, "device": "cpu", "with_info": True}
    return daliload.Loader(source, recipe or small(), **defaults | options)


def joined(batches):
    """Batches as one flat dict, whose keys are joined by slashes."""
    columns = {}
    for batch in batches:
        for path, value in leaves(batch):
            columns.setdefault("/".join(path), []).append(value)
    return {
        key: [x for part in parts for x in part] if isinstance(parts[0], list) else torch.cat(parts)
        for key, parts in columns.items()
    }


def read(source, recipe=None, **options):
    """One epoch, unshuffled unless asked."""
    with load(source, recipe, **{"shuffle": False, "batch_size": 16, **options}) as loader:
        return joined(loader)


def with_stand_ins(source, recipe=None, **options):
    """As `read`, in whole batches, where bad samples keep their rows."""
    count = load(source, recipe, **{"drop_last": False, **options}).num_samples
    size = max(size for size in range(1, 17) if count % size == 0)
    return read(source, recipe, **{"batch_size": size, "drop_last": True, **options})


def listed(values):
    return map_tensors(torch.Tensor.tolist, values)


def assert_same(found, expected, ignore=()):
    assert found.keys() == expected.keys()
    for key in found.keys() - set(ignore):
        same = (
            torch.equal(found[key], expected[key])
            if torch.is_tensor(found[key])
            else listed(found[key]) == listed(expected[key])
        )
        assert same, (
            key,
            [row for row in range(len(found[key])) if not np.array_equal(found[key][row], expected[key][row])],
        )


def levels(pixels):
    """[C,H,W] of 0 to 1 as [H,W,C] of 0 to 255."""
    return pixels.permute(1, 2, 0).numpy() * 255


def python(*arguments, **options):
    """A new Python process, which can import the tests."""
    return subprocess.Popen([sys.executable, *map(str, arguments)], cwd=options.pop("cwd", ROOT), text=True, **options)


def run_python(*arguments, **options):
    process = python(*arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options)
    output = process.communicate()[0]
    assert process.returncode == 0, output
    return output


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)


def put(root, files):
    """Loose files, from a dict of contents or from names alone. None is a photo in the name's own format."""
    for number, (name, value) in enumerate((files if isinstance(files, dict) else dict.fromkeys(files)).items()):
        Path(root, name).parent.mkdir(parents=True, exist_ok=True)
        Path(root, name).write_bytes(picture(name, number) if value is None else as_bytes(value))
    return Path(root)


def picture(name="a.jpg", seed=0):
    return encoded(photo(seed, 16, 16), "PNG" if name.lower().endswith("png") else "JPEG")


def pictures(names):
    return {name: picture(name, number) for number, name in enumerate(names)}


class Photos(daliload.Recipe):
    fields = {"image": daliload.Field.image()}

    def plan(self, samples, random):
        return {"sizes": samples.sizes("image")}


class Captions(Photos):
    fields = Photos.fields | {"caption": daliload.Field("caption", "text", extensions=("txt", "json"))}

    def plan(self, samples, random):
        return super().plan(samples, random) | {"caption": samples.values("caption")}


def labels(source, recipe=None, **options):
    return read(source, recipe, on_error="raise", **options)["label"].tolist()


def keys(source, recipe=None, **options):
    return read(source, recipe or Photos(), on_error="raise", **options)["__key__"]


def warnings(caplog):
    return "\n".join(record.getMessage() for record in caplog.records if record.levelname == "WARNING")


def overrides_for(demo):
    """The command line that reads a demo set."""
    settings = [f"recipe.{key}={as_override(value)}" for key, value in demo.settings.items()]
    return [f"recipe={demo.preset}", f"loader.source={demo.path}", f"storage.allow_pickle={demo.pickled}", *settings]


def turned(image, orientation=6):
    """With an EXIF orientation, as a phone stores a portrait."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return encoded(image, image.format or "JPEG", exif=exif)
