"""When a failed request is made again. A fault is retried and then raised, never taken for bad data."""

import logging
import random
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

from daliload.base.errors import DataError, printable
from daliload.sources.storage.downloads import CacheTooSmallError, NoRoomError
from daliload.sources.storage.urls import scrubbed, shown

_Result = TypeVar("_Result")
_log = logging.getLogger("daliload")
_FIRST_PAUSE, _LONGEST_PAUSE, _LONGEST_ASKED = 0.25, 30.0, 3600.0
# S3's reply to HEAD has no body, and so says only Bad Request.
_EXPIRED = re.compile(r"ExpiredToken|TokenRefresh|token has expired|^TokenRetrieval|invalid_grant|22\] Bad Request")
_NO_CREDENTIALS = ("NoCredentialsError", "PartialCredentialsError", "DefaultCredentialsError", "GatedRepoError")


class NetworkError(DataError):
    """A remote file could not be had. No sample is to blame, so none is skipped."""

    def __init__(self, message: str, denied: bool = False) -> None:
        super().__init__(message)
        self.denied = denied


class Attempts:
    """The failures of one request."""

    def __init__(self, url: str, patience: float, secrets: Sequence[str], log_in: Callable[[], None]) -> None:
        """It is given up after `patience` seconds. `log_in` has the next request look for its credentials anew."""
        self._url = url
        self._patience = patience
        self._secrets = secrets
        self._log_in = log_in
        self.progressed()

    def progressed(self) -> None:
        self._failures = 0
        self._paused = 0.0
        self._since = 0.0
        self._renewed = False

    def run(self, action: Callable[[], _Result]) -> _Result:
        while True:
            try:
                return action()
            except Exception as error:  # Each back end has error classes of its own.
                self.failed(error)

    def failed(self, error: Exception) -> None:
        """Pause, or raise. A missing file is final."""
        if isinstance(error, DataError | NoRoomError | CacheTooSmallError | BlockingIOError):
            raise error
        cause = printable(scrubbed(f"{type(error).__name__}: {error}", list(self._secrets)))
        name = shown(self._url)
        if any(_EXPIRED.search(f"{type(own).__name__} {own}") for own in _causes(error)):
            if self._renewed or self._url.startswith("pipe:"):
                raise NetworkError(
                    f"The credentials for {name} have expired, or do not fit ({cause}). Renew them, and resume."
                ) from None
            self._renewed = True
            self._log_in()
            return
        if _is_refusal(error):
            raise NetworkError(f"Access to {name} was refused ({cause}). Check the credentials.", True) from None
        if isinstance(error, FileNotFoundError):
            raise error
        now = time.monotonic()
        self._failures = self._failures + 1
        self._since = self._since or now
        spent = max(self._paused, now - self._since)
        if spent >= self._patience:
            raise NetworkError(
                f"{name} could not be read in {self._failures} tries ({cause}). "
                "Check the connection and resume the run, or raise the source's `retry_seconds`."
            ) from None
        # The jitter keeps ranks from coming back all at once. It is not drawn from the user's own generator.
        longest = min(_FIRST_PAUSE * 2 ** min(self._failures - 1, 30), _LONGEST_PAUSE)
        pause = longest * random.SystemRandom().uniform(0.5, 1) + _asked_pause(error)
        _log.warning("Reading %s failed (%s); trying again in %.2g s.", printable(name), cause, pause)
        time.sleep(pause)
        self._paused += pause


def _causes(error: BaseException | None) -> Iterator[Any]:
    while error:
        yield error
        error = error.__cause__


def _is_refusal(error: Exception) -> bool:
    """aiohttp has `status`, gcsfs `code` or a bare OSError, and the Hub a `response`."""
    for own in _causes(error):
        status = getattr(getattr(own, "response", None), "status_code", None)
        if {getattr(own, "status", None), status, own.__dict__.get("code")} & {401, 403}:
            return True
        if (
            isinstance(own, PermissionError)
            or str(own).startswith("Forbidden: ")
            or type(own).__name__ in _NO_CREDENTIALS
        ):
            return True
    return False


def _asked_pause(error: Exception) -> float:
    """The seconds of the reply's `Retry-After`, which may be a date."""
    for own in _causes(error):
        response = getattr(own, "response", own)
        is_boto = isinstance(response, dict)
        headers = (
            response.get("ResponseMetadata", {}).get("HTTPHeaders") if is_boto else getattr(response, "headers", None)
        )
        if value := (headers or {}).get("retry-after", "").strip():
            with suppress(ValueError, OverflowError):
                seconds = float(value) if value[0].isdigit() else parsedate_to_datetime(value).timestamp() - time.time()
                return min(max(seconds, 0.0), _LONGEST_ASKED)
    return 0.0
