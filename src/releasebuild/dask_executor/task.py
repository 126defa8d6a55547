"""A call as Dask carries it, and as a worker runs it."""

import pickle
import time
from collections.abc import Callable
from dataclasses import dataclass

from releasebuild.api.executor import relay

_INTERVAL = 0.5


@dataclass(frozen=True)
class PickledCall:
    """A call that is made by unpickling it.

    A scheduler unpickles each task's function and arguments. Sent as `pickle.loads` and some bytes, a task asks nothing
    of the scheduler's environment, and on a worker that lacks releasebuild it fails with a plain ImportError.
    """

    call: Callable[[], object]
    key: str
    topic: str
    """Where its progress is published."""

    def __reduce__(self) -> tuple[object, ...]:
        return _run, (self.call, self.key, self.topic)


class _Cancelled(BaseException):
    """The driver has dropped the task, or died."""


def _run(call: Callable[[], object], key: str, topic: str) -> bytes:
    """The result is pickled here, so that Dask need not search it for things of its own."""
    from distributed import Reschedule, get_worker

    worker = get_worker()
    task, done, due = worker.state.tasks[key], 0, time.monotonic() + _INTERVAL

    def progress(advance: int) -> None:
        nonlocal done, due
        if task.state == "cancelled":  # Dask itself lets such a task run to its end
            raise _Cancelled
        done += advance
        if advance and time.monotonic() >= due:
            due = time.monotonic() + _INTERVAL
            worker.log_event(topic, (key, done))

    token = relay.set(progress)
    try:
        return pickle.dumps(call())
    except _Cancelled:
        raise Reschedule from None  # Dask drops the task, unless it has come to want it again
    finally:
        relay.reset(token)
