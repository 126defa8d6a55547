"""Threads for a cluster, which gains and loses workers during a build."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from typing import Any

from releasebuild.engine.executors.threads import Pool, Value

_INTERVAL = 0.1


class ElasticPool(Pool):
    """Runs as many calls at once as `size` says from moment to moment.

    The one thread of the pool that it extends admits the calls in order, and gives each a thread of its own.
    """

    def __init__(self, size: Callable[[], int]) -> None:
        super().__init__(1)
        self._size = size
        self._changed = threading.Condition()
        self._running = 0
        self._closed = False

    def submit(self, function: Callable[..., Value], *arguments: Any) -> Future[Value]:
        future: Future[Value] = Future()
        admission = super().submit(self._admit, future, partial(function, *arguments))
        admission.add_done_callback(lambda dropped: dropped.cancelled() and future.cancel())
        return future

    def close(self, *, wait: bool = True) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        super().close(wait=wait)
        with self._changed:
            self._changed.wait_for(lambda: not (wait and self._running))

    def _is_far_ahead(self, futures: deque[Future[Value]], lookahead: int) -> bool:
        """Waits for the oldest result, or else for the cluster to grow."""
        while len(futures) >= lookahead * self._size():
            if wait([futures[0]], timeout=_INTERVAL).done:
                return True
        return False

    def _admit(self, future: Future[Value], call: Callable[[], Value]) -> None:
        with self._changed:
            while self._running >= self._size() and not self._closed:
                self._changed.wait(_INTERVAL)
            if self._closed:
                future.cancel()
            if future.set_running_or_notify_cancel():
                try:
                    threading.Thread(target=self._run, args=(future, call), daemon=True).start()
                    self._running += 1
                except RuntimeError as error:  # `ulimit -u` allows no more threads
                    future.set_exception(OSError(str(error)))

    def _run(self, future: Future[Value], call: Callable[[], Value]) -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)
        with self._changed:
            self._running -= 1
            self._changed.notify_all()
