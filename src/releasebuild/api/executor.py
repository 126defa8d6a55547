"""What an executor plugin may use of releasebuild. The one for Dask uses no more.

`submit` and `shutdown` are all that an executor needs. To show a call's progress as well, it sets `relay` around the
call on the worker, and keeps the sum in an int attribute `bytes_done` of the call's future.
"""

import math
import os
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import NamedTuple

from releasebuild.api.errors import InvalidError, Message, StepError

relay: ContextVar[Callable[[int], None]] = ContextVar("relay", default=lambda _: None)
"""Is told every so often of the bytes done since. To stop the call, it raises a `BaseException`."""


class WorkerLostError(StepError):
    """The work was sound, but where it ran is gone. What was finished is kept for the next build."""


class Timeout(NamedTuple):
    """How long a build waits for a cluster. That depends on the site, so the environment sets it, not the spec."""

    variable: str
    default: float

    def seconds(self) -> float:
        text = os.environ.get(self.variable) or self.default
        with suppress(ValueError):
            if 0 <= float(text) < math.inf:
                return float(text)
        raise InvalidError(Message(f"{self.variable} must be a number of seconds, not {text!r}"))


WORKER_TIMEOUT = Timeout("RELEASEBUILD_WORKER_TIMEOUT", 30)
"""For a cluster that has work and no worker."""

FILE_TIMEOUT = Timeout("RELEASEBUILD_FILE_TIMEOUT", 70)
"""For a file that one machine wrote to show on another. NFS caches what it knows of a folder for up to 60."""
