"""The steps for loose images, sounds or videos: pack them into shards, and release those."""

import io
import posixpath
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from releasebuild.api.files import InputFile
from releasebuild.conventions.cards import CARD
from releasebuild.conventions.data_files import MEDIA, own_format
from releasebuild.conventions.splits import hub_name, split_word
from releasebuild.data.shards.packing.placement import split_level
from releasebuild.formats.errors import FormatError
from releasebuild.formats.text.decoding import decode_text
from releasebuild.formats.text.rows import column_of, read_rows, text_of
from releasebuild.scaffold import sections
from releasebuild.scaffold.dataset import shards
from releasebuild.scaffold.dataset.layout import Dataset, has_classes, is_media_table
from releasebuild.scaffold.draft import Draft, Value, entry, pattern
from releasebuild.scaffold.globs import globs, suffix_of
from releasebuild.scaffold.tree import FileTree, common_folder

_TABLE_HEAD = 1 << 16
_MOST_COLUMNS = 100


class Packing(NamedTuple):
    samples: FileTree
    """With nothing but the samples' files."""
    classes: bool
    table: tuple[str, str] | None
    """Its path, and the column that names the files."""


def plan_packing(top: FileTree, data: Dataset) -> Packing | str:
    """Or why shards would lose something that `datasets` finds in the loose files."""
    root = common_folder(data.files)
    if split_word(posixpath.basename(root)):
        root = posixpath.dirname(root)
    samples = top.without(top.files.keys() - set(data.files)).enter(root)
    extensions = {suffix_of(name).lower() for name in samples.files}
    tables = _find_tables(top, samples)
    if data.declared:
        return f"the configs in {CARD} name them"
    if len(tables) > 1 or (not tables and any(map(is_media_table, top.files))):
        return "no one CSV or JSON Lines table describes them all"
    if tables and ".json" in extensions:
        return f"a row of {tables[0][0]} would take the place of its sample's .json file"
    if tables and _has_several_rows_each(top.files[tables[0][0]], tables[0][1]):
        return f"{tables[0][0]} has several rows for a file, and a sample holds one"
    if len(extensions) > 1 and all(own_format(name) in MEDIA for name in samples.files):
        stems = {posixpath.splitext(name)[0] for name in samples.files}
        if len(stems) == len(samples.files):
            return f"`datasets` cannot read shards that mix {' and '.join(sorted(extensions))}"
    folders = {posixpath.dirname(name) for name in samples.files}
    # img2dataset numbers its folders, and keeps the statistics of each beside it.
    is_numbered = any(posixpath.join(root, f"{folder}_stats.json") in top.files for folder in folders)
    classes = has_classes(samples.files) and not is_numbered
    if classes and len({folder.count("/") for folder in folders}) > 1:
        return "only some of them lie in class folders. `datasets` then gives no file a label"
    if not (classes or tables or len(extensions) > 1):
        return "no table names them, and they lie in no class folders"
    return Packing(samples, classes, tables[0] if tables else None)


def add_packing(draft: Draft, top: FileTree, packing: Packing, output: str, template: str | None) -> None:
    samples, dist = packing.samples, output.partition("/")[0]
    include = globs(samples.files, top.enter(samples.path).files)
    draft.table("inputs.samples", root=samples.path or ".", include=list(map(entry, include)))
    if not samples.path:
        draft.set(exclude=[pattern(dist)])
    draft.used.update(file.spelled for file in samples.files.values())

    comment = "The files as WebDataset shards. Adding or removing a sample rewrites one shard."
    draft.table("steps.shards", comment, uses="webdataset-pack", inputs=["@samples"])
    draft.set_given(classes=packing.classes)
    if packing.table:
        draft.set(table=packing.table[0], key=packing.table[1])
        draft.used.add(packing.table[0])
    splits = _splits(samples.files, classes=packing.classes)
    if not splits:
        draft.offer("splits", {"train": 0.9, "validation": 0.1})
    draft.set(shard_size="1GB", output=output)
    cards = top.having([CARD])[:1]
    if cards:
        sections.copy_card(draft, cards[0], output)
    if documents := sections.documents(top.without(card.name for card in cards).files):
        draft.table("steps.papers", uses="copy", inputs=list(map(entry, documents)), output=output)
        draft.used.update(documents)

    draft.table("inputs.packed", root=output, include=["*/*.tar"])
    draft.table("steps.stats", shards.COMMENT, uses="webdataset-stats", inputs=["@packed"], needs=["shards"])
    if packing.classes:
        draft.set(category_member="cls", labels=f"{output}/classes.txt")
    draft.set(check_members=True, output=(stats := f"{output}/stats.json"))
    sections.add_data_check(draft, inputs=["@packed"], needs=["shards"])
    shards.add_index(draft, ["@packed"], output)
    if template:
        renamed = {split: hub_name(split) for split in splits if hub_name(split) not in splits}
        values: dict[str, Value] = {"hub_names": renamed} if 0 < len(renamed) == len({*renamed.values()}) else {}
        sections.add_card(draft, template, values, data={"stats": stats}, output=f"{output}/{CARD}")


def _splits(names: Collection[str], *, classes: bool) -> list[str]:
    folders = {posixpath.dirname(name) for name in names}
    if (level := split_level(folders, classes=classes)) is None:
        return []
    return sorted({part.lower() for folder in folders for part in folder.split("/")[level : level + 1]})


def _find_tables(top: FileTree, samples: FileTree) -> list[tuple[str, str]]:
    """The tables whose rows name the files, each with the column that does."""
    own = {file.spelled for file in samples.files.values()}
    stems = {_stem(name) for name in samples.files}
    others = (file for name, file in top.files.items() if name not in own and not name.endswith(".json"))
    tables = (file for file in others if own_format(file.name) in ("CSV", "TSV", "JSON"))
    return [(table.name, key) for table in tables if (key := _key(table, stems))]


def _key(table: InputFile, stems: Collection[str]) -> str | None:
    """The column in which the first rows name files.

    Row numbers may look like names, so whole names win. A title may look like a header, so the fewest misses win.
    """
    text = _head(table)
    words = re.findall(r'[^\W\d][^,;\t\n"]*', "\n".join(text.strip().splitlines()[:5]))
    scores = {}
    for word in list(dict.fromkeys(map(str.strip, words)))[:_MOST_COLUMNS]:
        with suppress(FormatError):
            names = set(_first_values(text, word))
            if 2 * (found := sum(_stem(name) in stems or name.lower() in stems for name in names)) > len(names):
                scores[word] = (any(own_format(name) in MEDIA for name in names), found, -len(names))
    return max(scores, key=scores.__getitem__, default=None)


def _has_several_rows_each(table: InputFile, key: str) -> bool:
    """As captions and boxes have. A few repeats are a fault, which the step reports."""
    counts = Counter(_first_values(_head(table), key))
    return 2 * sum(count > 1 for count in counts.values()) > len(counts)


def _head(table: InputFile) -> str:
    with table.open() as stream:
        text = decode_text(head := stream.read(_TABLE_HEAD), errors="replace")
    return text.rpartition("\n")[0] if len(head) == _TABLE_HEAD else text


def _first_values(text: str, column: str) -> list[str]:
    rows = read_rows(io.BytesIO(text.encode()), column)
    values = [row.values.get(column_of(rows, column)) for row in rows[:_MOST_COLUMNS]]
    return [text_of(value) for value in values if isinstance(value, str | int)]


def _stem(path: str) -> str:
    return posixpath.splitext(re.split(r"[/\\]", path.strip())[-1])[0].lower()
