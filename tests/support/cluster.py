"""A real Dask scheduler and worker processes, on loopback."""

import json
import subprocess
import sys
from contextlib import suppress

from support.toys import until

_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Cluster:
    def __init__(self, folder, workers, env=None):
        self.folder = folder
        self.workers = {}
        self._env = env
        self._file = folder / "scheduler.json"
        self.scheduler = self._dask("scheduler", "--port", "0")
        for _ in range(workers):
            self.add_worker()
        self.address = until(self._announced)
        self.await_workers()

    def add_worker(self):
        worker = self._dask("worker", "--nthreads", "1", "--no-nanny", "--local-directory", self.folder)
        self.workers[worker.pid] = worker

    def await_workers(self):
        until(lambda: self.tasks_run().keys() == self.workers.keys())

    def kill_worker(self, pid):
        worker = self.workers.pop(pid)
        worker.kill()
        worker.wait()

    def tasks_run(self):
        """So far, by each worker's process id."""
        from distributed import Client

        with Client(self.address, set_as_default=False) as client:
            counts = client.run(lambda dask_worker: (__import__("os").getpid(), dask_worker.state.executed_count))
        return dict(counts.values())

    def close(self):
        for process in (*self.workers.values(), self.scheduler):
            process.kill()
            process.wait()

    def _announced(self):
        with suppress(OSError, ValueError):
            return json.loads(self._file.read_text())["address"]

    def _dask(self, *arguments):
        command = [sys.executable, "-m", "dask", *arguments, "--scheduler-file", self._file, *_LOOPBACK]
        with open(self.folder / "log", "a") as log:
            return subprocess.Popen(command, cwd=self.folder, env=self._env, stdout=log, stderr=log)
