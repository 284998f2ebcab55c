"""Runs `daliload selftest` before a benchmark, and keeps what it prints."""

import subprocess
import sys
import threading
from pathlib import Path

_PATIENCE = 1200  # seconds


def passes(record: Path) -> bool:
    """A crash or a hang is a failure too, and the benchmark goes on after either."""
    command = [sys.executable, "-m", "daliload", "selftest"]
    with (
        record.open("w", buffering=1) as file,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process,
    ):
        deadline = threading.Timer(_PATIENCE, process.kill)
        deadline.daemon = True
        deadline.start()
        for line in process.stdout:
            print(line, end="", flush=True)
            file.write(line)
        deadline.cancel()
        if status := process.wait():
            verdict = f"The self-test has FAILED, with status {status}. The benchmark goes on."
            print(verdict, flush=True)
            print(verdict, file=file)
    return not status
