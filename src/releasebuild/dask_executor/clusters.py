"""Where the scheduler comes from: somebody else's cluster, or one that lives as long as the build."""

from __future__ import annotations

import asyncio
import threading
from contextlib import suppress
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from typing import Any, Protocol

from releasebuild.dask_executor.logs import silence
from releasebuild.engine.executors.process import WorkerProcess
from releasebuild.engine.report.events import Progress, Stopped
from releasebuild.engine.report.failures import WorkerLostError

# Dask always serves HTTP, dashboard or not, and by default on every interface.
_LOOPBACK: dict[str, Any] = {"host": "127.0.0.1", "protocol": "tcp", "port": 0, "dashboard_address": "127.0.0.1:0"}
_SETTINGS: dict[str, object] = {
    "distributed.scheduler.http.routes": [],
    "distributed.scheduler.idle-timeout": None,
    "distributed.scheduler.worker-ttl": None,
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
}


class Cluster(Protocol):
    def start(self) -> str:
        """The scheduler's address."""

    def close(self) -> None:
        """May be called from any thread, also during `start`."""


@dataclass(frozen=True)
class JoinedCluster:
    address: str

    def start(self) -> str:
        return self.address

    def close(self) -> None:
        """It is not ours to stop."""


class LocalCluster:
    """A scheduler and workers of one thread, each in a process that ends with the driver, however that ends.

    Dask's class of this name runs the caller's main script again in each worker, and takes seconds to stop a busy one.
    """

    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._mutex = threading.Lock()
        self._processes: list[WorkerProcess] = []
        self._scratch: TemporaryDirectory[str] | None = None
        self._closed = False

    def start(self) -> str:
        with self._mutex:
            self._require_open()
            self._scratch = TemporaryDirectory(prefix="releasebuild-dask-", ignore_cleanup_errors=True)
        address = self._spawn().call(_start_scheduler, self._scratch.name, self._require_open)
        if isinstance(address, Exception):
            raise WorkerLostError(f"a local Dask scheduler cannot start: {address}")
        for _ in range(self._workers):
            threading.Thread(target=self._keep_worker, args=(address, self._scratch.name), daemon=True).start()
        return address

    def close(self) -> None:
        with self._mutex:
            self._closed = True
        for process in self._processes:
            process.kill()
        if self._scratch is not None:
            self._scratch.cleanup()

    def _keep_worker(self, address: str, scratch: str) -> None:
        """Replace a worker that dies. One that cannot start, or has lost the scheduler, returns and is not replaced."""
        with suppress(Stopped, OSError):
            while True:
                with suppress(WorkerLostError):
                    return self._spawn().call(_run_worker, (address, scratch), self._require_open)

    def _spawn(self) -> WorkerProcess:
        with self._mutex:
            self._require_open()
            self._processes.append(WorkerProcess())
            return self._processes[-1]

    def _require_open(self, advance: int = 0) -> None:
        if self._closed:
            raise Stopped


def _start_scheduler(scratch: str, progress: Progress) -> str | Exception:
    """Return its address and leave it running, or return why it cannot start."""

    async def start() -> str:
        _configure(scratch)
        from distributed import Scheduler

        scheduler = await Scheduler(dashboard=False, **_LOOPBACK)
        return str(scheduler.address)

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        return asyncio.run_coroutine_threadsafe(start(), loop).result()
    except Exception as error:
        return error


def _run_worker(where: tuple[str, str], progress: Progress) -> None:
    address, scratch = where

    async def work() -> None:
        _configure(scratch)
        from distributed import Worker

        worker = await Worker(address, nthreads=1, memory_limit=0, dashboard=False, **_LOOPBACK)
        await worker.finished()

    with suppress(Exception):  # the driver reports a cluster with no workers
        asyncio.run(work())


def _configure(scratch: str) -> None:
    import dask.config

    silence()
    dask.config.set(_SETTINGS, temporary_directory=scratch)
