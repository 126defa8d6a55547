"""Mistakes that show in names and sizes."""

import posixpath
import unicodedata
from collections import Counter

import releasebuild.api as rb
from releasebuild.checks.release.reading.audit import Audit, Findings, ReleaseRule
from releasebuild.conventions.numbering import find_mixed_exports
from releasebuild.formats.listings.names import folders_of

MAX_FOLDER_ENTRIES = 10_000
_MEANT_TO_BE_EMPTY = ("__init__.py", "py.typed", ".gitkeep", ".keep", ".nojekyll", "_SUCCESS")


class MixedExports(ReleaseRule):
    """Shards of two exports lie side by side: `-of-00002` and `-of-00003`, or one number with two hashes."""

    name = "mixed-exports"
    hint = "remove the shards of the earlier export"

    def check(self, release: Audit) -> Findings:
        for names in find_mixed_exports(file.name for file in release.files):
            yield rb.Finding(f"shards of {len(names)} exports lie side by side: {' and '.join(names)}")


class TooLarge(ReleaseRule):
    """A file is larger than `max_file_size`."""

    name = "too-large"
    hint = "split it into shards, or raise max_file_size"

    def check(self, release: Audit) -> Findings:
        limit = release.options["max_file_size"]
        for file in release.files:
            if file.size > limit:
                yield rb.Finding(f"has {file.size:,} bytes, more than max_file_size ({rb.format_size(limit)})", file)


class EmptyFile(ReleaseRule):
    """A file is empty. `__init__.py`, `.gitkeep`, `*.lock` and the like may be."""

    name = "empty-file"
    severity = "warning"

    def check(self, release: Audit) -> Findings:
        for file in release.files:
            # `hf download` leaves an empty lock file for each file that it fetched.
            if not (file.size or posixpath.basename(file.name) in _MEANT_TO_BE_EMPTY or file.name.endswith(".lock")):
                yield rb.Finding("is empty", file)


class CaseCollision(ReleaseRule):
    """Two names differ only in letter case or Unicode form. On macOS or Windows, one file would replace the other."""

    name = "case-collision"
    hint = "rename one of them"

    def check(self, release: Audit) -> Findings:
        # Two folders that collide merge, and nothing is lost.
        taken = {_folded(folder): folder for folder in sorted(folders_of(file.name for file in release.files))}
        for file in release.files:
            if (other := taken.setdefault(_folded(file.name), file.name)) != file.name:
                yield rb.Finding(f"collides with {other} where case is ignored, as on macOS and Windows", file)


class CrowdedFolder(ReleaseRule):
    """A folder has more than 10,000 entries, which is the Hub's limit."""

    name = "crowded-folder"
    severity = "warning"
    hint = "use subfolders or shards"

    def check(self, release: Audit) -> Findings:
        names = [file.name for file in release.files]
        for folder, count in sorted(Counter(map(posixpath.dirname, [*names, *folders_of(names)])).items()):
            if count > MAX_FOLDER_ENTRIES:
                yield rb.Finding(
                    f"{folder or 'the top folder'} has {count:,} entries, more than {MAX_FOLDER_ENTRIES:,}"
                )


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).lower()
