"""Sorts the files of a dataset into splits."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.conventions.data_files import Config
from releasebuild.conventions.repository import Repository
from releasebuild.conventions.splits import split_word
from releasebuild.formats.errors import FormatError

Placed = tuple[rb.InputFile, str]
"""A file, and its path inside the dataset."""

_USUAL_SPLITS = ("train", "val", "valid", "validation", "dev", "test")


def card_configs(repository: Repository) -> list[Config]:
    """Those that the card states, if any. A card that cannot be read is an error."""
    if repository.card is None:
        return []
    with rb.blame(repository.card, FormatError):
        if repository.problem:
            raise repository.problem
        return repository.configs() if repository.fields.get("configs") else []


def assign_splits(
    shards: Sequence[Placed], patterns: Mapping[str, Sequence[str]] | None
) -> dict[str, list[rb.InputFile]]:
    """The files of each split, sorted by the split's name."""
    return dict(sorted((by_pattern(shards, patterns) if patterns else _by_folder(shards)).items()))


def _by_folder(shards: Sequence[Placed]) -> dict[str, list[rb.InputFile]]:
    loose = [file for file, place in shards if "/" not in place]
    if len(loose) == len(shards):
        # A glob over a lone `train/` gives the same names as a flat folder, so only the word tells them apart.
        folder = loose[0].name.rpartition("/")[0]
        return {folder if folder.lower() in _USUAL_SPLITS else "all": loose}
    if loose:
        raise rb.StepError(
            f"shards in no split, beside the folders of the splits: {listing(file.spelled for file in loose)}",
            hint="move them into a split's folder, exclude them, or set splits",
        )
    _refuse_inner_splits([place.split("/") for _, place in shards])
    files = defaultdict(list)
    for file, place in shards:
        files[place.partition("/")[0]].append(file)
    return files


def _refuse_inner_splits(paths: Sequence[Sequence[str]]) -> None:
    """Were `en` and `de` taken for the splits, a leak from `en/train` to `en/test` would pass unseen."""
    below = [(top, inner, name) for top, *inner, name in paths if not split_word(top)]
    folders = {part: f"{top}/{part}" for top, inner, _ in below for part in inner if split_word(part)}
    starts = {word: f"{top}/{name}" for top, _, name in below if (word := split_word(name)) and name.startswith(word)}
    for examples, pattern in ((folders, "{}/"), (starts, "{}[-_.0-9]*")):
        if len(examples) > 1:
            patterns = ", ".join(f'{name} = "{pattern.format(name)}"' for name in sorted(examples))
            raise rb.StepError(
                f"the splits seem to lie below the top folders: {listing(sorted(examples.values()))}",
                hint=f"say what they are, for example: splits = {{ {patterns} }}",
            )


def by_pattern(shards: Sequence[Placed], patterns: Mapping[str, Sequence[str]]) -> dict[str, list[rb.InputFile]]:
    matchers = {name: rb.Patterns(texts).matches for name, texts in patterns.items()}
    files: dict[str, list[rb.InputFile]] = {name: [] for name in patterns}
    unmatched, ambiguous = [], []
    for file, place in shards:
        names = [name for name, matches in matchers.items() if matches(place) or matches(file.name)]
        for name in names:
            files[name].append(file)
        if not names:
            unmatched.append(file.spelled)
        elif len(names) > 1:
            ambiguous.append(f"{file.spelled} ({' and '.join(names)})")
    problems = {
        "shards in no split": unmatched,
        "shards in more than one split": ambiguous,
        "empty splits, whose pattern matches no shard": [name for name in files if not files[name]],
    }
    if message := "; ".join(f"{what}: {listing(which)}" for what, which in problems.items() if which):
        raise rb.StepError(message, hint="each shard must match exactly one pattern in splits")
    return files
