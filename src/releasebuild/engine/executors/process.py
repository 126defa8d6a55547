"""A worker process, from both ends of its pipe.

`ProcessPoolExecutor` does not serve: it runs the caller's main script again in each worker, cannot stop a running
task, carries no progress, and leaves its workers behind when the parent is killed.
"""

import gc
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import Any, cast

from releasebuild import posix
from releasebuild.api.executor import WorkerLostError
from releasebuild.engine.executors.workers import Work
from releasebuild.engine.report.events import Progress
from releasebuild.threads import Value

_INTERVAL = 0.1
_START = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"


class WorkerProcess:
    def __init__(self) -> None:
        self._pipe, far_end = Pipe()
        with far_end:
            # In a session of its own, Ctrl-C reaches only the driver, which ends it along with all that it started.
            self._process = subprocess.Popen(
                [sys.executable, f"-Xutf8={sys.flags.utf8_mode}", "-c", _START, str(far_end.fileno()), *sys.path],
                stdin=subprocess.DEVNULL,
                stdout=2,
                pass_fds=[far_end.fileno()],
                start_new_session=True,
                # Each worker is one job, so numpy's thread for every core would only cost time and memory.
                env={"OPENBLAS_NUM_THREADS": "1", **os.environ},
            )

    def call(self, function: Work[Value], argument: object, progress: Progress) -> Value:
        """If this raises, the process has ended."""
        try:
            self._pipe.send((function, argument))
            while True:
                advance, values = self._pipe.recv() if self._pipe.poll(_INTERVAL) else (0, ())
                progress(advance)
                if values:
                    return cast(Value, values[0])
        except BaseException as error:
            self.kill()
            self._pipe.close()
            if isinstance(error, EOFError | OSError):
                raise self._lost() from None
            raise

    def kill(self) -> None:
        if self._process.returncode is None:
            posix.kill_group(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def _lost(self) -> WorkerLostError:
        code = self._process.returncode
        how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
        hint = "it may have run out of memory: try a lower -j. Finished items are kept for the next build"
        return WorkerLostError(f"a worker process {how}", hint=hint)


def serve(fd: int) -> None:
    """A worker's life: calls in, progress and results out, until the driver is gone."""
    os.set_inheritable(fd, False)
    gc.set_threshold(200_000)  # as in the driver
    pipe = Connection(fd)
    calls: queue.SimpleQueue[tuple[Callable[..., Any], object]] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(pipe, calls), daemon=True).start()
    sender = _Sender(pipe)
    while True:
        function, argument = calls.get()
        value = function(argument, sender.progress)
        sys.stdout.flush()
        sender.send(value)


def _listen(pipe: Connection, calls: queue.SimpleQueue[Any]) -> None:
    try:
        while True:
            calls.put(pipe.recv())
    finally:  # the driver has died, perhaps in the middle of this worker's task
        posix.kill_group(os.getpid(), signal.SIGKILL)


class _Sender:
    """Sends progress a few times a second, however often it is reported."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self._mutex = threading.RLock()
        self._unsent = 0
        self._due = 0.0

    def progress(self, advance: int) -> None:
        with self._mutex:
            self._unsent += advance
            if self._unsent and time.monotonic() >= self._due:
                self.send()

    def send(self, *values: object) -> None:
        with self._mutex:
            self._pipe.send((self._unsent, values))
            self._unsent, self._due = 0, time.monotonic() + _INTERVAL
