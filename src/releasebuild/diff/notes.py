"""What changed, told for the users of a release. `diff --markdown` and the report show the same sections."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from releasebuild.api.sizes import format_size
from releasebuild.api.wording import counted, listing
from releasebuild.conventions.scores import holds_scores
from releasebuild.data.records import as_text
from releasebuild.diff.comparison import Comparison
from releasebuild.diff.tensors import TensorChanges
from releasebuild.formats.text.markdown import escape

TENSOR_KINDS = ("added", "removed", "reshaped", "recast", "changed")
_MOST_ROWS = 30
_LONGEST_VALUE = 80


class Section(NamedTuple):
    title: str
    summary: str
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()


def sections(found: Comparison) -> Iterator[Section]:
    # A card repeats the scores of the file beside it.
    scores = {(v.key, spelled(v.old), spelled(v.new)): None for v in found.values if holds_scores(v.file)}
    if scores:
        yield Section("Scores", "", ["Score", "Before", "Now"], list(scores))
    if others := [(v.file, v.key, spelled(v.old), spelled(v.new)) for v in found.values if not holds_scores(v.file)]:
        yield Section("Settings", "", ["File", "Setting", "Before", "Now"], others)
    if found.tensors and (groups := _tensor_groups(found.tensors)):
        counts = {kind: len(getattr(found.tensors, kind)) for kind in TENSOR_KINDS}
        summary = f"{tally(counts, found.tensors.unchanged, 'tensor')}."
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


def markdown(found: Comparison) -> Iterator[str]:
    yield f"## What changed{f' in {escape(found.version)}' if found.version else ''}"
    for title, summary, header, rows in sections(found):
        yield from ["", f"### {title}", *(["", summary] if summary else [])]
        if rows:
            lines = [f"| {' | '.join(map(escape, row))} |" for row in (header, *rows[:_MOST_ROWS])]
            yield from ["", lines[0], "|---" * len(header) + "|", *lines[1:]]
        if len(rows) > _MOST_ROWS:
            yield from ["", f"And {len(rows) - _MOST_ROWS:,} more."]


def tally(counts: dict[str, int], unchanged: int, noun: str) -> str:
    return ", ".join([*(f"{n:,} {kind}" for kind, n in counts.items() if n), f"{counted(unchanged, noun)} unchanged"])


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
