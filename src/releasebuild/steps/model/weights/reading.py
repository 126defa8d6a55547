"""`rb.read_weights`: the sources of the weights steps, for plugins and scripts."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import releasebuild.api as rb
from releasebuild.api.errors import FileName, Message
from releasebuild.api.wording import listing
from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.tensors.arrays import NUMPY_DTYPES
from releasebuild.formats.weights.tensors.joining import PieceError, WeightReader
from releasebuild.formats.weights.tensors.pieces import Weight
from releasebuild.formats.weights.tensors.reader import Checked
from releasebuild.formats.weights.tensors.tensor import DTYPE_BITS
from releasebuild.steps.model.weights.checkpoint import SAFETENSORS_FORMAT, Checkpoint, Select, SourceFormat
from releasebuild.steps.model.weights.discovery import Files, Source, below_common_folder
from releasebuild.steps.model.weights.naming import parse_name
from releasebuild.steps.model.weights.selection import TORCH_FORMAT
from releasebuild.steps.model.weights.training_state import TRAINING_STATE

CHUNK_ELEMENTS = 1 << 18


@dataclass(frozen=True)
class LazyTensor:
    """A tensor whose values are read, or computed, when they are asked for."""

    dtype: str
    """As safetensors spells it, such as `BF16`."""
    shape: tuple[int, ...]
    _parts: Callable[[], Iterable[bytes]] = field(repr=False)

    @property
    def size(self) -> int:
        """In bytes."""
        return Weight(self.dtype, self.shape, ()).size

    def chunks(self) -> Iterator[bytes]:
        """Its little-endian, row-major bytes. Tensors of one shape are cut at the same elements."""
        size = CHUNK_ELEMENTS * DTYPE_BITS[self.dtype] // 8
        waiting = b""
        for part in self._parts():
            waiting += part
            whole = len(waiting) - len(waiting) % size
            yield from (waiting[start : start + size] for start in range(0, whole, size))
            waiting = waiting[whole:]
        if waiting:
            yield waiting

    def arrays(self) -> Iterator[NDArray[Any]]:
        """The chunks as flat, read-only arrays."""
        dtype = self._numpy_dtype()
        return (np.frombuffer(chunk, dtype) for chunk in self.chunks())

    def numpy(self) -> NDArray[Any]:
        values = np.empty(self.shape, self._numpy_dtype())
        for number, array in enumerate(self.arrays()):
            values.reshape(-1)[number * CHUNK_ELEMENTS : (number + 1) * CHUNK_ELEMENTS] = array
        return values

    def with_values(self, arrays: Iterable[NDArray[Any]]) -> LazyTensor:
        """A tensor of the same dtype and shape whose values are those of the arrays, one after another."""
        dtype = self._numpy_dtype()
        return replace(self, _parts=lambda: (array.astype(dtype, copy=False).tobytes() for array in arrays))

    def _numpy_dtype(self) -> np.dtype[Any]:
        if self.dtype not in NUMPY_DTYPES:
            raise FormatError(f"NumPy has no type for packed {self.dtype}", "read its bytes with chunks()")
        return NUMPY_DTYPES[self.dtype]


def read_weights(
    source: Iterable[rb.InputFile] | rb.InputFile | str | os.PathLike[str], *, select: Select = None
) -> Mapping[str, LazyTensor]:
    """The one checkpoint in input files, a file or a folder. Only headers are read until values are asked for."""
    try:
        source_format, found = find_checkpoint(source)
        found.require_whole()
        checkpoint = source_format.load(_PythonWarnings(), found, select)
        for error in checkpoint.refused.values():
            raise error
    except rb.StepError as error:
        raise _as_format_error(error.messages[0]) from None
    paths = {name: file.location for name, file in found.files.items()}
    read = partial(_read, checkpoint, paths, set())
    return {name: LazyTensor(w.dtype, w.shape, partial(read, name)) for name, w in checkpoint.weights.items()}


def _read(checkpoint: Checkpoint, paths: Mapping[str, str], checked: Checked, name: str) -> Iterator[bytes]:
    """Each reading has a reader of its own, so that any number can go on at once, in any thread."""
    try:
        with closing(WeightReader(paths, None, lambda: None, checked)) as reader:
            yield from reader.chunks(name, checkpoint.weights[name])
    except PieceError as error:
        raise _as_format_error(Message.about(checkpoint.source.files[error.file], str(error), error.hint)) from None


def _as_format_error(message: Message) -> FormatError:
    return FormatError(str(message), message.hint)


def find_checkpoint(
    source: Iterable[rb.InputFile] | rb.InputFile | str | os.PathLike[str],
) -> tuple[SourceFormat, Source]:
    if isinstance(source, rb.InputFile):
        return _only_checkpoint([source], source.spelled)
    if not isinstance(source, str | os.PathLike):
        files = list(source)
        return _only_checkpoint(files, listing([file.spelled for file in files], 3) or "no files")
    path = Path(source)
    if path.is_dir():
        return _only_checkpoint(_files_below(path), str(path))
    if (name := parse_name(path.name)) and name.is_index:
        return _only_checkpoint(_files_below(path.parent), str(path), only=_input(path))
    return _only_checkpoint([_input(path)], str(path))


def _only_checkpoint(
    inputs: Iterable[rb.InputFile], label: str, only: rb.InputFile | None = None
) -> tuple[SourceFormat, Source]:
    """Of a model that is there in two formats, loaders take the safetensors."""
    # By path, not by name: what matters is which files lie beside each other.
    files: Files = below_common_folder(replace(file, name=file.location) for file in inputs)
    if len(files) > 1:
        state = rb.Patterns(TRAINING_STATE)
        files = {name: file for name, file in files.items() if not state.matches(name)}
    for source_format in (SAFETENSORS_FORMAT, TORCH_FORMAT):
        found = [one for one in source_format.find(files) if only is None or one.file.location == only.location]
        if len(found) > 1:
            names = listing([one.name for one in found])
            raise FormatError(f"{label}: holds {len(found)} checkpoints: {names}", "give the file or index of one")
        if found:
            return source_format, found[0]
    raise FormatError(f"{label}: holds no checkpoint")


def _files_below(folder: Path) -> Iterator[rb.InputFile]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (_input(path) for name in names if name[0] != "." and (path := Path(parent, name)).is_file())


def _input(path: Path) -> rb.InputFile:
    return rb.InputFile(path.name, str(path), os.path.abspath(path), path.stat().st_size, executable=False)


class _PythonWarnings:
    def warn(self, message: str, *, file: FileName | None = None, hint: str | None = None) -> None:
        warnings.warn(str(Message.about(file, message)), stacklevel=2)
