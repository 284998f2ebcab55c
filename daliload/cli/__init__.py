"""The commands. Each is imported when it runs, so that `--help` answers at once."""

import importlib
import logging
import os
import sys
import traceback
from collections.abc import Sequence

from daliload import __version__
from daliload.base.errors import DataError, printable, suggestion
from daliload.base.secrecy import scrubbed
from daliload.cli.usage import COMMANDS, command_help, overview


def main(arguments: Sequence[str] | None = None) -> int:
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if command in ("-h", "--help", "help", "--version"):
        print(f"daliload {__version__}" if command == "--version" else overview())
        return 0
    level = logging.getLogger("daliload").level
    try:
        if command not in COMMANDS:
            raise ValueError(f"There is no command {command!r}. {suggestion(command, COMMANDS)}")
        if {"-h", "--help"} & set(rest):
            print(command_help(command, rest))
            return 0
        log_to_terminal()
        return int(importlib.import_module(f"daliload.cli.{command}").main(rest))
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    except Exception as error:
        is_explained = isinstance(error, DataError | ValueError | ImportError | OSError)
        if not is_explained or os.environ.get("HYDRA_FULL_ERROR") == "1" or raised_by_users_code(error):
            sys.excepthook = _print_traceback
            raise
        print("daliload:", "\n".join(map(printable, scrubbed(str(error)).split("\n"))), file=sys.stderr)
        return 2
    finally:
        logging.getLogger("daliload").setLevel(level)


def _print_traceback(_: type, error: BaseException, __: object) -> None:
    print(scrubbed("".join(traceback.format_exception(error))), end="", file=sys.stderr)


class _AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        tqdm.write(self.format(record), sys.stderr)


def log_to_terminal() -> None:
    logger = logging.getLogger("daliload")
    if not logger.handlers:
        logger.addHandler(_AboveProgressBars())
    logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.WARNING)


def raised_by_users_code(error: BaseException) -> bool:
    """A ValueError from a user's own model is a bug of theirs, and needs its traceback."""
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    module = trace.tb_frame.f_globals.get("__name__", "") if trace else ""
    return isinstance(error, ValueError) and not module.startswith("daliload")
