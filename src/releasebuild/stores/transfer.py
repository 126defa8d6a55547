"""How calls to a store are made: in parallel, and again after a temporary fault."""

import random
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import count
from typing import TypeVar

from releasebuild.api.store import Checksum, FileState, Progress, Store, StoreError
from releasebuild.threads import POLL_SECONDS, Pool

Item = TypeVar("Item")
Value = TypeVar("Value")

JOBS = 8
RETRIES = 5
FIRST_DELAY = 0.25
LONGEST_DELAY = 330
"""The Hub counts requests over five minutes."""


class _Cancelled(BaseException):
    """Ends the work on one item, because another has failed."""


def in_parallel(
    function: Callable[[Item, Progress], Value], sizes: Mapping[Item, int], progress: Progress, jobs: int = JOBS
) -> dict[Item, Value]:
    """The result for each key of `sizes`. The first error stops the others."""
    stop = threading.Event()
    waiting = iter(sorted(sizes, key=sizes.__getitem__, reverse=True))  # so that no large one is left alone at the end
    results: dict[Item, Value] = {}
    errors: list[BaseException] = []

    def advance(count: int) -> None:
        if stop.is_set():
            raise _Cancelled
        progress(count)

    def work() -> None:  # one loop for each thread, as a future for each file costs more than hashing a small one
        try:
            for item in waiting:
                advance(0)
                results[item] = function(item, advance)
        except BaseException as error:
            errors.append(error)
            stop.set()

    try:
        with Pool(jobs) as pool:
            for worker in [pool.submit(work) for _ in range(min(jobs, len(sizes)))]:
                pool.result(worker)
    finally:
        stop.set()
    if errors:
        raise errors[0]
    return {item: results[item] for item in sizes}


def no_progress(_: int) -> None:
    pass


def retrying(call: Callable[[], Value], progress: Progress = no_progress) -> Value:
    attempts = count()
    while True:
        try:
            return call()
        except StoreError as error:
            _back_off(error, next(attempts), progress)


def _back_off(error: StoreError, attempt: int, progress: Progress) -> None:
    """Wait for the next attempt, or raise an error that no caller further out retries."""
    if error.retry_after is None:
        raise error
    if attempt >= RETRIES:
        raise StoreError(f"{error} (tried {attempt + 1} times)", hint=error.hint)
    if error.retry_after > LONGEST_DELAY:
        raise StoreError(f"{error} (the server asks to wait {error.retry_after:.0f} s)", hint="try again later")
    until = time.monotonic() + max(error.retry_after, FIRST_DELAY * 2**attempt * random.uniform(0.5, 1))
    while (left := until - time.monotonic()) > 0:
        progress(0)
        time.sleep(min(left, POLL_SECONDS))


def stream(
    store: Store, name: str, progress: Progress = no_progress, offset: int = 0, state: FileState | None = None
) -> Iterator[bytes]:
    """A file's bytes. After a dropped connection it carries on where it was."""
    attempt = 0
    while True:
        try:
            for chunk in store.read_state(name, offset, state) if state else store.read(name, offset):
                offset += len(chunk)
                attempt = 0 if chunk else attempt
                progress(len(chunk))
                yield chunk
            return
        except StoreError as error:
            _back_off(error, attempt, progress)
            attempt += 1


def digest_of(store: Store, name: str, progress: Progress, like: Checksum | None = None) -> str | None:
    """A file's SHA-256, or its digest of the same kind as `like`. None if there is no such file."""
    with suppress(FileNotFoundError):
        return (like or Checksum("")).compute(stream(store, name, progress))
    return None
