"""Mistakes that show in names and sizes."""

import posixpath
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

import releasebuild.api as rb
from releasebuild.checks.release import rules
from releasebuild.conventions.numbering import find_gaps, find_mixed_exports
from releasebuild.formats.findings import Finding
from releasebuild.formats.listings.names import folders_of

MAX_FOLDER_ENTRIES = 10_000
_MEANT_TO_BE_EMPTY = ("__init__.py", "py.typed", ".gitkeep", ".keep", ".nojekyll", "_SUCCESS")
_LOCK_SUFFIX = ".lock"
"""`hf download` leaves such a file, which is empty, for each that it fetched."""


def bad_sizes(files: Iterable[rb.InputFile], limit: int) -> Iterator[Finding]:
    for file in files:
        if file.size > limit:
            message = f"has {file.size:,} bytes, more than max_file_size ({rb.format_size(limit)})"
            yield rules.TOO_LARGE(message, file.spelled)
        elif not (file.size or posixpath.basename(file.name) in _MEANT_TO_BE_EMPTY or file.name.endswith(_LOCK_SUFFIX)):
            yield rules.EMPTY_FILE("is empty", file.spelled)


def missing_shards(files: Iterable[rb.InputFile], allowed: Callable[[str], bool]) -> Iterator[Finding]:
    for first, length in find_gaps(file.name for file in files):
        if not allowed(first):
            others = f", along with {length - 1} more" if length > 1 else ""
            yield rules.MISSING_SHARD(f"{first} is missing from the numbered shards{others}")


def mixed_exports(files: Iterable[rb.InputFile]) -> Iterator[Finding]:
    for names in find_mixed_exports(file.name for file in files):
        yield rules.MIXED_EXPORTS(f"shards of {len(names)} exports lie side by side: {' and '.join(names)}")


def case_collisions(files: Sequence[rb.InputFile]) -> Iterator[Finding]:
    # Two folders that collide merge, and nothing is lost.
    taken = {_folded(folder): folder for folder in sorted(folders_of(file.name for file in files))}
    for file in files:
        if (other := taken.setdefault(_folded(file.name), file.name)) != file.name:
            message = f"collides with {other} where case is ignored, as on macOS and Windows"
            yield rules.CASE_COLLISION(message, file.spelled)


def crowded_folders(files: Sequence[rb.InputFile]) -> Iterator[Finding]:
    names = [file.name for file in files]
    entries = Counter(map(posixpath.dirname, [*names, *folders_of(names)]))
    for folder, count in sorted(entries.items()):
        if count > MAX_FOLDER_ENTRIES:
            message = f"{folder or 'the top folder'} has {count:,} entries, more than {MAX_FOLDER_ENTRIES:,}"
            yield rules.CROWDED_FOLDER(message)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).lower()
