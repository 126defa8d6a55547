"""The data files of a release by split, found from names and small files only."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from releasebuild.conventions.cards import CARD, card_text
from releasebuild.conventions.data_files import MEDIA, MEDIA_TABLES, find_configs, holds_rows, own_format
from releasebuild.conventions.model_config import as_table, parse_config
from releasebuild.conventions.scores import holds_statistics
from releasebuild.conventions.splits import hub_name, splits_by_name
from releasebuild.data.records import is_table
from releasebuild.diff.contents import AbsentError, Contents
from releasebuild.diff.values import MAX_SIZE
from releasebuild.formats.errors import FormatError
from releasebuild.formats.tar.suffixes import tar_suffix
from releasebuild.formats.text.front_matter import read_front_matter


class Split(NamedTuple):
    files: Sequence[str]
    settings: Mapping[str, Any] = {}
    """Of its config in the card."""
    is_stray: bool = False
    """Whether these are tables beside the data, which the Hub takes to be in no split."""


def find_splits(release: Contents, *, loose_media: bool = False) -> dict[str, Split]:
    """As the card's `configs` say, or else as the names suggest."""
    with suppress(FormatError, AbsentError):  # the gates report a card that is wrong
        if CARD in release.files and (fields := read_front_matter(card_text(release.input(CARD)))).get("configs"):
            configs = find_configs(release.files, fields)
            return {
                f"{config.name}/{split}" if len(configs) > 1 else split: Split(files, config.settings)
                for config in configs
                for split, paths in config.splits.items()
                if (files := _data_among(paths, release, loose_media))
            }
    names = _data_among(release.files, release, loose_media)
    splits, strays = splits_by_name(names), defaultdict(list)
    for name in sorted(set(names).difference(*splits.values())):
        if numbered := re.search(r"([^/]+)-\d{5}-of-\d{5}", name):
            splits.setdefault(numbered[1], []).append(name)
        else:
            strays[posixpath.dirname(name) or "other"].append(name)
    return {
        split: Split([*splits.get(split, ()), *strays.get(split, ())], is_stray=split not in splits)
        for split in splits | strays
    }


def named_like(splits: Mapping[str, Split], others: Mapping[str, Split]) -> dict[str, Split]:
    """The splits, under the names that another release has for them.

    `train` becomes `en/train` when a dataset gains a second config, and a card may say `val` for `validation`.
    """

    def identity(name: str, split: Split) -> tuple[str, str]:
        config = str(split.settings.get("config_name", "default"))
        return config, hub_name(name.removeprefix(f"{config}/"))

    free = {identity(name, split): name for name, split in others.items() if name not in splits}
    return {name if name in others else free.pop(identity(name, split), name): split for name, split in splits.items()}


def _data_among(paths: Iterable[str], release: Contents, loose_media: bool) -> list[str]:
    """Most `.json` files are settings or statistics, so they count only in a split where nothing else holds rows."""
    paths = sorted(paths)
    rows = [path for path in paths if is_table(path) or tar_suffix(path)]
    media = [path for path in paths if own_format(path) in MEDIA] if loose_media else []
    plain = [path for path in rows if not path.endswith((".json", *(MEDIA_TABLES if media else ())))]
    if media and not plain:
        return media
    bare = [files for files in splits_by_name(rows).values() if set(files).isdisjoint(plain)] if plain else [rows]
    return plain + [path for files in bare for path in files if _may_hold_rows(release, path)]


def _may_hold_rows(release: Contents, name: str) -> bool:
    with suppress(AbsentError):
        return (release.files[name].size or 0) > MAX_SIZE or holds_rows(release.input(name))
    return False


def stated_statistics(release: Contents, splits: Mapping[str, Split], others: Iterable[bytes] = ()) -> dict[str, Any]:
    """What a statistics step wrote about each split. It counts only if it saw as many files and bytes."""
    documents = list(others)
    for name in filter(holds_statistics, release.files):
        with suppress(AbsentError):
            documents.append(release.read(name))
    stated = {}
    for data in documents:
        with suppress(FormatError):
            for split, figures in as_table(parse_config(data).get("splits")).items():
                key = "train" if split == "all" else hub_name(split), *map(as_table(figures).get, ("n_shards", "bytes"))
                if _are_sound(as_table(figures)):
                    stated[repr(key)] = figures
    keys = {
        name: repr((hub_name(name), len(split.files), sum(release.files[file].size or 0 for file in split.files)))
        for name, split in splits.items()
    }
    return {name: stated[key] for name, key in keys.items() if key in stated}


def _are_sound(figures: Mapping[str, Any]) -> bool:
    """A user's own script may write a file of the same name, with other things in it."""
    columns, classes = (as_table(figures.get(key)).values() for key in ("columns", "samples_per_category"))
    counts = [as_table(each).get("n_samples") for each in (figures, *classes)]
    counts += [as_table(column).get("nulls") for column in columns]
    return all(type(count) is int for count in counts) and all(type(each.get("name")) is str for each in classes)
