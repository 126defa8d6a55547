"""Rows turned into fields: all values that some rows have at one path. This needs no pyarrow."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_SAMPLE_SIZE = 200


class Field(NamedTuple):
    path: str
    """Such as `messages[].content`."""
    values: Any
    """A list or an Arrow array, without nulls."""
    rows: NDArray[np.int64]
    """The row of each value."""

    @property
    def first(self) -> Any:
        return self.values[0] if isinstance(self.values, list) else self.values[0].as_py()

    def to_list(self, step: int = 1) -> list[Any]:
        some = self.values[::step]
        return some if isinstance(some, list) else list(some.to_pylist())

    def texts(self) -> list[str]:
        """Bytes count if the first value is UTF-8, as that of a `.caption` file is. Otherwise there are none."""
        if isinstance(self.first, str):
            return self.to_list()
        try:
            self.first.decode()
        except UnicodeDecodeError:
            return []
        return [data.decode(errors="replace") for data in self.to_list()]

    def sample(self) -> list[Any]:
        """Evenly spread values."""
        return self.to_list(len(self.values) // _SAMPLE_SIZE + 1)


def python_fields(rows: Iterable[Any], start: str = "") -> list[Field]:
    """Of text and bytes."""
    values, numbers = defaultdict(list), defaultdict(list)
    for number, row in enumerate(rows):
        for path, value in leaves(row, start):
            if isinstance(value, str | bytes):
                values[path].append(value)
                numbers[path].append(number)
    return [Field(path, found, np.array(numbers[path], np.int64)) for path, found in values.items()]


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, field in value.items():
            yield from leaves(field, f"{path}.{key}" if path else key)
    elif isinstance(value, list):
        for item in value:
            yield from leaves(item, f"{path}[]")
    elif value is not None:
        yield path, value
