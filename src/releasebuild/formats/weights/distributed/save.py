"""What the kinds of distributed checkpoint have in common."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO, Literal, NamedTuple, TypeAlias, TypeVar

from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.tensors.tensor import (
    MAX_DIMENSIONS,
    Piece,
    PieceError,
    Storage,
    Tensor,
    Weight,
    are_counts,
    blaming,
    join,
)
from releasebuild.formats.weights.torch.tree import Branch, Keys
from releasebuild.formats.weights.torch.unpickle import Placeholder

Paths: TypeAlias = Mapping[str, str]
"""Where each file lies on disk, by its name: a path with slashes, from any one folder."""
Kind = TypeVar("Kind")

OTHER_SAVE = "the files may come from different saves"


class Save(NamedTuple):
    """The files of one checkpoint, by name."""

    kind: Literal["dcp", "zero", "ranks", "slices"]
    folder: str
    files: tuple[str, ...]
    """The first stands for all."""
    companions: tuple[str, ...] = ()
    """Training state that was saved with it."""
    problem: PieceError | None = None
    """Why it cannot be joined, as far as its names and its first bytes tell."""
    whole: tuple[str, ...] = ()
    """Those of its files that can be read alone: equal replicas, or DeepSpeed's `module` before stage 3."""


class Sharded(NamedTuple):
    """A checkpoint whose tensors are known. Where their pieces lie is worked out only for those that are wanted."""

    root: Branch
    """Its tensors have a dtype, a shape and a size, and no storage."""
    weights: Callable[[Collection[Keys]], dict[Keys, Weight]]


def shape_only(dtype: str, shape: tuple[int, ...]) -> Tensor:
    return Tensor(dtype, shape, Weight(dtype, shape, ()).size, Storage(0, 0))


@contextmanager
def opened(name: str, paths: Paths) -> Iterator[BinaryIO]:
    with blaming(name), open(paths[name], "rb") as file:
        yield file


def missing(names: Sequence[str], count: int | None = None) -> FormatError:
    """`count` is for more files than are worth naming."""
    more = (count or len(names)) - len(names[:5])
    return FormatError(
        f"needs rank files that are missing: {', '.join(names[:5])}{f' and {more:,} more' * bool(more)}",
        "copy them from the machines that saved them, and give the whole folder as the input",
    )


def joined(name: str, whole: Tensor, pieces: Iterable[Piece], hint: str = OTHER_SAVE) -> Weight:
    try:
        return join(whole.dtype, whole.shape, pieces)
    except FormatError as error:
        raise FormatError(f"its tensor {name!r} {error}", hint) from None


def field(holder: object, key: str, kind: type[Kind]) -> Kind:
    """An item of a pickled dict, or an attribute of a pickled object."""
    return expect(fields(holder).get(key), kind, key)


def fields(holder: object) -> Mapping[Any, Any]:
    if type(holder) is Placeholder:
        holder = holder.entries or holder.state
    if type(holder) in (tuple, list) and len(holder) == 2:  # type: ignore[arg-type]
        holder = holder[1]  # type: ignore[index]  # the attributes of a class with slots
    return holder if type(holder) is dict else {}


def expect(value: object, kind: type[Kind], what: str) -> Kind:
    if type(value) is not kind:
        raise invalid(what)
    return value


def counts(value: Any, what: str) -> tuple[int, ...]:
    """A shape or an offset, pickled as a `torch.Size`, a tuple or a list."""
    if type(value) is Placeholder and type(value.args) is tuple and len(value.args) == 1:
        value = value.args[0]
    if not are_counts(value) or len(value) > MAX_DIMENSIONS:
        raise invalid(what)
    return tuple(value)


def invalid(what: str) -> FormatError:
    return FormatError(f"has no valid {what}", "it is corrupt, or in a layout that releasebuild does not know")
