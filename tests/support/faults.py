"""Runs a build in a child process that dies, or gets an error, at its nth change to the disk."""

import errno
import multiprocessing
import os
import sys
import threading
from contextlib import redirect_stderr

from releasebuild.cli.main import main

KILLED = 137
UNHARMED = 99
"""The build made fewer than n changes."""

_SYSTEM_CALLS = (os.fsync, os.replace, os.rename, os.unlink, os.rmdir, os.mkdir, os.utime, os.write)

_processes = multiprocessing.get_context("forkserver")
# Importing under the profile hook would take most of each trial's time.
_PRELOADED = """
    cli.commands.build engine.run.execution steps.files.sha256sums
    steps.model.safetensors_reshard stores.published
"""
_processes.set_forkserver_preload(
    ["pytest", "jsonschema", "releasebuild.cli.main", *(f"releasebuild.{name}" for name in _PRELOADED.split())]
)


def build_with_fault(root, nth, fault, log, *flags):
    """The exit code. `fault` is `kill` or `full`, and the build's stderr goes to `log`."""
    process = _processes.Process(target=_build, args=(root, nth, fault, log, flags))
    process.start()
    process.join()
    return process.exitcode


def _changes_disk(function):
    owner = getattr(function, "__self__", None)
    if type(owner).__name__ == "BufferedWriter":
        return function.__name__ in ("write", "flush")
    return any(function is call for call in _SYSTEM_CALLS)


def _build(root, nth, fault, log, flags):
    seen = 0

    # A profile hook sees every call into C, so the faults do not depend on how the engine is put together.
    def watch(frame, event, function):
        nonlocal seen
        if event == "c_call" and _changes_disk(function):
            seen += 1
            if seen == nth and fault == "kill":
                os._exit(KILLED)
            if seen == nth:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    sys.dont_write_bytecode = True
    os.environ.pop("GITHUB_ACTIONS", None)
    with open(log, "w") as stderr, redirect_stderr(stderr):
        threading.setprofile(watch)
        sys.setprofile(watch)
        code = main(["-C", str(root), "-j1", *flags])
        sys.setprofile(None)
    os._exit(UNHARMED if seen < nth and code == 0 else code)
