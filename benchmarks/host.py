"""What the host pays for a batch, which caps a node whose GPUs decode; and the pixel error on large photos."""

import io
import itertools
import json
import os
import statistics
import subprocess
import sys
import threading
from collections.abc import Iterator
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import webdataset
from PIL import Image

import daliload
from benchmarks import data, ours
from benchmarks.peers.images import turbo_loader
from benchmarks.trials import isolated

_HERE = Path(__file__).parent


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_: Any) -> None:
        pass


def probe(checkout: Path, *arguments: Any) -> Any:
    """A function of probes.py, in a new process that imports daliload from `checkout`."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(checkout), *sys.path]), "NO_PROXY": "127.0.0.1"}
    return json.loads(
        subprocess.check_output([sys.executable, _HERE / "probes.py", json.dumps(arguments)], env=environment)
    )


def _in_turns(rounds: int, calls: dict[str, tuple[Any, ...]]) -> dict[str, float]:
    found = [{name: probe(*call) for name, call in calls.items()} for _ in range(rounds)]
    return {name: statistics.median(one[name] for one in found) for name in calls}


def pixel_errors(bench: data.Bench) -> dict[str, float]:
    """The mean difference from Pillow in levels, of whole 12-megapixel photos at 224 x 224."""
    (tar,), count = bench.tars("large"), 8
    photos = itertools.islice(webdataset.WebDataset(tar, shardshuffle=False), count)
    expected = np.stack(
        [Image.open(io.BytesIO(sample["jpg"])).resize((224, 224), Image.Resampling.BILINEAR) for sample in photos]
    ).transpose(0, 3, 1, 2)
    recipe = daliload.preset("classification", crop="none", mean=0, std=1)
    batch = next(iter(daliload.Loader(tar, recipe, batch_size=count, shuffle=False, device=bench.device)))
    found = {"daliload": batch["image"].cpu()}
    if find_spec("turboloader"):
        for name, antialias in (("TurboLoader", True), ("TurboLoader, no antialiasing", False)):
            found[name] = next(iter(turbo_loader(bench, tar, count, antialias=antialias)))[0]
    return {name: float(np.abs(255 * np.asarray(pixels) - expected).mean()) for name, pixels in found.items()}


def report(bench: data.Bench, baseline: Path | None, rounds: int) -> Iterator[str]:
    for name in ("fourm7", "labelled", "large"):
        isolated(data.prepare, bench, name)
    checkouts = {"this release": _HERE.parent} | ({"the baseline": baseline.absolute()} if baseline else {})
    work = ("worker_microseconds", bench.pattern("fourm7", ours.folders("fourm7")), bench.tokenizer, bench.device)
    for name, time_ in _in_turns(rounds, {name: (path, *work) for name, path in checkouts.items()}).items():
        yield f"A worker's CPU time for a 4M-7 sample, {name}: {time_:.0f} us"
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Quiet, directory=bench.path("labelled"))) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        sources = {"local": bench.path("labelled"), "cached remote": f"http://127.0.0.1:{server.server_port}"}
        calls = {
            f"{place} data, {name}": (path, "next_milliseconds", source, bench.path("cache"), bench.device)
            for name, path in checkouts.items()
            for place, source in sources.items()
        }
        for name, time_ in _in_turns(rounds, calls).items():
            yield f"next() on {name}: {time_:.2f} ms"
        server.shutdown()
    for name, levels in isolated(pixel_errors, bench).items():
        yield f"12 megapixels, {name}: {levels:.2f} levels from Pillow"
