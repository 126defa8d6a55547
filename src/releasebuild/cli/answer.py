"""What a command hands back to `main`."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from releasebuild.api.errors import Message
from releasebuild.engine.report.results import Status


class Answer(NamedTuple):
    fields: Mapping[str, Any] = {}
    """What `--json` prints beside `status` and `errors`."""
    lines: Sequence[str] = ()
    """What stdout gets otherwise. Control characters in them are shown as escapes."""
    status: Status = "ok"
    """Decides the exit code."""
    errors: Sequence[Message] = ()
    warnings: Sequence[Message] | None = None
    """Both are shown on stderr. `--json` has `warnings` only for the commands that can have any."""
    verbatim: bool = False
    """The lines are a document in a format of their own, printed as they are, with or without `--json`."""
