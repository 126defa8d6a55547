"""A `concurrent.futures` executor on a Dask cluster.

The one that Dask offers connects before there is work, waits without end for a worker, and carries no progress.
"""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Executor, InvalidStateError
from contextlib import closing, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from releasebuild.dask_executor.clusters import Cluster
from releasebuild.dask_executor.logs import silence
from releasebuild.engine.executors.remote_call import TrackedFuture
from releasebuild.engine.executors.threads import Pool
from releasebuild.engine.executors.timeouts import WORKER_TIMEOUT
from releasebuild.engine.report.events import Stopped

if TYPE_CHECKING:
    from releasebuild.dask_executor.connection import Connection

# Long enough to say goodbye to a scheduler that answers. One that does not will notice the closed socket.
_GOODBYE_SECONDS = 0.5


class DaskExecutor(Executor):
    """The first task starts a thread, whose event loop holds the connection. Once that ends, every task fails."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._worker_timeout = WORKER_TIMEOUT.seconds()
        self._thread = threading.Thread(target=self._live, name="releasebuild-dask", daemon=True)
        self._mutex = threading.RLock()
        self._unfinished: dict[TrackedFuture, Callable[[], object]] = {}
        self._connection: Connection | None = None
        self._ending: Exception | None = None

    @property
    def slots(self) -> int:
        return self._connection.threads if self._connection else 0

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> TrackedFuture:
        future, call = TrackedFuture(), partial(fn, *args, **kwargs)
        future.add_done_callback(lambda _: self._unfinished.pop(future))
        with self._mutex:
            if self._ending is not None:
                raise self._ending
            self._unfinished[future] = call
            if self._connection is not None:
                self._connection.send(call, future)
            elif self._thread.ident is None:
                self._thread.start()
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Whatever is unfinished fails."""
        self._end(RuntimeError("the executor is shut down"))
        if self._connection is not None:
            self._thread.join(None if wait else _GOODBYE_SECONDS)
        self._cluster.close()

    def _live(self) -> None:
        try:
            with closing(Pool(1)) as pool:
                address = pool.submit(self._cluster.start)  # alongside the import of Dask, which takes as long
                with silence():
                    asyncio.run(self._serve(address.result()))
        except Exception as error:
            self._end(error)
        except Stopped:
            pass  # shut down while the cluster was starting

    async def _serve(self, address: str) -> None:
        from releasebuild.dask_executor.connection import Connection

        async with Connection.open(address, self._worker_timeout) as connection:
            with self._mutex:
                if self._ending is not None:
                    return
                self._connection = connection
                for future, call in self._unfinished.copy().items():
                    connection.send(call, future)
            self._end(await connection.ending())

    def _end(self, error: Exception) -> None:
        with self._mutex:
            if self._ending is not None:
                return
            self._ending = error
            if self._connection is not None:
                self._connection.hang_up()
        for future in self._unfinished.copy():
            with suppress(InvalidStateError):
                future.set_exception(error)
