"""Mistakes in the set of files: missing parts, names and sizes."""

import posixpath
import re
import unicodedata
from collections import Counter
from contextlib import suppress

import releasebuild.api as rb
from releasebuild.checks.release.reading import peek
from releasebuild.checks.release.reading.audit import Audit, Findings, ReleaseRule
from releasebuild.conventions.numbering import Gap, find_gaps, find_mixed_exports
from releasebuild.formats import zip_archive
from releasebuild.formats.errors import COPY_AGAIN, FormatError
from releasebuild.formats.listings.names import folders_of
from releasebuild.formats.weights.onnx import external_data

_VOLUME = re.compile(r"(.+)\.z(\d{2,5})", re.DOTALL | re.IGNORECASE)
MAX_FOLDER_ENTRIES = 10_000
_MEANT_TO_BE_EMPTY = rb.Patterns(
    ["__init__.py", "py.typed", ".gitkeep", ".keep", ".nojekyll", "_SUCCESS", "*.lock", "**/labels/**/*.txt"]
)
"""`hf download` leaves an empty lock file for each file. In YOLO, an image with no object has no line of labels."""


class MissingShard(ReleaseRule):
    """A number is missing among names like `model-00002-of-00003.safetensors`, `train-0017.tar` or `a.zip.003`.

    Numbers may run on across train, validation and test. To accept one gap, `allow` its first missing name.
    """

    name = "missing-shard"

    def check(self, release: Audit) -> Findings:
        names = dict.fromkeys(file.name for file in release.inputs)
        pieces = [gap for archive in release.cut_archives for gap in archive.gaps]
        shards = find_gaps(names)
        for noun, gaps in (("shards", shards), ("pieces", pieces), ("volumes", _missing_volumes(release))):
            for first, length in gaps:
                if not release.allows(first):
                    others = f", along with {length - 1} more" if length > 1 else ""
                    yield rb.Finding(f"{first} is missing from the numbered {noun}{others}")


class MissingExternalData(ReleaseRule):
    """An ONNX model keeps its weights in another file, and that file is missing or too short."""

    name = "missing-external-data"
    since = "0.3"
    hint = "add it to the release, and to this step's inputs"

    def check(self, release: Audit) -> Findings:
        models = [file for file in release.files if file.name.lower().endswith(".onnx")]
        by_name = {file.name: file for file in release.inputs}
        for model, needs in peek(release.ctx, _external_data, models).items():
            for path, size in needs.items():
                if not (file := by_name.get(posixpath.join(posixpath.dirname(model.name), path))):
                    yield rb.Finding(f"needs its external data in {path}, which is missing", model)
                elif file.size < size:
                    message = f"is truncated: it has {file.size:,} bytes, and {model.name} needs {size:,}"
                    yield rb.Finding(message, file, hint=COPY_AGAIN)


def _external_data(model: rb.InputFile) -> dict[str, int]:
    with suppress(FormatError), model.open() as stream:  # `truncated` reports it
        return external_data(stream)
    return {}


def _missing_volumes(release: Audit) -> list[Gap]:
    """Of `a.z01`, `a.z02` and `a.zip`. The last one says how many there are."""
    names = {file.name.lower() for file in release.inputs}
    archives = [file for file in release.files if file.name.lower().endswith(".zip")]
    counts = peek(release.ctx, _earlier_volumes, archives)
    needed = [[f"{file.name[:-2]}{n + 1:02}" for n in range(count)] for file, count in counts.items()]
    volumes = filter(None, (_VOLUME.fullmatch(file.name) for file in release.files))
    needed += ([f"{match[1]}.zip"] for match in volumes if int(match[2]) == 1)
    absent = ([name for name in series if name.lower() not in names] for series in needed)
    return [Gap(series[0], len(series)) for series in absent if series]


def _earlier_volumes(archive: rb.InputFile) -> int:
    with archive.open() as stream:
        return zip_archive.earlier_volumes(stream)


class MixedExports(ReleaseRule):
    """Shards of two exports are in one folder: `-of-00002` and `-of-00003`, or one number with two hashes."""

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
    """A file is empty. `__init__.py`, `.gitkeep`, `*.lock`, `labels/*.txt` and the like may be."""

    name = "empty-file"
    severity = "warning"

    def check(self, release: Audit) -> Findings:
        for file in release.files:
            if not (file.size or _MEANT_TO_BE_EMPTY.matches(file.name)):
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
                where = folder or "the top folder"
                yield rb.Finding(f"{where} has {count:,} entries, more than {MAX_FOLDER_ENTRIES:,}")


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).lower()
