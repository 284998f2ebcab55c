"""`pipe:` commands."""

import os
import select
import subprocess
import tempfile
from collections.abc import Iterator

from daliload.base.errors import DataError
from daliload.base.parallel.processes import kill_tree
from daliload.base.parallel.waiting import wait_for
from daliload.sources.storage.urls import shown

_NOT_RUN = (126, 127)  # the shell's statuses for a command that it cannot start


def read_pipe(url: str, timeout: float) -> Iterator[bytes]:
    # A shell command is what `pipe:` means. `Remote` runs only those that the user has given or allowed.
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(url[5:], shell=True, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors) as run,
    ):
        assert run.stdout
        (output := select.poll()).register(run.stdout)

        def subject() -> str:
            return f"The command for {shown(url)}"

        def ended(seconds: float) -> bool:
            try:
                run.wait(seconds)
            except subprocess.TimeoutExpired:
                return False
            return True

        try:
            while True:
                wait_for(lambda seconds: output.poll(1000 * seconds), timeout, subject)
                if not (piece := os.read(run.stdout.fileno(), 1 << 20)):
                    break
                yield piece
            wait_for(ended, timeout, subject)
        finally:
            if run.poll() is None:
                kill_tree(run.pid)
        if run.returncode in _NOT_RUN:
            raise DataError(f"{subject()} cannot be started (exit status {run.returncode}). Check the program's name.")
        if run.returncode:
            errors.seek(0)
            raise OSError(f"exit status {run.returncode}: {errors.read()[-300:].decode(errors='replace').strip()}")
