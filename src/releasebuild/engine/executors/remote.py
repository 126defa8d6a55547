"""Work on a plugin's executor, whose workers may be on other machines that share the file system."""

from __future__ import annotations

import os
import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, wait
from importlib import import_module
from typing import cast

from releasebuild import __version__, posix
from releasebuild.api.errors import InvalidError, Message, ReleaseError, StepError
from releasebuild.engine.events import Progress
from releasebuild.engine.executors import Argument, Value, Workers
from releasebuild.engine.failures import WorkerLostError
from releasebuild.spec.model import Spec, SpecFile
from releasebuild.spec.registry import BUILT_IN, Registry, hooks_of, importing, origin_of

MAX_IN_FLIGHT = 1024
APPEAR_SECONDS = 90
"""How long a network file system may take to show a worker's file here. NFS caches a folder for up to 60."""


def find_executor(spec: Spec, name: str) -> Executor:
    for origin, plugin in _candidates(spec, name):
        with importing(origin, "fails in releasebuild_executor", passing=ReleaseError):
            executor = hooks_of(plugin, origin).releasebuild_executor(name=name)
        if executor is not None:
            return cast(Executor, executor)
    hint = "use local, dask, or the address of a Dask scheduler such as tcp://host:8786"
    raise InvalidError(Message(f"no plugin offers the executor {name}", hint=hint))


def _candidates(spec: Spec, name: str) -> Iterator[tuple[str, object]]:
    """Local plugins, installed ones whose entry point is named after the executor or its scheme, and Dask."""
    for code in spec.local_plugins:
        yield code.origin, code.load()
    for point in Registry().entry_points(name.partition(":")[0]):
        with importing(origin_of(point)):
            plugin = point.load()
        yield origin_of(point), plugin
    yield BUILT_IN, import_module("releasebuild.engine.executors.dask")


class RemoteWorkers(Workers):
    def __init__(self, executor: Executor, spec: SpecFile, jobs: int) -> None:
        self._executor = executor
        self._spec = spec
        self.jobs = jobs
        # Twice what can run, so that no worker idles while its next task travels.
        self.slots = min(2 * getattr(executor, "slots", jobs), MAX_IN_FLIGHT)

    def run(
        self, function: Callable[[Argument, Progress], Value], argument: Argument, progress: Progress, *, isolate: bool
    ) -> Value:
        future = self._executor.submit(call, __version__, self._spec.location, pickle.dumps((function, argument)))
        try:
            while not wait([future], timeout=0.1).done:
                progress(0)
        finally:
            future.cancel()
        try:
            value, done = future.result()
        except ReleaseError:
            raise
        except Exception as error:
            hint = "finished items are kept for the next build"
            raise WorkerLostError(f"the executor lost a task: {type(error).__name__}: {error}", hint=hint) from None
        progress(done)
        return cast(Value, value)

    def await_files(self, locations: Sequence[str], progress: Progress) -> None:
        deadline = time.monotonic() + APPEAR_SECONDS
        for location in locations:
            while not os.path.exists(location):
                if time.monotonic() > deadline:
                    message = f"was written by a worker, but did not appear here within {APPEAR_SECONDS} seconds"
                    raise StepError(message, file=location, hint="the output must be on the shared file system")
                progress(0)
                time.sleep(0.1)

    def close(self) -> None:
        self._executor.shutdown(wait=False)


def call(version: str, spec: str, work: bytes) -> tuple[object, int]:
    """Runs on a worker. Every version keeps this signature, so that a mismatch gets an error rather than a crash."""
    worker = f"the worker on {posix.host_name()}"
    if version != __version__:
        hint = "install the same version on every machine"
        raise StepError(f"{worker} has releasebuild {__version__}, and this machine has {version}", hint=hint)
    if not os.path.exists(spec):
        raise StepError(f"{worker} cannot see {spec}", hint="every machine needs the project at the same path")
    function, argument = pickle.loads(work)
    done = 0

    def count(advance: int) -> None:
        nonlocal done
        done += advance

    return function(argument, count), done
