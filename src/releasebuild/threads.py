"""The one pool of threads: for hashing, for `ctx.stream`, and for waiting on workers."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Future

Item = TypeVar("Item")
Value = TypeVar("Value")

# A signal that lands on another thread does not wake a waiting one, so no wait is longer than this.
POLL_SECONDS = 0.1


class Pool:
    """Unlike `ThreadPoolExecutor`, its size can follow a cluster's, and an exit never waits for its threads."""

    def __init__(self, size: int | Callable[[], int]) -> None:
        self._size = size if callable(size) else lambda: size
        self._queue: deque[tuple[Future[Any], Callable[..., Any], tuple[Any, ...]]] = deque()
        self._changed = threading.Condition()
        self._threads = 0

    def submit(self, function: Callable[..., Value], *arguments: Any) -> Future[Value]:
        from concurrent.futures import Future  # it brings `logging`, which a build with nothing to do can do without

        future: Future[Value] = Future()
        self._queue.append((future, function, arguments))
        self.grow()
        return future

    def map(
        self, function: Callable[[Item], Value], items: Iterable[Item], lookahead: int = 2
    ) -> Generator[Value, None, None]:
        """Yield the results in order, taking at most `lookahead` items for each thread ahead of the consumer."""
        futures: deque[Future[Value]] = deque()
        try:
            for item in items:
                futures.append(self.submit(function, item))
                while len(futures) >= lookahead * self._size():
                    if self._ends_soon(futures[0]):
                        yield futures.popleft().result()
            while futures:
                yield self.result(futures.popleft())
        finally:
            for future in futures:
                future.cancel()

    def result(self, future: Future[Value]) -> Value:
        while not self._ends_soon(future):
            pass
        return future.result()

    def grow(self) -> None:
        """Start as many threads as there is work and room for."""
        with self._changed:
            for _ in range(min(len(self._queue), self._size() - self._threads)):
                try:
                    threading.Thread(target=self._work, daemon=True).start()
                except RuntimeError as error:  # `ulimit -u` allows no more
                    if self._threads:
                        return
                    raise OSError(str(error)) from None
                self._threads += 1

    def close(self, *, wait: bool = True) -> None:
        """Drop what has not started."""
        with self._changed:
            while self._queue:
                self._queue.popleft()[0].cancel()
            while wait and self._threads:
                self._changed.wait(POLL_SECONDS)

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.close(wait=kind is None)

    def _ends_soon(self, future: Future[Value]) -> bool:
        from concurrent.futures import wait

        self.grow()
        return future.done() or bool(wait([future], POLL_SECONDS).done)

    def _work(self) -> None:
        while True:
            with self._changed:
                if not self._queue or self._threads > self._size():
                    self._threads -= 1
                    self._changed.notify_all()
                    return
                future, function, arguments = self._queue.popleft()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(*arguments))
                except BaseException as error:
                    future.set_exception(error)
