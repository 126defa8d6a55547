"""An input that is not on this machine. Asking for its bytes fetches it."""

from __future__ import annotations

import os
from collections.abc import Callable

from releasebuild.api.files import InputFile


class NotFetched(BaseException):
    """A worker needs an absent file. The driver fetches it, and runs the item again."""


def _ask_driver(file: AbsentInput) -> None:
    raise NotFetched(file.spelled)


class AbsentInput(InputFile):
    """Nothing here reads `location` by accident, as the methods of a dataclass would."""

    _place: str
    sha256: str
    _fetch: Callable[[AbsentInput], None]

    def __init__(
        self,
        name: str,
        spelled: str,
        location: str,
        size: int,
        executable: bool,
        sha256: str = "",
        fetch: Callable[[AbsentInput], None] = _ask_driver,
    ) -> None:
        for key, value in {"name": name, "spelled": spelled, "size": size, "executable": executable}.items():
            object.__setattr__(self, key, value)
        vars(self).update(_place=location, sha256=sha256, _fetch=fetch)

    @property
    def location(self) -> str:
        if self.absent:
            self._fetch(self)
        return self._place

    @property
    def place(self) -> str:
        return self._place

    @property
    def absent(self) -> bool:
        return not os.path.exists(self._place)

    def renamed(self, name: str) -> InputFile:
        return AbsentInput(name, *self._fields()[1:], self._fetch)

    def _fields(self) -> tuple[str, str, str, int, bool, str]:
        return self.name, self.spelled, self._place, self.size, self.executable, self.sha256

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AbsentInput) and self._fields() == other._fields()

    def __hash__(self) -> int:
        return hash(self._fields())

    def __repr__(self) -> str:
        return f"AbsentInput{self._fields()}"

    def __reduce__(self) -> tuple[object, ...]:
        return AbsentInput, self._fields()

    def __deepcopy__(self, memo: object) -> AbsentInput:
        return self
