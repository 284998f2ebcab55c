"""When a failed request is made again. A fault is retried and then raised, never taken for bad data."""

import logging
import random
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple, TypeVar

from daliload.base.errors import DataError, printable, spelt
from daliload.base.parallel.threads import Threads, check_wanted
from daliload.base.secrecy import scrubbed
from daliload.sources.storage.downloads import CacheTooSmallError, NoRoomError
from daliload.sources.storage.urls import shown

_Result = TypeVar("_Result")
_log = logging.getLogger("daliload")
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0
_NO_TIME = 0.01
_LAST_TRY = 3.0
# S3's reply to HEAD has no body, and so says only Bad Request.
_EXPIRED = re.compile(r"ExpiredToken|TokenRefresh|token has expired|^TokenRetrieval|invalid_grant|22\] Bad Request")
_NO_CREDENTIALS = ("NoCredentialsError", "PartialCredentialsError", "DefaultCredentialsError", "GatedRepoError")


class Limits(NamedTuple):
    """In seconds. A request is given up at the earlier of the two."""

    retry_seconds: float  # from its first failure
    timeout: float  # from its last byte


class NetworkError(DataError):
    """A remote file could not be had. No sample is to blame, so none is skipped."""

    def __init__(self, message: str, denied: bool = False) -> None:
        super().__init__(message)
        self.denied = denied


class Attempts:
    """The tries of one request, under one deadline. Each byte that arrives sets that anew."""

    def __init__(self, url: str, limits: Limits, secrets: Sequence[str], log_in: Callable[[], None]) -> None:
        """`log_in` has the next request look for its credentials anew."""
        self._url = url
        self._limits = limits
        self._secrets = secrets
        self._log_in = log_in
        self.progressed()

    def progressed(self) -> None:
        check_wanted()
        self._failures = 0
        self._paused = 0.0
        self._progressed_at = time.monotonic()
        self._first_failed_at = 0.0
        self._renewed = False

    def seconds_left(self) -> float:
        """For one try, which always gets a moment."""
        left = self._limits.timeout - self._since(self._progressed_at)
        if self._failures:
            left = min(left, self._limits.retry_seconds - self._since(self._first_failed_at))
        return max(left, min(self._limits.timeout / 4, _LAST_TRY))

    def in_time(self, action: Callable[[], _Result]) -> _Result:
        """For a library's call, which may hang or retry for as long as it likes."""
        with Threads(1, "daliload-request") as thread:
            return thread.submit(action).result(self.seconds_left())

    def run(self, action: Callable[[], _Result]) -> _Result:
        while True:
            try:
                return self.in_time(action)
            except Exception as error:  # Each back end has error classes of its own.
                self.failed(error)

    def run_transfer(self, transfer: Callable[[], _Result]) -> _Result:
        """For a long one, whose requests have deadlines of their own."""
        while True:
            try:
                return transfer()
            except Exception as error:
                if not self._failures:
                    self._progressed_at = time.monotonic()
                self.failed(error)

    def failed(self, error: Exception) -> None:
        """Pause, or raise. A missing file is final."""
        check_wanted()
        if isinstance(error, DataError | NoRoomError | CacheTooSmallError | BlockingIOError):
            raise error
        cause = self._cause(error)
        name = shown(self._url)
        if any(_EXPIRED.search(f"{type(inner).__name__} {inner}") for inner in _causes(error)):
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
        self._failures += 1
        self._first_failed_at = self._first_failed_at or time.monotonic()
        # The jitter keeps ranks from coming back all at once. It is not drawn from the user's own generator.
        longest = min(_FIRST_PAUSE * 2 ** min(self._failures - 1, 30), _LONGEST_PAUSE)
        pause = longest * random.SystemRandom().uniform(0.5, 1) + _asked_pause(error)
        pause = min(pause, self._seconds_to_pause(cause))
        _log.warning("Reading %s failed (%s); trying again in %.2g s.", printable(name), cause, pause)
        time.sleep(pause)
        self._paused += pause
        check_wanted()

    def _seconds_to_pause(self, cause: str) -> float:
        """Until the deadline. Raises if that has come."""
        left = {
            spelt("timeout"): self._limits.timeout - self._since(self._progressed_at),
            spelt("storage.retry_seconds"): self._limits.retry_seconds - self._since(self._first_failed_at),
        }
        for setting, seconds in left.items():
            if seconds < _NO_TIME:
                raise NetworkError(
                    f"{shown(self._url)} could not be read in {self._failures} tries ({cause}). "
                    f"Check the connection and resume the run, or raise `{setting}`."
                ) from None
        return min(left.values())

    def _since(self, moment: float) -> float:
        return max(self._paused, time.monotonic() - moment)

    def _cause(self, error: Exception) -> str:
        """A back end's message may repeat its credentials, or a query without its URL."""
        has_stalled = isinstance(error, TimeoutError)
        cause = "it has stalled" if has_stalled else scrubbed(f"{type(error).__name__}: {error}")
        cause = re.sub(r"\?[\w%.-]+=[^\s'\"]*", "", cause)
        for secret in self._secrets:
            cause = cause.replace(secret, "***")
        return printable(cause)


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
                return max(seconds, 0.0)
    return 0.0
