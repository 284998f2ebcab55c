"""Real servers on loopback."""

import os
import re
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Flaky(BaseHTTPRequestHandler):
    """Serves a folder. `server.faults` maps a file's name to what its next requests get.

    That is a status, with headers if it is a pair; "drop" for half the body; or bytes in the body's place.
    """

    def do_HEAD(self):
        self.answer(body=False)

    def do_GET(self):
        self.answer(body=True)

    def answer(self, body):
        path = Path(self.server.folder, self.path.partition("?")[0].lstrip("/"))
        self.server.requests.append((self.command, self.path, self.headers))
        faults = self.server.faults.get(path.name)
        fault = faults.pop(0) if faults and (body or not isinstance(faults[0], str | bytes)) else None
        fault = self.server.route(self) or fault
        if isinstance(fault, int | tuple) or not path.is_file():
            self.reply(*fault if isinstance(fault, tuple) else (fault if isinstance(fault, int) else 404, {}))
            return
        content, status, headers = fault if isinstance(fault, bytes) else path.read_bytes(), 200, {}
        if self.server.ranges and (asked := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")):
            start, end = int(asked[1]), int(asked[2] or len(content) - 1)
            status, headers = 206, {"Content-Range": f"bytes {start}-{end}/{len(content)}"}
            content = content[start : end + 1]
        headers |= {"Content-Length": len(content)} if self.server.lengths else {}
        content = content[: len(content) // 2] if fault == "drop" else content
        if body:
            self.server.sent[path.name] += len(content)
        self.reply(status, headers | self.server.headers, content if body else b"")

    def reply(self, status, headers, content=b""):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def web_server(folder):
    """`route(request)` may answer with (status, headers, content) in the folder's place."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Flaky) as server:
        server.folder, server.faults, server.sent, server.requests = folder, {}, Counter(), []
        server.ranges, server.lengths, server.headers, server.route = False, True, {}, lambda _: None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def s3_server():
    """Yields the storage options that reach it."""
    from moto.server import ThreadedMotoServer

    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        yield {
            "endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
            "key": "dummy-key",
            "secret": "dummy-secret",
        }
    finally:
        server.stop()
