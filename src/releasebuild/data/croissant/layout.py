"""Which inputs are data, where they are as seen from the Croissant file, and in which splits."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.conventions.cards import CARD, card_text
from releasebuild.conventions.data_files import find_configs, holds_rows, own_format
from releasebuild.conventions.splits import splits_by_name
from releasebuild.data.splits.assignment import by_pattern
from releasebuild.formats.errors import FormatError
from releasebuild.formats.tar.suffixes import tar_suffix
from releasebuild.formats.text.front_matter import read_front_matter

TAR = "application/x-tar"

_MEDIA_TYPES = {
    "Parquet": "application/x-parquet",
    "JSON": "application/jsonlines",
    "CSV": "text/csv",
    "TSV": "text/tab-separated-values",
}
_NUMBERED = re.compile(r"(\w+)-\d{5}-of-\d{5}\.")


def media_type(path: str) -> str | None:
    return TAR if tar_suffix(path) else _MEDIA_TYPES.get(own_format(path) or "")


@dataclass(frozen=True)
class CroissantLayout:
    name: str
    """Of the Croissant file."""
    files: Mapping[str, rb.InputFile]
    """All inputs, by their paths from its folder."""
    card: Mapping[str, Any]
    """The front matter of the card beside it, if that is an input."""
    splits: Mapping[str, list[str]]


def find_layout(ctx: rb.Context) -> CroissantLayout:
    output = ctx.output.destination
    files = {os.path.relpath(file.place, output.parent): file for file in ctx.inputs}
    named = [path for path in sorted(files) if media_type(path)]
    documents = [path for path in named if path.lower().endswith(".json")]
    have_rows = ctx.learn("has rows", [files[path] for path in documents], lambda some: map(holds_rows, some))
    paths = sorted(set(named) - {path for path, has in zip(documents, have_rows, strict=True) if not has})
    if not paths:
        raise rb.StepError(f"no Parquet, JSON Lines, CSV or tar file among the inputs: {listing(files)}")
    if outside := next((path for path in paths if path.startswith("../")), None):
        hint = "write the output into the dataset's folder: it names the files by their paths from there"
        raise rb.StepError("is outside the folder of the Croissant file", file=files[outside], hint=hint)
    with rb.blame(files.get(CARD, CARD), FormatError):
        card = read_front_matter(card_text(files[CARD])) if CARD in files else {}
        splits = _find_splits(ctx, {path: files[path] for path in paths}, card)
    for split, members in splits.items():
        if len(examples := {media_type(path): path for path in members}) > 1:
            message = f"split {split} has files of different formats: {listing(examples.values())}"
            raise rb.StepError(message, hint="exclude those that are not data")
    if left_out := files.keys() - {CARD, *(path for members in splits.values() for path in members)}:
        ctx.info(f"not data, so left out: {listing(sorted(left_out))}")
    return CroissantLayout(output.name, files, card, splits)


def _find_splits(ctx: rb.Context, files: Mapping[str, rb.InputFile], card: Mapping[str, Any]) -> dict[str, list[str]]:
    if "splits" in ctx.options:
        path_of = {file: path for path, file in files.items()}
        chosen = by_pattern(list(path_of.items()), ctx.options["splits"])
        return {split: [path_of[file] for file in members] for split, members in chosen.items()}
    if card.get("configs"):
        configs = find_configs(files, card)
        if unmatched := [pattern for config in configs for pattern in config.unmatched]:
            raise FormatError(f"{listing(unmatched)}, in its data_files, matches no table or shard among the inputs")
        return {
            f"{config.name}/{split}" if len(configs) > 1 else split: list(dict.fromkeys(paths))
            for config in configs
            for split, paths in config.splits.items()
        }
    numbered = defaultdict(list)
    for path in files:
        numbered[found[1] if (found := _NUMBERED.match(posixpath.basename(path))) else ""].append(path)
    splits = splits_by_name(files) if "" in numbered else numbered
    uses = [path for paths in splits.values() for path in dict.fromkeys(paths)]
    if sorted(uses) != sorted(files):
        odd = listing(path for path in files if uses.count(path) != 1)
        raise rb.StepError(f"files in no split, or in several: {odd}", hint="exclude them, or set splits")
    return {split: sorted(set(paths)) for split, paths in splits.items()}
