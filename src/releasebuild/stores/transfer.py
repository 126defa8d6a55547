"""How calls to a store are made: side by side, with a bar, and again after a passing fault."""

from __future__ import annotations

import random
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import TypeVar

from releasebuild.api.store import Store, StoreError
from releasebuild.engine.executors.threads import POLL_SECONDS, Pool
from releasebuild.engine.report.events import Meter, Progress, Reporter

Item = TypeVar("Item")
Value = TypeVar("Value")

JOBS = 8
RETRIES = 5
FIRST_DELAY = 0.25
LONGEST_DELAY = 330
"""The Hub counts requests over five minutes."""


class Transfer:
    """The work on one destination or source, which messages and bars call `label`."""

    def __init__(self, label: str, reporter: Reporter, jobs: int | None = None) -> None:
        self.label = label
        self.reporter = reporter
        self._jobs = jobs or JOBS

    def each(
        self, activity: str, function: Callable[[Item, Progress], Value], items: Sequence[Item], total: int = 0
    ) -> list[Value]:
        """The results for all items, which are started in order. The first error stops the others."""
        stop = threading.Event()
        meter = Meter(self.reporter, self.label, activity, [stop])
        meter.extend(total)
        waiting = iter(list(enumerate(items)))
        results: dict[int, Value] = {}
        errors: list[BaseException] = []

        def work() -> None:
            try:
                for index, item in waiting:
                    meter.advance()
                    results[index] = function(item, meter.advance)
            except BaseException as error:
                errors.append(error)
                stop.set()

        try:
            with Pool(self._jobs) as pool:
                for worker in [pool.submit(work) for _ in items[: self._jobs]]:
                    pool.result(worker)
        finally:
            stop.set()
        if errors:
            raise errors[0]
        return [results[index] for index in range(len(items))]

    def note(self, text: str, *, detail: bool = False) -> None:
        self.reporter.note(self.label, text, detail=detail)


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


def stream(store: Store, name: str, progress: Progress = no_progress, offset: int = 0) -> Iterator[bytes]:
    """A file's bytes. After a dropped connection it carries on where it was."""
    attempt = 0
    while True:
        try:
            for chunk in store.read(name, offset):
                offset += len(chunk)
                attempt = 0 if chunk else attempt
                progress(len(chunk))
                yield chunk
            return
        except StoreError as error:
            back_off(error, attempt, progress)
            attempt += 1
