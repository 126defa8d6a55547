"""The scores and settings that differ between two releases."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from releasebuild.conventions.scores import holds_scores, is_card, values_of
from releasebuild.conventions.weight_files import MANIFEST_STEM
from releasebuild.data.records import unless_secret
from releasebuild.diff.contents import AbsentError, Contents
from releasebuild.formats.errors import FormatError
from releasebuild.formats.text.credentials import mask_credentials

MAX_SIZE = 1 << 20
_BOOKKEEPING = re.compile(rf"{MANIFEST_STEM}.*|.*[.-]index\.(\w+\.)?json|(tokenizer|vocab|croissant)\.json")


class ValueChange(NamedTuple):
    file: str
    key: str
    old: Any
    new: Any
    """Either is None where the key is absent."""


def states_values(name: str, size: int | None = 0) -> bool:
    """A web server does not tell sizes. There, only a name shows that a JSON file is small."""
    base = posixpath.basename(name)
    is_small = holds_scores(base) or base.endswith("config.json") if size is None else size <= MAX_SIZE
    return is_small and (is_card(base) or (base.endswith(".json") and not _BOOKKEEPING.fullmatch(base)))


def compare_values(old: Contents, new: Contents, unread: list[str]) -> Iterator[ValueChange]:
    """The names of files whose bytes cannot be had are added to `unread`."""
    pairs = {  # a source and its copy are one pair
        (was.sha256, now.sha256): name
        for name, now in reversed(list(new.files.items()))
        if (was := old.files.get(name)) and was.sha256 != now.sha256
        if states_values(name, was.size) and states_values(name, now.size)
    }
    for name in sorted(pairs.values()):
        try:
            with suppress(FormatError):  # rows, or a damaged file, which the gates report
                before, after = (values_of(name, side.read(name)) for side in (old, new))
                for key in before | after:
                    if repr(before.get(key)) != repr(after.get(key)):
                        old_value, new_value = (_masked(unless_secret(key, side.get(key))) for side in (before, after))
                        yield ValueChange(name, _masked(key), old_value, new_value)
        except AbsentError:
            unread.append(name)


def _masked(value: Any) -> Any:
    if isinstance(value, list):
        return [_masked(each) for each in value]
    return mask_credentials(value) if isinstance(value, str) else value
