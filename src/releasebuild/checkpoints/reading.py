"""`rb.read_weights`: the sources of the weights steps, for plugins and scripts."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.checkpoints.checkpoint import SAFETENSORS_FORMAT, Checkpoint, Select, SourceFormat
from releasebuild.checkpoints.discovery import Files, Source, below_common_folder, files_of, has_torch_content
from releasebuild.checkpoints.distributed import DISTRIBUTED, blame_pieces, paths_of, refuse_ranks
from releasebuild.checkpoints.selection import TORCH_FORMAT
from releasebuild.conventions.training_state import TRAINING_STATE
from releasebuild.conventions.weight_files import SAFETENSORS, parse_name
from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.distributed.dcp import METADATA
from releasebuild.formats.weights.distributed.discovery import find_saves
from releasebuild.formats.weights.tensors.casting import NUMPY_DTYPES
from releasebuild.formats.weights.tensors.reader import Checked, WeightReader
from releasebuild.formats.weights.tensors.storage import rechunk
from releasebuild.formats.weights.tensors.tensor import DTYPE_BITS, Weight

Inputs: TypeAlias = Iterable[rb.InputFile] | rb.InputFile | str | os.PathLike[str]
Found: TypeAlias = tuple[SourceFormat, Source]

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
        return rechunk(self._parts(), CHUNK_ELEMENTS * DTYPE_BITS[self.dtype] // 8)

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


def read_weights(source: Inputs, *, select: Select = None) -> Mapping[str, LazyTensor]:
    """The one checkpoint in input files, a file or a folder. Only headers are read until values are asked for."""
    if isinstance(source, str | os.PathLike):
        label = os.fspath(source)
    else:
        source = [source] if isinstance(source, rb.InputFile) else list(source)
        label = listing([file.spelled for file in source], 3) or "an empty list of files"
    if not (found := find_checkpoints(source)):
        raise FormatError(f"{label}: holds no checkpoint")
    if len(found) > 1:
        names = listing([one.name for _, one in found])
        raise FormatError(f"{label}: holds {len(found)} checkpoints: {names}", "give the file, index or folder of one")
    return open_checkpoint(*found[0], select)


def open_checkpoint(source_format: SourceFormat, source: Source, select: Select) -> Mapping[str, LazyTensor]:
    with _outside_a_step():
        source.require_whole()
        checkpoint = source_format.load(source, select)
        for message, _ in checkpoint.warnings():
            warnings.warn(f"{source.file.spelled}: {message}", stacklevel=3)
        for error in checkpoint.refused.values():
            raise error
    read = partial(_read, checkpoint, paths_of(source.files), set())
    return {name: LazyTensor(w.dtype, w.shape, partial(read, name)) for name, w in checkpoint.weights.items()}


def _read(checkpoint: Checkpoint, paths: Mapping[str, str], checked: Checked, name: str) -> Iterator[bytes]:
    """Each reading has a reader of its own, so that any number can go on at once, in any thread."""
    reader = WeightReader(paths, checked=checked)
    with _outside_a_step(), blame_pieces(checkpoint.source.files), closing(reader):
        yield from reader.chunks(name, checkpoint.weights[name])


@contextmanager
def _outside_a_step() -> Iterator[None]:
    try:
        yield
    except rb.StepError as error:
        raise FormatError(str(error.messages[0]), error.messages[0].hint) from None


def find_checkpoints(source: Inputs) -> list[Found]:
    """All of them, by their names below the folder that the files share."""
    if not isinstance(source, str | os.PathLike):
        return _checkpoints_among([source] if isinstance(source, rb.InputFile) else source)
    path = Path(source)
    if path.is_dir() or (path.name == METADATA and path.exists()):
        files = list(_files_below(path if path.is_dir() else path.parent))
        # A lone file is tried as a checkpoint, whatever it is, only if it was asked for by name.
        is_other = len(files) == 1 and not (parse_name(files[0].name) or has_torch_content(files[0]))
        return [] if is_other else _checkpoints_among(files)
    file = _input(path)
    if (name := parse_name(path.name)) and name.is_index:
        source_format = SAFETENSORS_FORMAT if name.suffix == SAFETENSORS else TORCH_FORMAT
        beside = source_format.find(_by_path(_files_below(path.parent)))
        return [(source_format, one) for one in beside if one.file.location == file.location]
    return _checkpoints_among([file])


def _by_path(inputs: Iterable[rb.InputFile]) -> Files:
    """Not by name: what matters is which files lie beside each other."""
    return below_common_folder(replace(file, name=file.location) for file in inputs)


def _checkpoints_among(inputs: Iterable[rb.InputFile]) -> list[Found]:
    """Of one model in several formats, safetensors come first, as for loaders. Training state is passed over."""
    files = _by_path(inputs)
    if len(files) > 1:
        files = {name: file for name, file in files.items() if not _is_hidden(name)}
    state = rb.Patterns(TRAINING_STATE if len(files) > 1 else ())
    joined = [one for one in DISTRIBUTED.find(files) if len(files) > 1 or not one.problem]
    ranks = set(files_of(joined))
    ranks.update(name for save in find_saves(paths_of(files)) for name in save.companions if joined)
    found: list[Found] = []
    for source_format in (SAFETENSORS_FORMAT, TORCH_FORMAT):
        models, claimed = {one.naming.model for _, one in found}, {one.name for _, one in found} | ranks
        found += [
            (source_format, one)
            for one in source_format.find(files)
            if one.name not in claimed and one.naming.model not in models and not state.matches(one.name)
        ]
    if len(files) == 1 and not joined:
        with _outside_a_step():
            refuse_ranks(files, [one for _, one in found])
    # Rank files are a model's training state only if that model, under a loader's name, lies beside or above them.
    homes = tuple(one.naming.path("") for _, one in found if one.naming.loader_prefix)
    return [*found, *((DISTRIBUTED, one) for one in joined if not one.name.startswith(homes))]


def _files_below(folder: Path) -> Iterator[rb.InputFile]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        paths = (Path(parent, name) for name in names if not _is_hidden(name))
        yield from (_input(path) for path in paths if path.is_file())


def _is_hidden(name: str) -> bool:
    return "/." in f"/{name}".removesuffix(f"/{METADATA}")


def _input(path: Path) -> rb.InputFile:
    return rb.InputFile(path.name, str(path), os.path.abspath(path), path.stat().st_size, executable=False)
