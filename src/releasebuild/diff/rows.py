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
from releasebuild.data.records import Record, decode_sample, is_table, read_tables
from releasebuild.diff.contents import Contents
from releasebuild.diff.splits import Split, find_splits, named_like, stated_statistics
from releasebuild.formats.errors import FormatError
from releasebuild.formats.tar.sample_reader import read_samples
from releasebuild.formats.text.credentials import mask_credentials


@dataclass(frozen=True)
class RowChanges:
    added: Sequence[str]
    removed: Sequence[str]
    changed: Sequence[str]
    unchanged: int
    uncounted_files: int
    """Files that both releases have, and whose rows only reading them could count."""


def compare_rows(old: Contents, new: Contents, key: str | None) -> dict[str, RowChanges]:
    now = find_splits(new)
    was = named_like(find_splits(old), now)
    if not (was or now):
        raise StepError(f"neither {old.label} nor {new.label} has a table or a tar shard")
    statistics, changes = stated_statistics(new, now), {}
    for name in now | was:
        before, after = was.get(name, Split([])), now.get(name, Split([]))
        (gone, _), (fresh, shared) = _sort_out(old, before, new, after), _sort_out(new, after, old, before)
        rows = _rows(new, fresh, after, key)
        read = sum(map(len, rows.values()))
        if isinstance(total := statistics.get(name, {}).get("n_samples"), int):
            counts: list[int | None] = [total - read]
        else:
            counts = [_rows_in_footer(new, file) for file in shared]
        changes[name] = _changes(_rows(old, gone, before, key), rows, counts)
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
    return RowChanges(_masked(added), _masked(removed), _masked(changed), unchanged, counts.count(None))


def _masked(keys: list[str]) -> list[str]:
    """One search of all the keys is many times faster than a search of each."""
    together = "\n".join(keys)
    return keys if mask_credentials(together) == together else list(map(mask_credentials, keys))


def _rows(release: Contents, names: list[str], split: Split, key: str | None) -> dict[str, list[str]]:
    """The digests of the rows with each key. Some rows of a file may lack the key, but not all."""
    digests = defaultdict(list)
    for name in names:
        columns: set[str] = set()
        with blame(f"{release.label}: {name}", FormatError), release.borrowed(name) as file:
            rows = _table_rows(file, split.settings, key, columns) if is_table(name) else _samples(file, key, columns)
            for row, digest in rows:
                digests[row].append(digest)
            if key and columns and key not in columns and not split.is_stray:
                raise FormatError(f"has no column {key}", suggest(key, sorted(columns)))
    return digests


def _table_rows(
    file: InputFile, settings: Mapping[str, Any], key: str | None, columns: set[str]
) -> Iterator[tuple[str, str]]:
    """Each row's key and digest. The names that could be a key are added to `columns`."""
    for batch in filter(len, read_tables(file, settings)):
        from releasebuild.data.rows.digests import hex_digests, row_digests, row_keys

        flat = batch
        while (flatter := flat.flatten()).column_names != flat.column_names:
            flat = flatter
        columns.update(flat.column_names)
        digests = hex_digests(row_digests(batch))
        yield from zip(row_keys(flat, key) if key in flat.column_names else digests, digests, strict=True)


def _samples(file: InputFile, key: str | None, columns: set[str]) -> Iterator[tuple[str, str]]:
    """The same for a shard. A field of the JSON member can be named with or without `json.`."""
    with file.open() as stream:
        for sample in read_samples(stream):
            members = sorted((name, sha256(data).digest()) for name, data in sample.items() if name != "__key__")
            fields = dict(_fields(decode_sample(sample))) if key else {}
            fields = {name.partition("json.")[2] or name: value for name, value in fields.items()} | fields
            columns.update(fields)
            own = fields.get(key or "")
            yield str(sample["__key__"] if own is None else own), sha256(repr(members).encode()).hexdigest()[:32]


def _fields(record: Record, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        yield from _fields(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]


def _rows_in_footer(release: Contents, name: str) -> int | None:
    """Parquet states the number at its end, which costs nothing on this disk."""
    if own_format(name) == "Parquet" and (location := release.nearby(name)):
        with suppress(FormatError, ImportError), open(location, "rb") as stream:
            from releasebuild.data.rows.reader import open_parquet

            with open_parquet(stream) as file:
                return int(file.metadata.num_rows)
    return None
