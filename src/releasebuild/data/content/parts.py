"""Divides a dataset's files into the parts that are read side by side, and finds their configs and splits."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypedDict

import releasebuild.api as rb
from releasebuild.conventions.data_files import MEDIA, MEDIA_TABLES, ROW_FORMATS, holds_rows, own_format
from releasebuild.conventions.features import card_features, type_names
from releasebuild.conventions.repository import Repository, is_documentation
from releasebuild.conventions.splits import split_word, splits_by_name
from releasebuild.data.splits.assignment import by_pattern
from releasebuild.formats import media
from releasebuild.formats.errors import FormatError
from releasebuild.formats.listings.names import folders_of
from releasebuild.formats.tar.suffixes import tar_suffix

Kind = Literal["table", "shard", "files"]

_MOST_SAMPLES = 256
_MOST_BYTES = 64 * 1024**2


class Part(TypedDict):
    """What one task reads."""

    kind: Kind
    samples: list[list[rb.InputFile]]
    """Loose files, by sample. A table or a shard is alone here."""
    settings: dict[str, str]
    """From the card's entry in `configs`."""
    media: dict[str, str]
    """The columns that the card says are an `image` or a `sound`."""


class Place(NamedTuple):
    config: str
    splits: tuple[str, ...] = ()
    """A card may put a file in several."""


def data_files(repository: Repository) -> dict[str, rb.InputFile]:
    """Those that may hold data, by their names alone. A Croissant file only describes the data."""
    return {
        path: file
        for path, file in repository.files.items()
        if tar_suffix(path) or _is_media(path) or own_format(path) in (*ROW_FORMATS, "text")
        if not (is_documentation(path) or path.endswith("croissant.json") or "/." in f"/{path}")
    }


def find_parts(repository: Repository, patterns: Mapping[str, Sequence[str]] | None) -> Iterator[tuple[Part, Place]]:
    files = data_files(repository)
    stems = {posixpath.splitext(path)[0] for path in files if _is_media(path)}
    kinds = {path: _kind(path, file, stems) for path, file in files.items()}
    places = _places(repository, kinds, patterns)
    # Such a table names files from its own folder, so two splits may well have equal rows. The files are compared.
    split_folders = set(filter(split_word, folders_of(stems)))
    for path, listed in places.items():
        if kinds.get(path) == "table" and posixpath.dirname(path) in split_folders:
            places[path] = [Place(place.config) for place in listed]
    settings = {} if patterns else {config.name: config.settings for config in _declared(repository)}

    def part(kind: Kind, samples: list[list[rb.InputFile]], config: str) -> Part:
        stated = card_features(repository.info(config).get("features"))
        words = {"image": "image", "audio": "sound"}
        columns = {name: words[word] for name, each in stated.items() for word in type_names(each) if word in words}
        texts = {str(key): str(value) for key, value in settings.get(config, {}).items() if key != "data_files"}
        return Part(kind=kind, samples=samples, settings=texts, media=columns)

    samples = defaultdict(list)
    for path, kind in kinds.items():
        listed = places.get(path, [Place("default")])
        if kind != "files" or (path.endswith(".json") and "field" in settings.get(listed[0].config, {})):
            for place in listed:
                yield part("shard" if kind == "shard" else "table", [[files[path]]], place.config), place
        else:
            samples[posixpath.splitext(path)[0]].append(path)
    loose = defaultdict(list)
    for paths in samples.values():
        paths.sort(key=lambda path: not _is_media(path))
        loose[places.get(paths[0], [Place("default")])[0]].append([files[path] for path in paths])
    for place, found in loose.items():
        yield from ((part("files", some, place.config), place) for some in _portions(found))


def _is_media(path: str) -> bool:
    return own_format(path) in MEDIA or path.rpartition(".")[2].lower() in media.KINDS


def _kind(path: str, file: rb.InputFile, media_stems: set[str]) -> Kind:
    if tar_suffix(path):
        return "shard"
    is_sidecar = path.endswith(".json") and posixpath.splitext(path)[0] in media_stems
    return "table" if own_format(path) in ROW_FORMATS and not is_sidecar and holds_rows(file) else "files"


def _declared(repository: Repository) -> list[Any]:
    if not (repository.card and (repository.problem or repository.fields.get("configs"))):
        return []
    with rb.blame(repository.card, FormatError):
        if repository.problem:
            raise repository.problem
        return repository.configs()


def _places(
    repository: Repository, kinds: Mapping[str, Kind], patterns: Mapping[str, Sequence[str]] | None
) -> dict[str, list[Place]]:
    """By the option `splits`, or else by the card, or else by names."""
    if patterns:
        matches = rb.Patterns([pattern for texts in patterns.values() for pattern in texts]).matches
        files = {repository.files[path]: path for path in kinds}
        matching = {file for file, path in files.items() if matches(path) or matches(file.name)}
        # Every table and shard needs a split, but the images that its rows name do not.
        used = {kinds[files[file]] for file in matching} - {"files"}
        needed = (file for file, path in files.items() if kinds[path] in used and not path.endswith(MEDIA_TABLES))
        found = by_pattern(
            [(file, files[file]) for file in sorted({*matching, *needed}, key=files.__getitem__)], patterns
        )
        configs = {"default": {split: [files[file] for file in listed] for split, listed in found.items()}}
    else:
        configs = {config.name: config.splits for config in _declared(repository)} or {"default": _by_name(kinds)}
    places = defaultdict(list)
    for config, splits in configs.items():
        own = defaultdict[str, dict[str, None]](dict)
        for split, paths in splits.items():
            for path in paths:
                own[path][split] = None
        for path, names in own.items():
            places[path].append(Place(config, tuple(names)))
    return places


def _by_name(kinds: Mapping[str, Kind]) -> dict[str, list[str]]:
    splits = defaultdict[str, list[str]](list)
    for kind in dict.fromkeys(kinds.values()):
        # The inputs may start inside the folder `data`, where the Hub reads a split from any shard's name.
        names = {p if "/" in p or "-of-" not in p else f"data/{p}": p for p in kinds if kinds[p] == kind}
        by_name = splits_by_name(names)
        if list(by_name) == ["train"] and len(lowered := {name.lower(): p for name, p in names.items()}) == len(names):
            names, by_name = lowered, splits_by_name(lowered)
        for split, found in by_name.items():
            splits[split] += (names[name] for name in found)
    return splits


def _portions(samples: list[list[rb.InputFile]]) -> Iterator[list[list[rb.InputFile]]]:
    start = size = 0
    for end, files in enumerate(samples, 1):
        size += sum(file.size for file in files)
        if size >= _MOST_BYTES or end - start == _MOST_SAMPLES or end == len(samples):
            yield samples[start:end]
            start, size = end, 0
