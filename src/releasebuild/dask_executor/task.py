"""A call as Dask carries it, and as a worker runs it."""

from __future__ import annotations

import pickle
import time
from collections.abc import Callable
from dataclasses import dataclass

from releasebuild.engine.executors.remote_call import relay
from releasebuild.engine.report.events import Stopped

_INTERVAL = 0.5


@dataclass(frozen=True)
class Parcel:
    """A call that is made by unpickling it.

    A scheduler unpickles each task's function and arguments. Sent as `pickle.loads` and some bytes, a task asks nothing
    of the scheduler's environment, and on a worker that lacks releasebuild it fails with a plain ImportError.
    """

    call: Callable[[], object]
    topic: str
    """Where its progress is published."""

    def __reduce__(self) -> tuple[object, ...]:
        return _run, (self.call, self.topic)


def _run(call: Callable[[], object], topic: str) -> bytes:
    """The result is pickled here, so that Dask need not search it for things of its own."""
    from distributed import Reschedule

    token = relay.set(_Courier(topic).progress)
    try:
        return pickle.dumps(call())
    except Stopped:
        raise Reschedule from None  # Dask drops the task, unless it has come to want it again
    finally:
        relay.reset(token)


class _Courier:
    """Publishes a long task's progress, and stops it once the driver has cancelled it or died."""

    def __init__(self, topic: str) -> None:
        from distributed import get_worker

        self._topic = topic
        self._worker = get_worker()
        self._task = self._worker.state.tasks[self._worker.get_current_task()]
        self._done = 0
        self._due = time.monotonic() + _INTERVAL

    def progress(self, advance: int) -> None:
        if self._task.state == "cancelled":
            raise Stopped
        self._done += advance
        if advance and time.monotonic() >= self._due:
            self._due = time.monotonic() + _INTERVAL
            self._worker.log_event(self._topic, (self._task.key, self._done))
