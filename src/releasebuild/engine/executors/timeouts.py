"""How long a build waits for a cluster. That depends on the site, so it is set in the environment, not in the spec."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass

from releasebuild.api.errors import InvalidError, Message


@dataclass(frozen=True)
class Timeout:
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
