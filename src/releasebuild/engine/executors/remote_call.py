"""One call on a remote worker, which first makes sure that it has the driver's code and files."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from releasebuild import __version__, posix
from releasebuild.api.executor import WorkerLostError, relay
from releasebuild.engine.executors.shared_files import SharedFile
from releasebuild.engine.report.events import Progress
from releasebuild.plugins.code import Code

SAME_INSTALL = "install the same releasebuild on every machine, then restart the workers"


@dataclass(frozen=True)
class RemoteCall:
    function: Callable[[Any, Progress], object]
    argument: object
    files: Sequence[SharedFile]


@cache
def installation() -> str:
    """The version alone does not tell two commits apart. Cached, since a process keeps the code that it imported."""
    digest = Code.installed("releasebuild", "releasebuild").identity.removeprefix("sha256:")
    return f"releasebuild {__version__} (code {digest[:12]})"


def run_call(wanted: str, pickled_call: bytes) -> tuple[object, int]:
    """The value, and the bytes done. Every version keeps these parameters, so a mismatch gets a message."""
    worker = f"the worker on {posix.host_name()}"
    if installation() != wanted:
        raise WorkerLostError(f"{worker} has {installation()}, and this machine has {wanted}", hint=SAME_INSTALL)
    call: RemoteCall = pickle.loads(pickled_call)
    report = relay.get()
    for file in call.files:
        if fault := file.fault(report):
            hint = "every machine needs the project and its inputs at the same paths, on a shared file system"
            raise WorkerLostError(f"{worker} cannot see {file.location}: {fault}", hint=hint)
    done = 0

    def count(advance: int) -> None:
        nonlocal done
        done += advance
        report(advance)

    return call.function(call.argument, count), done
