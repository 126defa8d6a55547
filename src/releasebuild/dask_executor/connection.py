"""The driver's connection to a scheduler: tasks go out, results and progress come back, and faults get a name."""

from __future__ import annotations

import asyncio
import pickle
import time
import uuid
from collections.abc import AsyncIterator, Callable
from concurrent.futures import CancelledError, InvalidStateError
from contextlib import asynccontextmanager, suppress
from typing import Any

import dask.config
import dask.utils
from distributed import Client, KilledWorker

from releasebuild.dask_executor.task import Parcel
from releasebuild.engine.executors.remote_call import TrackedFuture
from releasebuild.engine.executors.timeouts import WORKER_TIMEOUT
from releasebuild.engine.report.failures import WorkerLostError

_INTERVAL = 0.25
_KEPT = "Finished items are kept for the next build"


class Connection:
    """Lives on an event loop. Only `send` and `hang_up` may be called from other threads."""

    def __init__(self, client: Any, address: str, worker_timeout: float) -> None:
        self.threads = 0
        """Of all the workers together."""
        self._client = client
        self._address = address
        self._loop = asyncio.get_running_loop()
        self._under_way: dict[str, TrackedFuture] = {}
        self._watch = asyncio.create_task(self._count_workers(worker_timeout))
        # The scheduler forgets this topic's events after the client has gone, and would keep any other's for ever.
        client.subscribe_topic(client.id, self._on_event)

    @classmethod
    @asynccontextmanager
    async def open(cls, address: str, worker_timeout: float) -> AsyncIterator[Connection]:
        try:
            client: Any = Client(address, asynchronous=True, set_as_default=False)  # type: ignore[no-untyped-call]
            await asyncio.wait_for(client, 2 * _connect_timeout())
        except Exception as error:
            raise _unreachable(address, error) from None
        try:
            yield cls(client, address, worker_timeout)
        finally:
            await client.close()

    def send(self, call: Callable[[], object], future: TrackedFuture) -> None:
        running = asyncio.run_coroutine_threadsafe(self._deliver(call, future), self._loop)
        future.add_done_callback(lambda _: future.cancelled() and running.cancel())

    def hang_up(self) -> None:
        self._loop.call_soon_threadsafe(self._watch.cancel)

    async def ending(self) -> Exception:
        """Wait until the connection is of no more use, and return why."""
        try:
            return await self._watch
        except (asyncio.CancelledError, asyncio.TimeoutError, OSError):
            return self._lost()
        except Exception as error:
            return error

    async def _count_workers(self, timeout: float) -> WorkerLostError:
        last_served = time.monotonic()
        while self._client.status == "running":
            self.threads = sum((await asyncio.wait_for(self._client.nthreads(), _connect_timeout())).values())
            if self.threads or not self._under_way:
                last_served = time.monotonic()
            elif time.monotonic() - last_served > timeout:
                message = f"the Dask scheduler at {self._address} has had no workers for {timeout:g} s"
                hint = f"start some, or set {WORKER_TIMEOUT.variable} to wait longer. {_KEPT}"
                return WorkerLostError(message, hint=hint)
            await asyncio.sleep(_INTERVAL)
        return self._lost()

    async def _deliver(self, call: Callable[[], object], future: TrackedFuture) -> None:
        key = f"releasebuild-{uuid.uuid4().hex}"
        self._under_way[key] = future
        with suppress(InvalidStateError):  # it was cancelled meanwhile
            try:
                value = await self._run(call, key)
            except Exception as error:
                future.set_exception(self._explained(error))
            else:
                future.set_result(value)
            finally:
                del self._under_way[key]

    async def _run(self, call: Callable[[], object], key: str) -> object:
        task = self._client.submit(pickle.loads, pickle.dumps(Parcel(call, self._client.id)), key=key)
        try:
            return pickle.loads(await task)
        finally:
            task.release()

    def _on_event(self, event: tuple[float, object]) -> None:
        match event:
            case (_, (str(key), int(done))) if future := self._under_way.get(key):
                future.bytes_done = max(future.bytes_done, done)  # a second attempt counts from zero

    def _explained(self, error: Exception) -> Exception:
        if isinstance(error, KilledWorker):
            message = f"a task was on {error.allowed_failures + 1} Dask workers in turn, and each of them died"
            return WorkerLostError(message, hint=f"it may need more memory than a worker has. {_KEPT}")
        if isinstance(error, CancelledError) or self._client.status != "running":
            self.hang_up()
            return self._lost()
        return error

    def _lost(self) -> WorkerLostError:
        return WorkerLostError(f"lost the Dask scheduler at {self._address}", hint=f"see its log. {_KEPT}")


def _connect_timeout() -> float:
    return float(dask.utils.parse_timedelta(dask.config.get("distributed.comm.timeouts.connect")))


def _unreachable(address: str, error: Exception) -> WorkerLostError:
    # Dask retries until its time is up, and gives the reason only as the cause of that.
    cause = error.__cause__ or error
    reason = str(cause).rpartition(">: ")[2] or "it does not answer"
    hint = "check the address, and that `dask scheduler` runs there"
    if address.startswith("tls://"):
        hint += ". The certificates come from Dask's settings, under distributed.comm.tls"
    return WorkerLostError(f"cannot reach a Dask scheduler at {address}: {reason}", hint=hint)
