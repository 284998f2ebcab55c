"""Real servers on loopback."""

import os
import threading
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Flaky(BaseHTTPRequestHandler):
    """Serves a folder. `server.faults` maps a file's name to what its next requests get: a status, or "drop"."""

    def do_HEAD(self):
        self.answer(body=False)

    def do_GET(self):
        self.answer(body=True)

    def answer(self, body):
        path = Path(self.server.folder, self.path.partition("?")[0].lstrip("/"))
        faults = self.server.faults.get(path.name)
        fault = faults.pop(0) if faults and (body or faults[0] != "drop") else None
        if isinstance(fault, int) or not path.is_file():
            self.send_error(fault if isinstance(fault, int) else 404)
            return
        content = path.read_bytes()
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if body:
            self.server.sent[path.name] += len(content)
            self.wfile.write(content[: len(content) // 2] if fault else content)

    def log_message(self, *_):
        pass


@contextmanager
def web_server(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), Flaky) as server:
        server.folder, server.faults, server.sent = folder, {}, Counter()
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
