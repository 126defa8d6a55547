"""The rows that differ between two releases of a dataset. A file that both have is not read."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from releasebuild.api.errors import StepError, blame
from releasebuild.api.files import InputFile
from releasebuild.api.wording import suggest
from releasebuild.conventions.data_files import own_format
from releasebuild.data.records import decode_sample, is_table, read_tables
from releasebuild.diff.contents import Contents
from releasebuild.diff.splits import Split, find_splits, stated_statistics
from releasebuild.formats.errors import FormatError
from releasebuild.formats.tar.sample_reader import read_samples


@dataclass(frozen=True)
class RowChanges:
    added: Sequence[str]
    removed: Sequence[str]
    changed: Sequence[str]
    unchanged: int
    uncounted_files: int
    """Files that both releases have, and whose rows only reading them could count."""


def compare_rows(old: Contents, new: Contents, key: str | None) -> dict[str, RowChanges]:
    was, now = find_splits(old), find_splits(new)
    if not (was or now):
        raise StepError(f"neither {old.label} nor {new.label} has a table or a tar shard")
    statistics, changes = stated_statistics(new, now), {}
    for name in now | was:
        before, after = was.get(name, Split([])), now.get(name, Split([]))
        (gone, _), (fresh, shared) = _sort_out(old, before, new, after), _sort_out(new, after, old, before)
        rows = _rows(new, fresh, after.settings, key)
        read = sum(map(len, rows.values()))
        if isinstance(total := statistics.get(name, {}).get("n_samples"), int):
            counts: list[int | None] = [total - read]
        else:
            counts = [_rows_in_footer(new, file) for file in shared]
        changes[name] = _changes(_rows(old, gone, before.settings, key), rows, counts)
    return changes


def _sort_out(release: Contents, split: Split, other: Contents, its_split: Split) -> tuple[list[str], list[str]]:
    """The files that only this release has in the split, and those that the other has too, under any name."""
    left = Counter(other.files[name].sha256 for name in its_split.files)
    own, shared = list[str](), list[str]()
    for name in split.files:
        left[digest := release.files[name].sha256] -= 1
        (own if left[digest] < 0 else shared).append(name)
    return own, shared


def _changes(old: Mapping[str, list[str]], new: Mapping[str, list[str]], counts: Sequence[int | None]) -> RowChanges:
    """Each side has the digests of the rows with each key. A key may be there several times."""
    added, removed, changed, unchanged = list[str](), list[str](), list[str](), sum(filter(None, counts))
    for key in sorted(old.keys() | new.keys()):
        before, after = old.get(key, []), new.get(key, [])
        same = len(after) if before == after else (Counter(before) & Counter(after)).total()
        both, unchanged = min(len(before), len(after)), unchanged + same
        changed += [key] * (both - same)
        added += [key] * (len(after) - both)
        removed += [key] * (len(before) - both)
    return RowChanges(added, removed, changed, unchanged, counts.count(None))


def _rows(release: Contents, names: list[str], settings: Mapping[str, Any], key: str | None) -> dict[str, list[str]]:
    digests = defaultdict(list)
    for name in names:
        with blame(f"{release.label}: {name}", FormatError), release.borrowed(name) as file:
            for row, digest in _table_rows(file, settings, key) if is_table(name) else _samples(file, key):
                digests[row].append(digest)
    return digests


def _table_rows(file: InputFile, settings: Mapping[str, Any], key: str | None) -> Iterator[tuple[str, str]]:
    for batch in filter(len, read_tables(file, settings)):
        from releasebuild.data.rows.digests import hex_digests, row_digests, row_keys

        if key is not None and key not in batch.column_names:
            raise FormatError(f"has no column {key}", suggest(key, batch.column_names))
        digests = hex_digests(row_digests(batch))
        yield from zip(digests if key is None else row_keys(batch, key), digests, strict=True)


def _samples(file: InputFile, key: str | None) -> Iterator[tuple[str, str]]:
    with file.open() as stream:
        for sample in read_samples(stream):
            members = sorted((name, sha256(data).digest()) for name, data in sample.items() if name != "__key__")
            record = sample if key is None else decode_sample(sample)
            column = next((name for name in record if key in (name, name.partition("json.")[2])), "__key__")
            if key not in (None, "__key__") and column == "__key__":
                raise FormatError(f"its sample {sample['__key__']} has no {key}", suggest(key or "", record))
            yield str(record[column]), sha256(repr(members).encode()).hexdigest()[:32]


def _rows_in_footer(release: Contents, name: str) -> int | None:
    """Parquet states the number at its end, which costs nothing on this disk."""
    if own_format(name) == "Parquet" and (location := release.nearby(name)):
        with suppress(FormatError, ImportError), open(location, "rb") as stream:
            from releasebuild.data.rows.reader import open_parquet

            with open_parquet(stream) as file:
                return int(file.metadata.num_rows)
    return None
