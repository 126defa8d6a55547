"""A `concurrent.futures` executor on a Dask cluster.

The one that Dask offers connects before there is work, waits without end for a worker, and carries no progress.
"""

import asyncio
import logging
import pickle
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import CancelledError, Executor, Future, InvalidStateError
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from releasebuild.api.executor import WORKER_TIMEOUT, WorkerLostError
from releasebuild.dask_executor.local_cluster import ClusterProcess
from releasebuild.dask_executor.task import PickledCall

_INTERVAL = 0.25
_KEPT = "Finished items are kept for the next build"
# Those that Dask gives a level of their own. Whatever fails reaches the user as the build's own error.
_LOGGERS = ("distributed", "distributed.client", "distributed.gc", "tornado", "tornado.application")


class _Call(Future[Any]):
    bytes_done = 0

    def __init__(self, function: Callable[[], object]) -> None:
        super().__init__()
        self.function = function
        self.key = f"releasebuild-{uuid.uuid4().hex}"


class DaskExecutor(Executor):
    """The first call starts a thread, whose event loop holds the client. Once that ends, every call fails."""

    slots = 0

    def __init__(self, address: str | None, jobs: int) -> None:
        """Without an address, it has a cluster of its own, with `jobs` workers."""
        self._address, self._jobs = address, jobs
        self._worker_timeout = WORKER_TIMEOUT.seconds()
        self._thread = threading.Thread(target=self._live, name="releasebuild-dask", daemon=True)
        self._mutex = threading.Lock()
        self._cluster: ClusterProcess | None = None
        self._unfinished: dict[str, _Call] = {}
        self._unsent: list[_Call] = []
        self._wake: Callable[[], object] | None = None
        self._ending: Exception | None = None

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        call = _Call(partial(fn, *args, **kwargs))
        call.add_done_callback(lambda _: self._unfinished.pop(call.key))
        with self._mutex:
            if self._ending is not None:
                raise self._ending
            if self._thread.ident is None:
                self._cluster = None if self._address else ClusterProcess(self._jobs)
                self._thread.start()
            self._unfinished[call.key] = call
            self._unsent.append(call)
            if self._wake and len(self._unsent) == 1:
                self._wake()
        return call

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Whatever is unfinished fails."""
        self._end(RuntimeError("the executor is shut down"))
        if self._wake:  # a scheduler that does not answer the goodbye will notice the closed socket
            self._thread.join(None if wait else 2 * _INTERVAL)
        if self._cluster:
            self._cluster.close()

    def _end(self, error: Exception) -> None:
        with self._mutex:
            if self._ending is None and self._wake:
                self._wake()
            self._ending = self._ending or error
        for call in self._unfinished.copy().values():
            with suppress(InvalidStateError):
                call.set_exception(self._ending)

    def _live(self) -> None:
        with ExitStack() as undo:  # for a caller of `rb.build` that uses Dask too
            try:
                from distributed import Client

                for logger in map(logging.getLogger, _LOGGERS):
                    undo.callback(logger.setLevel, logger.level)
                    logger.setLevel(logging.CRITICAL + 1)
                self._address = self._cluster.address() if self._cluster else self._address
                asyncio.run(self._serve(Client))
            except Exception as error:
                self._end(error)

    async def _serve(self, connect: Callable[..., Any]) -> None:
        from dask import config, utils

        patience = utils.parse_timedelta(config.get("distributed.comm.timeouts.connect"))
        try:
            client = await asyncio.wait_for(
                connect(self._address, asynchronous=True, set_as_default=False), 2 * patience
            )
        except Exception as error:
            raise _unreachable(str(self._address), error) from None
        # The scheduler forgets this topic's events after the client has gone, and would keep any other's for ever.
        client.subscribe_topic(client.id, self._on_progress)
        work = [asyncio.create_task(job) for job in (self._send(client), self._count_workers(client, patience))]
        try:
            await next(asyncio.as_completed(work))
            self._end(self._lost())
        except Exception as error:
            self._end(error if client.status == "running" else self._lost())
        await client.close()

    async def _send(self, client: Any) -> None:
        """Send all the calls that wait in one message, which costs the driver and the scheduler far less than many."""
        loop, woken = asyncio.get_running_loop(), asyncio.Event()
        self._wake = partial(loop.call_soon_threadsafe, woken.set)
        while self._ending is None:
            woken.clear()
            with self._mutex:
                calls, self._unsent = self._unsent, []
            if calls:
                tasks = [pickle.dumps(PickledCall(call.function, call.key, client.id)) for call in calls]
                for call, task in zip(calls, client.map(pickle.loads, tasks, key=[c.key for c in calls]), strict=True):
                    delivery = asyncio.run_coroutine_threadsafe(self._deliver(task, call), loop)
                    call.add_done_callback(lambda call, delivery=delivery: call.cancelled() and delivery.cancel())  # type: ignore[misc]
            await woken.wait()

    async def _deliver(self, task: Any, call: _Call) -> None:
        from distributed import KilledWorker

        with suppress(InvalidStateError):  # it was cancelled meanwhile
            try:
                call.set_result(pickle.loads(await task))
            except KilledWorker as error:
                message = f"a task was on {error.allowed_failures + 1} Dask workers in turn, and each of them died"
                call.set_exception(WorkerLostError(message, hint=f"it may need more memory than a worker has. {_KEPT}"))
            except Exception as error:
                gone = isinstance(error, CancelledError) or task.client.status != "running"
                call.set_exception(self._lost() if gone else error)
            finally:
                task.release()

    async def _count_workers(self, client: Any, patience: float) -> None:
        """Until the scheduler is gone, or there is work and no worker for too long."""
        last_served = time.monotonic()
        with suppress(asyncio.CancelledError, asyncio.TimeoutError, OSError):
            while client.status == "running":
                self.slots = sum((await asyncio.wait_for(client.nthreads(), patience)).values())
                if self.slots or not self._unfinished:
                    last_served = time.monotonic()
                elif time.monotonic() - last_served > self._worker_timeout:
                    message = f"the Dask scheduler at {self._address} has had no workers for {self._worker_timeout:g} s"
                    hint = f"start some, or set {WORKER_TIMEOUT.variable} to wait longer. {_KEPT}"
                    raise WorkerLostError(message, hint=hint)
                await asyncio.sleep(_INTERVAL)

    def _on_progress(self, event: tuple[float, object]) -> None:
        match event:
            case (_, (str(key), int(done))) if call := self._unfinished.get(key):
                call.bytes_done = max(call.bytes_done, done)  # a second attempt counts from zero

    def _lost(self) -> WorkerLostError:
        return WorkerLostError(f"lost the Dask scheduler at {self._address}", hint=f"see its log. {_KEPT}")


def _unreachable(address: str, error: Exception) -> WorkerLostError:
    # Dask retries until its time is up, and gives the reason only as the cause of that.
    reason = str(error.__cause__ or error).rpartition(">: ")[2] or "it does not answer"
    hint = "check the address, and that `dask scheduler` runs there"
    if address.startswith("tls://"):
        hint += ". The certificates come from Dask's settings, under distributed.comm.tls"
    return WorkerLostError(f"cannot reach a Dask scheduler at {address}: {reason}", hint=hint)
