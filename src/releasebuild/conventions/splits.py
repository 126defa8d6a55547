"""Which split the Hub takes a file to be in, by its path."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain

SPLIT_WORDS = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "dev", "val"),
    "test": ("test", "testing", "eval", "evaluation"),
}

_WORD = re.compile(f"(?<![a-z])({'|'.join(chain(*SPLIT_WORDS.values()))})(?![a-z])")
_SHARD = re.compile(r"data/([^/]*)-\d{5}-of-\d{5}[^/]*\.[^/]*")
_BREAK = "[-._ 0-9]"
_WORD_IN_FOLDER = ("{}/", f"{{}}{_BREAK}[^/]*/", f"[^/]*{_BREAK}{{}}/", f"[^/]*{_BREAK}{{}}{_BREAK}[^/]*/")
_WORD_IN_FILE = (f"{{}}{_BREAK}[^/]*$", f"[^/]*{_BREAK}{{}}{_BREAK}[^/]*$")


def split_word(name: str) -> str | None:
    """The word that makes a folder or file look like a split's: `train` in `Train2017` and in `seg_train`."""
    return found[0] if (found := _WORD.search(name.lower())) else None


def hub_name(word: str) -> str:
    """What the Hub calls a split: `validation` for `val`."""
    return next((split for split, words in SPLIT_WORDS.items() if word in words), word)


def splits_by_name(paths: Iterable[str]) -> dict[str, list[str]]:
    """A file that is in no split is left out. If no name suggests a split, all files are in `train`."""
    paths = sorted(paths)
    sharded = defaultdict(list)
    for path in paths:
        if match := _SHARD.fullmatch(path):
            sharded[match[1]].append(path)
    if sharded:
        return {split: sharded[split] for split in (*SPLIT_WORDS, *sorted(sharded)) if split in sharded}
    for forms in (_WORD_IN_FOLDER, _WORD_IN_FILE):
        if splits := {split: found for split, words in SPLIT_WORDS.items() if (found := _named(paths, words, forms))}:
            return splits
    return {"train": paths} if paths else {}


def _named(paths: Sequence[str], words: Sequence[str], forms: Sequence[str]) -> list[str]:
    found: list[str] = []
    for word in words:
        candidates = [path for path in paths if word in path]
        for form in forms:
            found += filter(re.compile(f"(?:^|/){form.format(word)}").search, candidates)
    return found
