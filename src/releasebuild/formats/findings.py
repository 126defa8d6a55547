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


class Rule(NamedTuple):
    """A kind of finding. Calling it makes one."""

    name: str
    fatal: bool = True
    hint: str | None = None

    def __call__(self, message: str, file: str | None = None, hint: str | None = None) -> Finding:
        return Finding(message, hint or self.hint, self.fatal, self.name, file)
