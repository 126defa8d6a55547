"""Running a program so that it can be interrupted, and leaves no process behind."""

import os
import selectors
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from releasebuild.api.errors import StepError
from releasebuild.posix import kill_group

_POLL_SECONDS = 0.05
_GRACE_SECONDS = 0.5
_TAIL_BYTES = 8192
_TAIL_LINES = 20
_PIPE_BYTES = 1024**2
"""As much as a pipe can hold, so that one read empties it."""


class Log:
    """Keeps all that a step's programs print in one file, and passes on each line as it ends."""

    def __init__(self, root: Path, path: str, show: Callable[[list[str]], None]) -> None:
        self._location, self._path, self._show = root / path, path, show
        self._mode = "wb"
        self._unfinished = b""

    def write(self, data: bytes) -> None:
        try:
            self._location.parent.mkdir(exist_ok=True)
            with self._location.open(self._mode) as file:
                file.write(data)
        except OSError as error:
            raise StepError(f"cannot be written: {error.strerror}", file=self._path) from None
        self._mode = "ab"
        finished, _, unfinished = (self._unfinished + data).rpartition(b"\n")
        self._unfinished = unfinished[-_TAIL_BYTES:]
        self._show(_lines(finished))

    def flush(self) -> None:
        self._show(_lines(self._unfinished))
        self._unfinished = b""


def run(
    arguments: Sequence[str], folder: Path, env: Mapping[str, str], poll: Callable[[], None], log: Log
) -> subprocess.CompletedProcess[str]:
    """Run to the end, calling `poll` all along. If that raises, the program and its children are ended first."""
    log.write(b"")  # no log of an earlier build may pass for this one's
    with subprocess.Popen(
        arguments,
        cwd=folder,
        env={**os.environ, "PWD": str(folder), **env},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as process:
        try:
            tail = _follow(process, poll, log)
        finally:
            _end_group(process)
    log.flush()
    return subprocess.CompletedProcess(arguments, process.returncode, "\n".join(_lines(tail)[-_TAIL_LINES:]))


def _lines(output: bytes) -> list[str]:
    """A progress bar redraws its line after each carriage return, and only the last drawing counts."""
    lines = (line.rstrip().rpartition("\r")[2] for line in output.decode(errors="replace").split("\n"))
    return list(filter(None, lines))


def _follow(process: subprocess.Popen[bytes], poll: Callable[[], None], log: Log) -> bytes:
    """Wait for the process, not for the end of its output, which a child in the background may hold open."""
    assert process.stdout is not None
    tail = b""
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ)
        running = True
        while running:
            poll()
            running = process.poll() is None
            if selector.select(_POLL_SECONDS if running else 0):
                data = os.read(process.stdout.fileno(), _PIPE_BYTES)
                tail = (tail + data)[-_TAIL_BYTES:]
                if data:
                    log.write(data)
                else:
                    _wait(process, _POLL_SECONDS)
    return tail


def _end_group(process: subprocess.Popen[bytes]) -> None:
    """Also after a normal exit: a child that lived on could write to the output after it is hashed."""
    kill_group(process.pid, signal.SIGTERM)
    _wait(process, _GRACE_SECONDS)
    kill_group(process.pid, signal.SIGKILL)


def _wait(process: subprocess.Popen[bytes], seconds: float) -> None:
    with suppress(subprocess.TimeoutExpired):
        process.wait(seconds)
