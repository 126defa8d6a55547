"""One thing that is wrong with a release."""

from typing import NamedTuple


class Finding(NamedTuple):
    """JSON data, so that `ctx.map` can remember it."""

    message: str
    file: str | None = None
    hint: str | None = None
    fails: bool = True
    """Otherwise it is a warning."""
