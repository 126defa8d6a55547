"""Files that belong together, of which one is missing."""

import posixpath
import re
from contextlib import suppress

import releasebuild.api as rb
from releasebuild.checks.release.reading.audit import Audit, Findings, ReleaseRule
from releasebuild.checks.release.reading.learning import Item, learn
from releasebuild.conventions.numbering import Gap, find_cut_archives, find_gaps
from releasebuild.formats import zip_archive
from releasebuild.formats.errors import COPY_AGAIN, FormatError
from releasebuild.formats.weights.onnx import external_data

_VOLUME = re.compile(r"(.+)\.z(\d{2,5})", re.DOTALL | re.IGNORECASE)


class MissingShard(ReleaseRule):
    """A number is missing among names like `model-00002-of-00003.safetensors`, `train-0017.tar` or `a.zip.003`.

    Numbers may run on across train, validation and test. To accept one gap, `allow` its first missing name.
    """

    name = "missing-shard"

    def check(self, release: Audit) -> Findings:
        names = dict.fromkeys(file.name for file in release.inputs)
        pieces = [gap for archive in find_cut_archives(names) for gap in archive.gaps]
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
        for model, needs in zip(models, learn(release.ctx, onnx_data, [{"file": m} for m in models]), strict=True):
            for path, size in needs.items():
                if not (file := by_name.get(posixpath.join(posixpath.dirname(model.name), path))):
                    yield rb.Finding(f"needs its external data in {path}, which is missing", model)
                elif file.size < size:
                    message = f"is truncated: it has {file.size:,} bytes, and {model.name} needs {size:,}"
                    yield rb.Finding(message, file, hint=COPY_AGAIN)


def onnx_data(task: rb.Task, item: Item) -> dict[str, int]:
    with suppress(FormatError), item["file"].open() as stream:  # `truncated` reports it
        return external_data(stream)
    return {}


def _missing_volumes(release: Audit) -> list[Gap]:
    """Of `a.z01`, `a.z02` and `a.zip`. The last one says how many there are."""
    names = {file.name.lower() for file in release.inputs}
    archives = [file for file in release.files if file.name.lower().endswith(".zip")]
    counts = learn(release.ctx, zip_volumes, [{"file": file} for file in archives])
    needed = [
        [f"{file.name[:-2]}{n + 1:02}" for n in range(count)] for file, count in zip(archives, counts, strict=True)
    ]
    volumes = filter(None, (_VOLUME.fullmatch(file.name) for file in release.files))
    needed += ([f"{match[1]}.zip"] for match in volumes if int(match[2]) == 1)
    absent = ([name for name in series if name.lower() not in names] for series in needed)
    return [Gap(series[0], len(series)) for series in absent if series]


def zip_volumes(task: rb.Task, item: Item) -> int:
    with item["file"].open() as stream:
        return zip_archive.earlier_volumes(stream)
