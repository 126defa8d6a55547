"""Where hashing and `ctx.map` run: on this machine, or on a plugin's executor."""

from __future__ import annotations

from releasebuild import posix
from releasebuild.api.errors import InvalidError, Message
from releasebuild.engine.executors.local import LocalWorkers
from releasebuild.engine.executors.workers import Workers
from releasebuild.spec.model import Spec


def open_workers(spec: Spec, jobs: int | None, executor: str | None = None) -> Workers:
    if jobs is not None and jobs < 1:
        raise InvalidError(Message(f"the number of jobs must be at least 1, not {jobs}"))
    jobs = jobs or posix.cpu_count()
    if executor is None or executor == "local":
        return LocalWorkers(jobs)
    from releasebuild.engine.executors.remote import RemoteWorkers, find_executor

    return RemoteWorkers(find_executor(spec, executor, jobs), spec.file, jobs)
