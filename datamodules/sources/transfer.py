"""HTTP downloads that retry and resume: pyhaul resumes transfers, and urllib3 retries requests."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyhaul
from requests import RequestException, Response, Session
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from datamodules.progress import show_progress_bar

TIMEOUT_SECONDS = 30
MAX_TRANSFER_ATTEMPTS = 20
REQUEST_RETRY = Retry(
    total=4,
    backoff_factor=0.5,
    status_forcelist=(408, 429, *range(500, 600)),
    raise_on_status=False,
    respect_retry_after_header=False,  # It may specify hours.
)
# These mean that the partial file is damaged, or that it does not match the remote file.
RESUME_ERRORS = (
    pyhaul.ControlFileError,
    pyhaul.ContentRangeError,
    pyhaul.ServerMisconfiguredError,
    FileNotFoundError,
)

logging.getLogger("pyhaul").setLevel(logging.ERROR)  # It logs a warning for every weak ETag.


class TransferError(Exception):
    """A download failed. The message is the cause, on one line."""


class _RetryingSession(Session):
    def __init__(self) -> None:
        super().__init__()
        self.headers["User-Agent"] = "headway"
        for prefix in ("http://", "https://"):
            self.mount(prefix, HTTPAdapter(max_retries=REQUEST_RETRY))

    def request(self, *arguments: Any, **options: Any) -> Response:
        options["timeout"] = TIMEOUT_SECONDS
        return super().request(*arguments, **options)


def download_file(url: str, destination: Path, is_valid: Callable[[Path], bool]) -> None:
    """Download a file atomically. The next call resumes an interrupted transfer.

    Args:
        url: The file's URL.
        destination: The path to replace. The caller must hold a lock on it.
        is_valid: Called with the downloaded file, which is discarded if it returns False.

    Raises:
        TransferError: If the download fails or is invalid after all retries.
    """
    staging_path = destination.with_name(f".{destination.name}.download")
    try:
        # A resumed file can be invalid because the remote file changed, so restart once.
        for _ in range(2):
            try:
                with show_progress_bar(f"Downloading {destination.name}") as report_progress:
                    _transfer_file(url, staging_path, report_progress)
                if is_valid(staging_path):
                    staging_path.replace(destination)
                    return
                reason = f"the download is damaged, or is not the official {destination.name}"
            except RESUME_ERRORS as error:
                reason = _describe_root_cause(error)
            for path in destination.parent.glob(f"{staging_path.name}*"):
                path.unlink()
    except (pyhaul.HaulError, OSError) as error:
        reason = _describe_root_cause(error)
    raise TransferError(reason)


def _transfer_file(url: str, path: Path, report_progress: Callable[[int, Any], None]) -> None:
    """Download `url` to `path`, resuming each time that the response body is truncated."""

    def report_state(state: pyhaul.HaulState) -> None:
        report_progress(state.valid_length, state.reported_length)

    with _RetryingSession() as session:
        for attempt in range(1, MAX_TRANSFER_ATTEMPTS + 1):
            try:
                pyhaul.haul(url, session, dest=path, on_progress=report_state)
                return
            except pyhaul.PartialHaulError as error:
                # A RequestException has already exhausted `REQUEST_RETRY`.
                is_request_error = any(
                    isinstance(cause, RequestException) for cause in _list_causes(error)
                )
                if is_request_error or attempt == MAX_TRANSFER_ATTEMPTS:
                    raise


def _list_causes(error: BaseException) -> list[BaseException]:
    cause = error.__cause__ or error.__context__
    return [error, *_list_causes(cause)] if cause else [error]


def _describe_root_cause(error: BaseException) -> str:
    cause = _list_causes(error)[-1]
    return " ".join(str(getattr(cause, "strerror", None) or cause).split()).rstrip(".")
