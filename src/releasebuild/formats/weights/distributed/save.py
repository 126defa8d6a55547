"""What the kinds of distributed checkpoint have in common."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import BinaryIO, Literal, NamedTuple, TypeAlias

from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.tensors.tensor import Piece, PieceError, Tensor, Weight, blaming, join
from releasebuild.formats.weights.torch.tree import Branch, Keys

Paths: TypeAlias = Mapping[str, str]
"""Where each file lies on disk, by its name: a path with slashes, from any one folder."""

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


@contextmanager
def opened(name: str, paths: Paths) -> Iterator[BinaryIO]:
    with blaming(name), open(paths[name], "rb") as file:
        yield file


def missing(names: Iterable[str], count: int) -> FormatError:
    """Only the first few names are taken, since a damaged file may claim a billion ranks."""
    shown = list(islice(names, 5))
    more = f" and {count - len(shown):,} more" if count > len(shown) else ""
    hint = "copy them from the machines that saved them, and give the whole folder as the input"
    return FormatError(f"needs rank files that are missing: {', '.join(shown)}{more}", hint)


def joined(name: str, whole: Tensor, pieces: Iterable[Piece], hint: str = OTHER_SAVE) -> Weight:
    try:
        return join(whole.dtype, whole.shape, pieces)
    except FormatError as error:
        raise FormatError(f"its tensor {name!r} {error}", hint) from None
