"""Work on a plugin's executor, whose workers may be on other machines that share the file system."""

import os
import pickle
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, Executor, Future
from concurrent.futures import TimeoutError as NotYet
from contextlib import contextmanager, suppress
from itertools import chain
from typing import cast

from releasebuild.api.errors import InvalidError, Message, ReleaseError
from releasebuild.api.executor import FILE_TIMEOUT, WorkerLostError
from releasebuild.engine.executors.remote_call import SAME_INSTALL, SharedFile, installation, run_call
from releasebuild.engine.executors.workers import Work, Workers
from releasebuild.engine.files.stamps import Stamp, Stamps
from releasebuild.engine.report.events import Progress
from releasebuild.plugins.code import BUILT_IN, Code
from releasebuild.plugins.registry import candidates, loaded, offers, plugin_error
from releasebuild.spec.model import Spec
from releasebuild.threads import Pool, Value

_DASK = Code(BUILT_IN, "releasebuild.dask_executor", "")
_MOST_IN_FLIGHT = 1024
# Quick items travel in batches, so a few more calls than can run hide the time on the way. Many more would all be
# sent before the first result tells how large a batch should be.
_TRAVELLING = 4
_INTERVAL = 0.2


def _find_executor(spec: Spec, name: str, jobs: int) -> Executor:
    plugins = chain(candidates(spec.local_plugins, name.partition(":")[0]), loaded([_DASK]))
    for origin, executor in offers(plugins, "releasebuild_executor", name=name, jobs=jobs):
        if not (hasattr(executor, "submit") and hasattr(executor, "shutdown")):
            hint = "return a concurrent.futures.Executor, or None for a name that is not the plugin's"
            raise plugin_error(origin, f"returns {executor!r} from releasebuild_executor", hint)
        return cast(Executor, executor)
    hint = "use local, dask, or the address of a Dask scheduler such as tcp://host:8786"
    raise InvalidError(Message(f"no plugin offers the executor {name}", hint=hint))


class RemoteWorkers(Workers):
    def __init__(self, spec: Spec, executor: str, jobs: int) -> None:
        super().__init__(jobs)
        self._executor = _find_executor(spec, executor, jobs)
        self._locate = spec.file.locate
        self._installation = installation()
        self._file_timeout = FILE_TIMEOUT.seconds()
        # The spec stands for the project's folder. It has been read, so editing it meanwhile does no harm.
        stamp = Stamp.of(os.stat(spec.file.location))
        self._spec = SharedFile.of(spec.file.location, stamp, self._file_timeout)._replace(size_and_time=None)

    @property
    def slots(self) -> int:
        return getattr(self._executor, "slots", self.jobs)

    def pool(self) -> Pool:
        # Twice what can run, so that each worker has its next task at hand.
        return Pool(lambda: min(2 * self.slots + _TRAVELLING, _MOST_IN_FLIGHT))

    def run(self, work: Work[Value], argument: object, progress: Progress, *, reads: Stamps, isolate: bool) -> Value:
        files = [SharedFile.of(self._locate(path), reads[path], self._file_timeout) for path in reads]
        call = pickle.dumps((work, argument, [self._spec, *files]))
        with _blaming_executor():
            future = self._executor.submit(run_call, self._installation, call)
        shown = _follow(future, progress)
        with _blaming_executor():
            value, done = future.result()
        progress(done - shown)
        return cast(Value, value)

    def await_files(self, locations: Sequence[str], progress: Progress) -> None:
        for location in locations:
            if fault := SharedFile(location, self._file_timeout).fault(progress):
                message = f"a worker wrote {location}, which after {self._file_timeout:g} s is not here: {fault}"
                hint = f"put the output on the shared file system; if that is slow, raise {FILE_TIMEOUT.variable}"
                raise WorkerLostError(message, hint=hint)

    def close(self) -> None:
        self._executor.shutdown(wait=False)


def _follow(future: Future[Value], progress: Progress) -> int:
    """Wait for a task, and return the progress that was passed on meanwhile. If `progress` raises, cancel it."""
    shown = 0
    try:
        while not future.done():
            done = getattr(future, "bytes_done", 0)
            progress(done - shown)
            shown = done
            with suppress(NotYet, CancelledError):
                future.exception(_INTERVAL)
    finally:
        future.cancel()
    return shown


@contextmanager
def _blaming_executor() -> Iterator[None]:
    """A task returns its own errors as a value, so whatever is raised is the fault of where it ran."""
    try:
        yield
    except ReleaseError:
        raise
    except ImportError as error:
        raise WorkerLostError(f"a worker cannot import releasebuild: {error}", hint=SAME_INSTALL) from None
    except Exception as error:
        hint = "finished items are kept for the next build"
        raise WorkerLostError(f"the executor lost a task: {error!r}", hint=hint) from None
