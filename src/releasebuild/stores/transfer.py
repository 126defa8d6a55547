"""How calls to a store are made: in parallel, and again after a temporary fault."""

from __future__ import annotations

import random
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import TypeVar

from releasebuild.api.store import FileState, Progress, Store, StoreError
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
    function: Callable[[Item, Progress], Value], items: Sequence[Item], progress: Progress, jobs: int = JOBS
) -> list[Value]:
    """The results for all items, which are started in order. The first error stops the others."""
    stop = threading.Event()
    waiting = iter(list(enumerate(items)))
    results: dict[int, Value] = {}
    errors: list[BaseException] = []

    def advance(count: int) -> None:
        if stop.is_set():
            raise _Cancelled
        progress(count)

    def work() -> None:  # one loop for each thread, as a future for each file costs more than hashing a small one
        try:
            for index, item in waiting:
                advance(0)
                results[index] = function(item, advance)
        except BaseException as error:
            errors.append(error)
            stop.set()

    try:
        with Pool(jobs) as pool:
            for worker in [pool.submit(work) for _ in items[:jobs]]:
                pool.result(worker)
    finally:
        stop.set()
    if errors:
        raise errors[0]
    return [results[index] for index in range(len(items))]


def no_progress(_: int) -> None:
    pass


def retrying(call: Callable[[], Value], progress: Progress = no_progress) -> Value:
    attempts = count()
    while True:
        try:
            return call()
        except StoreError as error:
            back_off(error, next(attempts), progress)


def back_off(error: StoreError, attempt: int, progress: Progress) -> None:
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
            back_off(error, attempt, progress)
            attempt += 1
