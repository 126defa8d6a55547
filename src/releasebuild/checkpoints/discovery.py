"""Which inputs are checkpoints, and which files belong to each."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.conventions.weight_files import SAFETENSORS, TORCH_SUFFIXES, CheckpointName, WeightsName, parse_name
from releasebuild.formats.errors import FormatError
from releasebuild.formats.impostors import reject_placeholder_file
from releasebuild.formats.weights.index import WeightIndex, read_index
from releasebuild.formats.weights.torch.load import HEAD_SIZE, looks_like_torch

Files: TypeAlias = Mapping[str, rb.InputFile]
"""Inputs by their paths from one folder."""

_UNLISTED = FormatError(
    "is a numbered shard that no index among the inputs lists",
    "add the index to the inputs, or remove the shard if it is left over from an earlier save",
)


@dataclass(frozen=True)
class Source:
    """A checkpoint among the inputs. A broken one is an error only once it is used, as it may be left out."""

    name: str
    file: rb.InputFile
    """Its index, or its only file."""
    naming: CheckpointName
    shards: Files
    """The files that hold its tensors, by their paths from its folder."""
    index: WeightIndex | None = None
    problem: FormatError | None = None
    is_folder: bool = False
    """Whether people know it by its folder, as they do the files of many ranks."""

    @property
    def label(self) -> str:
        """What a note calls it."""
        return (self.is_folder and posixpath.dirname(self.file.spelled)) or self.name

    @property
    def files(self) -> dict[str, rb.InputFile]:
        """The shards and the index."""
        return {self.name.removeprefix(self.naming.path("")): self.file, **self.shards}

    def require_whole(self) -> None:
        if self.problem:
            raise rb.StepError(str(self.problem), file=self.file, hint=self.problem.hint)


def files_of(sources: Iterable[Source]) -> Files:
    """By their names among the inputs."""
    return {source.naming.path(name): file for source in sources for name, file in source.files.items()}


def below_common_folder(inputs: Iterable[rb.InputFile]) -> Files:
    files = {file.name: file for file in inputs}
    common = posixpath.commonpath([posixpath.dirname(name) for name in files] or [""])
    return {name.removeprefix(f"{common}/"): file for name, file in files.items()}


def find_safetensors(files: Files) -> list[Source]:
    return _find(files, lambda file, name: name.suffix == SAFETENSORS)


def find_torch(files: Files) -> list[Source]:
    """By name and content, or else by content alone: `checkpoint.tar`, `weights`."""
    return _find(files, _is_torch) or [
        Source(name, file, CheckpointName(*posixpath.split(name), None), {posixpath.basename(name): file})
        for name, file in files.items()
        if len(files) == 1 or has_torch_content(file)
    ]


def has_torch_content(file: rb.InputFile, *, if_placeholder: bool = False) -> bool:
    """An empty file or a Git LFS pointer does not show what it stands for, so the caller decides."""
    with file.open() as stream:
        head = stream.read(HEAD_SIZE)
    try:
        reject_placeholder_file(head)
    except FormatError:
        return if_placeholder
    return looks_like_torch(head)


def _is_torch(file: rb.InputFile, name: WeightsName) -> bool:
    if name.suffix != "bin" or name.is_index or name.naming.loader_prefix:
        return name.suffix in TORCH_SUFFIXES
    return has_torch_content(file, if_placeholder=True)  # tokenizers and other runtimes also write .bin files


def _find(files: Files, wanted: Callable[[rb.InputFile, WeightsName], bool]) -> list[Source]:
    names = {name: parsed for name, file in files.items() if (parsed := parse_name(name)) and wanted(file, parsed)}
    series: defaultdict[CheckpointName, dict[str, rb.InputFile]] = defaultdict(dict)
    for name, parsed in names.items():
        if parsed.shard_count > 1:
            series[parsed.naming][posixpath.basename(name)] = files[name]
    sources = [
        _indexed(name, parsed.naming, files, series[parsed.naming]) for name, parsed in names.items() if parsed.is_index
    ]
    claimed = files_of(sources)
    for name, parsed in names.items():
        if name not in claimed and parsed.shard_count == 1:
            sources.append(Source(name, files[name], parsed.naming, {posixpath.basename(name): files[name]}))
    for naming, shards in series.items():
        if strays := {name: file for name, file in shards.items() if naming.path(name) not in claimed}:
            sources.append(Source(naming.path(min(strays)), strays[min(strays)], naming, strays, problem=_UNLISTED))
    return sorted(sources, key=lambda source: source.name)


def _indexed(name: str, naming: CheckpointName, files: Files, named_alike: Files) -> Source:
    try:
        with files[name].open() as stream:
            index = read_index(stream)
    except FormatError as error:
        return Source(name, files[name], naming, named_alike, problem=error)
    shards = {shard: files[naming.path(shard)] for shard in index.shards if naming.path(shard) in files}
    if missing := [shard for shard in index.shards if shard not in shards]:
        hint = "restore them, or give the whole folder as the input"
        problem = FormatError(f"needs shards that are missing from the inputs: {listing(missing)}", hint)
    return Source(name, files[name], naming, shards, index, problem if missing else None)
