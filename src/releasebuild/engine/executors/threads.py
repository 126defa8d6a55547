"""Threads that start on first use."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

Item = TypeVar("Item")
Value = TypeVar("Value")


class Pool:
    """A thread pool that a build with nothing to do neither starts nor imports."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._executor: ThreadPoolExecutor | None = None
        self._mutex = threading.Lock()

    def submit(self, function: Callable[..., Value], *arguments: Any) -> Future[Value]:
        with self._mutex:
            if self._executor is None:
                from concurrent.futures import ThreadPoolExecutor

                self._executor = ThreadPoolExecutor(self._threads, "releasebuild")
        return self._executor.submit(function, *arguments)

    def map(
        self, function: Callable[[Item], Value], items: Iterable[Item], lookahead: int
    ) -> Generator[Value, None, None]:
        """Yield the results in order, taking at most `lookahead` items for each thread ahead of the consumer."""
        futures: deque[Future[Value]] = deque()
        try:
            for item in items:
                futures.append(self.submit(function, item))
                while self._is_far_ahead(futures, lookahead):
                    yield futures.popleft().result()
            while futures:
                yield futures.popleft().result()
        finally:
            for future in futures:
                future.cancel()

    def close(self, *, wait: bool = True) -> None:
        """Drop what has not started."""
        if self._executor is not None:
            self._executor.shutdown(wait=wait, cancel_futures=True)

    def _is_far_ahead(self, futures: deque[Future[Value]], lookahead: int) -> bool:
        return len(futures) >= lookahead * self._threads
