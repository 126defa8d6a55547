"""Images and sounds, and the files that rows name."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterator

from releasebuild.api.wording import counted
from releasebuild.checks.content.base import ContentRule, Findings, Mark, Scan, ScannedConfig
from releasebuild.data.content.batches import Batch

_LONGEST_PATH = 1024
_FEW = 0.25


class UndecodableMedia(ContentRule):
    """An image or a sound does not decode to its end.

    A training run stops when it reaches that sample, often after hours.
    """

    name = "undecodable-media"
    hint = "get these files again, or remove their rows"
    headline = "an image or a sound does not decode, in {rows}"

    def mark(self, batch: Batch, scan: Scan) -> Iterator[Mark]:
        return (Mark(row, f"{path} {decoded.problem}") for row, path, decoded in batch.media if decoded.problem)


class MissingFile(ContentRule):
    """A column or a JSON field names a file that the release lacks, while most of its values name files in it."""

    name = "missing-file"
    hint = "add these files to the step's inputs and to the release, or remove their rows"

    def mark(self, batch: Batch, scan: Scan) -> Iterator[Mark]:
        suffixes, sizes = tuple(scan.suffixes), {field.path: len(field.rows) for field in batch.fields}
        for field in batch.fields:
            if field.path.endswith(".path") and sizes.get(f"{field.path[:-4]}bytes", 0) >= len(field.rows):
                continue  # the files are in the rows, and these are only their former names
            sample = field.sample()
            if sum(_may_be_path(text) and text.lower().endswith(suffixes) for text in sample) >= _FEW * len(sample):
                values = zip(field.rows.tolist(), field.to_list(), strict=True)
                yield from (Mark(row, text, (field.path, text)) for row, text in values if _may_be_path(text))

    def check(self, release: ScannedConfig) -> Findings:
        marks, columns = release.marks[self.name], defaultdict[str, Counter[str]](Counter)
        for (column, name), count in marks.counts.items():
            columns[column][name] = count
        paths = (path.split("/") for path in (release.paths if columns else ()))
        ends = {"/".join(parts[start:]) for parts in paths for start in range(len(parts))}
        for column, names in columns.items():
            missing = Counter({name: count for name, count in names.items() if _as_end(name) not in ends})
            if missing and (2 * len(missing) < len(names) or 2 * missing.total() < names.total()):
                rows = [row for name in missing for row in marks.rows[column, name]]
                headline = f"{column} names {counted(len(missing), 'file')} that the release lacks"
                yield self.listed(release, headline, rows, missing.total())


def _may_be_path(value: object) -> bool:
    return isinstance(value, str) and 0 < len(value) < _LONGEST_PATH and "\n" not in value and "://" not in value


def _as_end(name: str) -> str:
    return posixpath.normpath("/" + name.replace("\\", "/").lstrip("/"))[1:]


class OddMedia(ContentRule):
    """A sound has no samples, or up to a quarter of the sounds have another sample rate than the rest.

    Code that assumes one rate plays the others too fast or too slowly.
    """

    name = "odd-media"
    severity = "warning"

    def mark(self, batch: Batch, scan: Scan) -> Iterator[Mark]:
        for row, path, sound in batch.media:
            if sound.rate and not sound.problem:
                # The extensions of samples are not columns: `wav` and `flac` may be mixed.
                column = path if batch.table is not None else path.rpartition(".")[0]
                yield Mark(row, f"{sound.rate} Hz", (column, sound.rate)) if sound.samples else Mark(row)

    def check(self, release: ScannedConfig) -> Findings:
        marks, rates = release.marks[self.name], defaultdict[str, Counter[int]](Counter)
        if empty := marks.counts.pop((), 0):
            yield self.listed(release, f"a sound has no samples, in {counted(empty, 'row')}", marks.rows[()], empty)
        for (column, rate), count in marks.counts.items():
            rates[column][rate] = count
        for column, counts in rates.items():
            (usual, most), *others = counts.most_common()
            if 0 < (odd := counts.total() - most) <= _FEW * counts.total():
                headline = f"the sample rate is {usual} Hz in {counted(most, 'sound')}, but differs in {odd:,}"
                rows = [row for rate, _ in others for row in marks.rows[column, rate]]
                yield self.listed(release, headline, rows, odd, hint=f"resample them to {usual} Hz")
