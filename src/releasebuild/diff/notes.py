"""What changed, told for the users of a release. `diff --markdown` and the report show the same sections."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from releasebuild.api.sizes import format_size
from releasebuild.api.wording import counted, listing
from releasebuild.conventions.scores import holds_scores, holds_statistics, is_card, is_score
from releasebuild.data.records import as_text
from releasebuild.diff.comparison import Comparison
from releasebuild.diff.tensors import TensorChanges
from releasebuild.diff.values import ValueChange
from releasebuild.formats.text.credentials import mask_credentials
from releasebuild.formats.text.markdown import escape

TENSOR_KINDS = ("added", "removed", "reshaped", "recast", "changed")
_MOST_ROWS = 30
_LONGEST_VALUE = 80
_SPLIT_SIZE = re.compile(r"splits\.([^.]+)\.n_samples")


class Section(NamedTuple):
    title: str
    summary: str
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()


def sections(found: Comparison) -> Iterator[Section]:
    yield from filter(lambda section: section.rows, _value_sections(found.values))
    if found.tensors and (groups := _tensor_groups(found.tensors)):
        counts = {kind: len(getattr(found.tensors, kind)) for kind in TENSOR_KINDS}
        summary = f"{tally(counts, found.tensors.unchanged, 'tensor')}{equal_files(found.equal_weight_files)}."
        yield Section("Weights", summary, ["Tensors", "Count", "Change"], groups)
    if found.rows:
        keys = {split: (rows.added, rows.removed, rows.changed) for split, rows in found.rows.items()}
        table = [(split, *(f"{len(kind):,}" for kind in keys[split])) for split in keys]
        yield Section("Rows", "", ["Split", "Added", "Removed", "Changed"], table)
    if files := found.download:
        kinds = {"added": files.added, "changed": files.changed, "removed": files.removed}
        summary = f"{tally({kind: len(names) for kind, names in kinds.items()}, files.unchanged, 'file')}."
        if files.upload_bytes:
            summary += f" If you have the old release, you need to download {format_size(files.upload_bytes)}."
        sizes = {name: format_size(file.size) for name, file in found.new_files.items() if file.size is not None}
        table = [(name, kind, sizes.get(name, "")) for kind, names in kinds.items() for name in names]
        yield Section("Files", summary, ["File", "Change", "Size"], table)


def _value_sections(values: Sequence[ValueChange]) -> Iterator[Section]:
    scores = [value for value in values if holds_scores(value.file) and is_score(value.key)]
    files_with = Counter(score.key for score in scores if not is_card(score.file))
    rows: dict[tuple[str, str, str], None] = {}  # a card repeats the scores of the file beside it
    for file, key, old, new in scores:
        name = f"{key} in {file}" if files_with[key] > 1 and not is_card(file) else key
        before, now = (f"{score:.6g}" if isinstance(score, float) else spelled(score) for score in (old, new))
        rows[(name, before, now) if before != now else (name, spelled(old), spelled(new))] = None
    yield Section("Scores", "", ["Score", "Before", "Now"], list(rows))

    settings, sizes = [], []
    for file, key, old, new in values:
        if not (holds_scores(file) or holds_statistics(file)):
            settings.append((file, key, spelled(old), spelled(new)))
        elif split := _SPLIT_SIZE.fullmatch(key):
            name = posixpath.join(posixpath.dirname(file), split[1])
            sizes.append((name, *(f"{size:,}" if isinstance(size, int) else "" for size in (old, new))))
    yield Section("Settings", "", ["File", "Setting", "Before", "Now"], settings)
    yield Section("Splits", "", ["Split", "Rows before", "Rows now"], sizes)


def markdown(found: Comparison) -> Iterator[str]:
    yield f"## What changed{f' in {escape(found.version)}' if found.version else ''}"
    for title, summary, header, rows in sections(found):
        yield from ["", f"### {title}", *(["", summary] if summary else [])]
        if rows:
            cells = ([escape(mask_credentials(cell)) for cell in row] for row in (header, *rows[:_MOST_ROWS]))
            lines = [f"| {' | '.join(row)} |" for row in cells]
            yield from ["", lines[0], "|---" * len(header) + "|", *lines[1:]]
        if len(rows) > _MOST_ROWS:
            yield from ["", f"And {len(rows) - _MOST_ROWS:,} more."]


def tally(counts: dict[str, int], unchanged: int, noun: str) -> str:
    return ", ".join([*(f"{n:,} {kind}" for kind, n in counts.items() if n), f"{counted(unchanged, noun)} unchanged"])


def equal_files(count: int) -> str:
    """Follows a `tally`, for what was not read and so not counted."""
    return f", and those of {counted(count, 'equal file')}" if count else ""


def spelled(value: object) -> str:
    return "not set" if value is None else as_text(value, _LONGEST_VALUE)


def tensor_lines(changes: TensorChanges) -> Iterator[tuple[str, str, str]]:
    """The kind of each change, its tensor, and for some kinds the old and the new."""
    for kind in TENSOR_KINDS:
        for name in getattr(changes, kind):
            pair = {"reshaped": changes.shapes, "recast": changes.dtypes}.get(kind, {}).get(name, ())
            yield kind, name, " to ".join(side if isinstance(side, str) else str(list(side)) for side in pair)


def _tensor_groups(changes: TensorChanges) -> list[tuple[str, str, str]]:
    """One row for a tensor that changed alike in several layers, and one for a change that most tensors share."""
    groups: defaultdict[str, defaultdict[str, int]] = defaultdict(lambda: defaultdict(int))
    for kind, name, detail in tensor_lines(changes):
        groups[f"{kind} {detail}".strip()][re.sub(r"(?<=\.)\d+(?=\.)", "*", name)] += 1
    return [(listing(names, 4), f"{sum(names.values()):,}", change) for change, names in groups.items()]
