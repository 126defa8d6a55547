"""Dask's `LocalCluster`, in a process group that ends with the driver, however that ends.

Started in the driver itself, it would run the caller's main script again in each worker, and be slow to stop.
"""

import logging
import os
import signal
import subprocess
import sys
from contextlib import suppress
from tempfile import TemporaryDirectory

from releasebuild.api.executor import WorkerLostError

_START = f"import sys; sys.path[:] = sys.argv[3:]; from {__name__} import serve; serve(int(sys.argv[1]), sys.argv[2])"
_SETTINGS: dict[str, object] = {
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,  # which makes large buffers slow
    "distributed.scheduler.http.routes": [],
    "distributed.scheduler.idle-timeout": None,
    "distributed.scheduler.worker-ttl": None,
    "distributed.worker.daemon": False,
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
}


class ClusterProcess:
    def __init__(self, workers: int) -> None:
        self._scratch = TemporaryDirectory(prefix="releasebuild-dask-", ignore_cleanup_errors=True)
        command = [sys.executable, "-Wignore:resource_tracker", "-c", _START, str(workers), self._scratch.name]
        self._process = subprocess.Popen(
            [*command, *sys.path], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, start_new_session=True
        )

    def address(self) -> str:
        """Waits for the cluster to start."""
        answer = next(self._process.stdout or iter(()), "its process has ended").strip()
        if not answer.startswith("tcp://"):
            raise WorkerLostError(f"a local Dask cluster cannot start: {answer}")
        return answer

    def close(self) -> None:
        with self._scratch, self._process, suppress(ProcessLookupError, PermissionError):
            if self._process.returncode is None:
                os.killpg(self._process.pid, signal.SIGTERM)


def serve(workers: int, scratch: str) -> None:
    """Print the scheduler's address, or why there is none, and live until standard input closes."""
    import dask.config
    from distributed import LocalCluster

    driver = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    dask.config.set(_SETTINGS, temporary_directory=scratch)
    logging.disable()
    try:
        cluster = LocalCluster(  # type: ignore[no-untyped-call]
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=0,
            silence_logs=logging.CRITICAL + 1,
            # Dask always serves HTTP, dashboard or not, and by default on every interface.
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        )
        print(cluster.scheduler_address, file=driver, flush=True)
        sys.stdin.read()
    except Exception as error:
        with suppress(OSError):
            print(error, file=driver, flush=True)
    finally:
        os.killpg(0, signal.SIGTERM)
