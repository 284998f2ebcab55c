"""Large tables, undecodable images and remote storage: python -m benchmarks.storage [--only STAGE ...]"""

import argparse
import os
import re
import statistics
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import repeat
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pyarrow.parquet

import daliload
from benchmarks import data
from benchmarks.host import probe
from benchmarks.language import caption

_STAGES = ("listing", "ranks", "undecodable", "tables")
_LISTED = 100_000
_GROUP = 1000  # rows of a Parquet row group
_RATE = 2 << 20  # bytes a second, for each connection


class _Store(BaseHTTPRequestHandler):
    """Lists many shards as S3 does, and sends one shard's bytes under any name, slowly."""

    shard = b""

    def do_HEAD(self) -> None:
        self._reply(200 if self.path.endswith(".tar") else 404, len(self.shard))

    def do_GET(self) -> None:
        query = {name: values[0] for name, values in parse_qs(urlsplit(self.path).query).items()}
        if "list-type" in query:
            self._reply(200, len(content := self._listing(query)))
            self.wfile.write(content)
        elif not self.path.endswith(".tar"):
            self._reply(404, 0)
        else:
            self._send(re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or ""))

    def _listing(self, query: dict[str, str]) -> bytes:
        start = int(query.get("continuation-token", 0))
        numbers = range(start, start + 1000) if query.get("prefix") == "set/" else ()
        entry = "<Contents><Key>set/{:06d}.tar</Key><Size>10240</Size><ETag>1</ETag></Contents>"
        more = f"<IsTruncated>true</IsTruncated><NextContinuationToken>{start + 1000}</NextContinuationToken>"
        rest = more if numbers and start + 1000 < _LISTED else ""
        return f"<ListBucketResult>{''.join(map(entry.format, numbers))}{rest}</ListBucketResult>".encode()

    def _send(self, asked: Any) -> None:
        content = self.shard[int(asked[1]) : int(asked[2]) + 1] if asked else self.shard
        self._reply(206 if asked else 200, len(content), asked and f"bytes {asked[1]}-{asked[2]}/{len(self.shard)}")
        with suppress(ConnectionError):
            for start in range(0, len(content), _RATE // 8):
                time.sleep(min(len(content) - start, _RATE // 8) / _RATE)
                self.wfile.write(content[start : start + _RATE // 8])

    def _reply(self, status: int, size: int, span: str | None = None) -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(size))
        if span:
            self.send_header("Content-Range", span)
        self.end_headers()

    def log_message(self, *_: Any) -> None:
        pass


def _distinct(photos: list[bytes], number: int) -> bytes:
    """A photo with a comment of its own, so that neither Parquet nor the loader can tell that it has met it before."""
    content = photos[number % len(photos)]
    return content[:2] + b"\xff\xfe\x00\x0c%010d" % number + content[2:]


def tables(root: Path, photos: list[bytes], checkout: Path, megabytes: int) -> None:
    """The data is written in pieces, so that the benchmark itself takes little memory."""
    size, lines = megabytes * 10**6, "".join(f"{number % 7},{caption(number)}\n" for number in range(20_000))
    with open(root / "large.csv", "w") as file:
        file.write("label,sentence\n")
        file.writelines(repeat(lines, size // len(lines) + 1))

    image = partial(_distinct, photos)
    numbers = range(size * len(photos) // sum(map(len, photos)) + 1)
    schema = pyarrow.schema({"image": pyarrow.binary(), "label": pyarrow.int64()})
    with pyarrow.parquet.ParquetWriter(root / "large.parquet", schema) as writer:
        for start in numbers[::_GROUP]:
            images = list(map(image, numbers[start : start + _GROUP]))
            writer.write_table(pyarrow.table({"image": images, "label": [0] * len(images)}, schema))
    daliload.pack({"tars": numbers}, lambda n: (n, {"jpg": image(n), "cls": 0}), root, num_workers=0)
    for name in ("large.csv", "large.parquet"):
        began, memory = time.perf_counter(), probe(checkout, "indexing_mebibytes", str(root / name))
        seconds = time.perf_counter() - began
        print(f"Indexing {name}, {megabytes:,} MB: {memory:.0f} MiB above the imports, in a run of {seconds:.0f} s")
    rounds = [
        [probe(checkout, "pass_seconds", str(root / name), 1)[0] for name in ("large.parquet", "tars")]
        for _ in range(3)
    ]
    print(
        f"Images from Parquet take {statistics.median(one / other for one, other in rounds):.2f} times those from tars"
    )


def undecodable(root: Path, photos: list[bytes], checkouts: dict[str, Path]) -> None:
    def example(number: int, rate: float) -> tuple[int, dict[str, Any]]:
        content = _distinct(photos, number)
        if np.random.default_rng(number).random() < rate:
            table = content.rindex(b"\xff\xc4") + 5
            content = content[:table] + b"\xff" * 16 + content[table + 16 :]
        return number, {"jpg": content, "cls": 0}

    for name, rate in (("sound", 0), ("damaged", 0.01)):
        daliload.pack({name: range(3200)}, lambda number, rate=rate: example(number, rate), root)
    for name, checkout in checkouts.items():
        times = [
            [probe(checkout, "pass_seconds", str(root / own), 2) for own in ("damaged", "sound")] for _ in range(5)
        ]
        first, later = np.median([np.divide(*pair) for pair in times], axis=0)
        print(f"1% undecodable images, {name}: {first:.2f} times on the first pass, {later:.2f} on the next")


@contextmanager
def _serving() -> Iterator[str]:
    with ThreadingHTTPServer(("127.0.0.1", 0), _Store, False) as server:
        server.request_queue_size = 512
        server.server_bind()
        server.server_activate()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def listing(checkout: Path) -> None:
    with _serving() as url:
        for pattern in ("set", f"set/{{000000..{_LISTED - 1:06d}}}.tar"):
            seconds = probe(checkout, "start_seconds", f"s3://bucket/{pattern}", url)
            print(f"{_LISTED:,} listed shards as {pattern}: the loader is built in {seconds:.1f} s")


def ranks(root: Path, checkouts: dict[str, Path]) -> None:
    daliload.pack({"one": range(64)}, lambda n: (n, {"cls": n, "bin": bytes(1 << 16)}), root, num_workers=0)
    _Store.shard = (root / "one/shard-00000.tar").read_bytes()
    with _serving() as url:
        for name, checkout in checkouts.items():
            seconds = probe(checkout, "ranks_seconds", f"{url}/{{00..63}}.tar", str(root / name))
            print(f"Eight ranks, 64 shards of 4 MiB at 2 MiB/s a connection, {name}: {seconds:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.storage", description=__doc__)
    parser.add_argument("--photos", type=Path, help="a folder of JPEGs; without it, generated ones")
    parser.add_argument("--baseline", type=Path, help="a checkout of another release, to run beside this")
    parser.add_argument("--only", nargs="+", choices=_STAGES, default=_STAGES, help="the stages to run")
    parser.add_argument("--megabytes", type=int, default=1000, help="of each table; the disk needs six times that")
    options = parser.parse_args()
    checkouts = {"this release": Path(__file__).parent.parent}
    checkouts |= {"the baseline": options.baseline.absolute()} if options.baseline else {}
    with tempfile.TemporaryDirectory(prefix="daliload-storage-") as scratch:
        root = Path(scratch)
        os.environ.update(DALILOAD_CACHE=str(root / "cache"), AWS_EC2_METADATA_DISABLED="true")
        if not options.photos:
            data.generated_photos(root / "photos")
        photos = [path.read_bytes() for path in data.photos_in(options.photos or root / "photos")]
        if "listing" in options.only:
            listing(checkouts["this release"])
        if "ranks" in options.only:
            ranks(root, checkouts)
        if "undecodable" in options.only:
            undecodable(root, photos, checkouts)
        if "tables" in options.only:
            tables(root, photos, checkouts["this release"], options.megabytes)


if __name__ == "__main__":
    main()
