"""Divides a dataset's files into the parts that are read side by side, and finds their configs and splits."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, TypedDict, TypeVar

import releasebuild.api as rb
from releasebuild.conventions.data_files import (
    MEDIA,
    MEDIA_TABLES,
    ROW_FORMATS,
    holds_rows,
    own_format,
    splits_in_any_case,
)
from releasebuild.conventions.features import card_features, type_names
from releasebuild.conventions.repository import Repository, is_documentation
from releasebuild.conventions.splits import split_word
from releasebuild.data.splits.assignment import by_pattern, card_configs
from releasebuild.formats import media
from releasebuild.formats.listings.names import folders_of
from releasebuild.formats.tar.suffixes import tar_suffix

Kind = Literal["table", "shard", "files"]
Splits = Mapping[str, Sequence[str]]
Sample = TypeVar("Sample")

_MOST_SAMPLES = 256
_PART_SIZE = 64 * 1024**2


class Part(TypedDict):
    """What one task reads."""

    kind: Kind
    samples: list[list[rb.InputFile]]
    """Loose files, by sample. A table or a shard is alone here."""
    settings: dict[str, str]
    """From the card's entry in `configs`."""
    features: dict[str, list[str]]
    """For each column, the types that the card states in it, such as `image`."""


class Place(NamedTuple):
    config: str = "default"
    splits: tuple[str, ...] = ()
    """A card may put a file in several."""


def data_files(repository: Repository) -> dict[str, rb.InputFile]:
    """Those that may hold data, by their names alone. A Croissant file only describes the data."""
    return {
        path: file
        for path, file in repository.files.items()
        if tar_suffix(path) or _is_media(path) or own_format(path) in ROW_FORMATS or path.lower().endswith(".txt")
        if not (is_documentation(path) or path.endswith("croissant.json") or "/." in f"/{path}")
    }


def find_parts(repository: Repository, patterns: Splits | None) -> Iterator[tuple[Part, Place]]:
    """The splits are those of the option `splits`, or else of the card, or else of the names."""
    files, declared = data_files(repository), [] if patterns else card_configs(repository)
    stems = {posixpath.splitext(path)[0] for path in files if _is_media(path)}
    kinds = {path: _kind(path, file, stems) for path, file in files.items()}
    settings = {config.name: config.settings for config in declared}
    configs = {config.name: config.splits for config in declared}
    places = _places(configs or {"default": _by_option(files, kinds, patterns) if patterns else _by_name(kinds)})

    def part(kind: Kind, samples: list[list[rb.InputFile]], config: str) -> Part:
        stated = card_features(repository.info(config).get("features"))
        features = {column: list(type_names(feature)) for column, feature in stated.items()}
        texts = {str(key): str(value) for key, value in settings.get(config, {}).items() if key != "data_files"}
        return Part(kind=kind, samples=samples, settings=texts, features=features)

    split_folders, samples = set(filter(split_word, folders_of(stems))), defaultdict(list)
    for path, kind in kinds.items():
        listed = places.setdefault(path, [Place()])
        if kind == "files" and not (path.endswith(".json") and "field" in settings.get(listed[0].config, {})):
            samples[posixpath.splitext(path)[0]].append(path)
            continue
        # A table beside media names files from its own folder, so splits may have equal rows. The files are compared.
        is_compared = kind != "table" or posixpath.dirname(path) not in split_folders
        for place in listed:
            whole = part("shard" if kind == "shard" else "table", [[files[path]]], place.config)
            yield whole, place if is_compared else Place(place.config)
    loose = defaultdict(list)
    for paths in samples.values():
        paths.sort(key=lambda path: not _is_media(path))
        loose[places[paths[0]][0]].append([files[path] for path in paths])
    for place, found in loose.items():
        for some in portions(found, lambda sample: sum(file.size for file in sample), _PART_SIZE):
            yield part("files", some, place.config), place


def portions(samples: Iterable[Sample], size_of: Callable[[Sample], int], enough: int) -> Iterator[list[Sample]]:
    """A portion ends once it has `enough` bytes, or many samples."""
    held, size = [], 0
    for sample in samples:
        held.append(sample)
        size += size_of(sample)
        if size >= enough or len(held) == _MOST_SAMPLES:
            yield held
            held, size = [], 0
    if held:
        yield held


def _is_media(path: str) -> bool:
    return own_format(path) in MEDIA or path.rpartition(".")[2].lower() in media.KINDS


def _kind(path: str, file: rb.InputFile, media_stems: set[str]) -> Kind:
    if tar_suffix(path):
        return "shard"
    is_sidecar = path.endswith(".json") and posixpath.splitext(path)[0] in media_stems
    return "table" if own_format(path) in ROW_FORMATS and not is_sidecar and holds_rows(file) else "files"


def _places(configs: Mapping[str, Splits]) -> dict[str, list[Place]]:
    places = defaultdict(list)
    for config, splits in configs.items():
        members = {split: set(paths) for split, paths in splits.items()}
        for path in set().union(*members.values()):
            places[path].append(Place(config, tuple(split for split in splits if path in members[split])))
    return places


def _by_option(files: Mapping[str, rb.InputFile], kinds: Mapping[str, Kind], patterns: Splits) -> Splits:
    matches = rb.Patterns([pattern for texts in patterns.values() for pattern in texts]).matches
    matching = {path for path, file in files.items() if matches(path) or matches(file.name)}
    # Every table and shard needs a split, but the images that its rows name do not.
    used = {kinds[path] for path in matching} - {"files"}
    needed = {path for path in files if kinds[path] in used and not path.endswith(MEDIA_TABLES)}
    paths = {files[path]: path for path in sorted(matching | needed)}
    return {split: [paths[file] for file in found] for split, found in by_pattern([*paths.items()], patterns).items()}


def _by_name(kinds: Mapping[str, Kind]) -> Splits:
    splits = defaultdict[str, list[str]](list)
    for kind in dict.fromkeys(kinds.values()):
        # The inputs may start inside the folder `data`, where the Hub reads a split from any shard's name.
        names = {p if "/" in p or "-of-" not in p else f"data/{p}": p for p in kinds if kinds[p] == kind}
        for split, found in splits_in_any_case(names).items():
            splits[split] += (names[name] for name in found)
    return splits
