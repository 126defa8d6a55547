"""One thing that is wrong with a file or a release."""

from typing import NamedTuple


class Finding(NamedTuple):
    """JSON data, so that `ctx.map` can remember it."""

    message: str
    hint: str | None = None
    fatal: bool = False
    """Whether it is certainly broken, which fails a gate. What is only probably wrong is a warning."""
    name: str | None = None
    """Short and stable, since specs list it."""
    file: str | None = None
