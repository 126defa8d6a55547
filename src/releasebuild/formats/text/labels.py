"""The small files that describe a dataset, as people save them: names of categories, and `dataset_info.json`."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO

from releasebuild.formats.errors import FormatError
from releasebuild.formats.text.rows import (
    DELIMITERS,
    Line,
    as_id,
    looks_like_json,
    parse_json,
    read_text,
    split_cells,
    text_of,
)

Pairs = Iterator[tuple[str, str]]
"""Of id and name."""
Unsure = Callable[[str], object]
"""Is given a first line that is read as a header, but could be a name."""

_SHAPES = 'write {"<id>": "<name>"}, two columns of TSV or CSV, or one name on each line'
_ID_HEADING = re.compile(r"((class|category|label|synset)[ _-]?)?id|synset|wnid|stem", re.IGNORECASE)
_NAME_HEADING = re.compile(r"((class|category|label|synset|display)[ _-]?)?name|words", re.IGNORECASE)
_LIST_HEADING = re.compile(rf"({_NAME_HEADING.pattern}|label)s?|class(es)?|categor(y|ies)", re.IGNORECASE)
_ID_AND_NAME = re.compile(r'([^\s,;"]*\d[^\s,;"]*) +([^\s,;][^\t]*)')
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_QUOTED_NAME = re.compile(rf'^"(?!{_NUMBER.pattern}")[^"]*"')
_NUMBER_CELL = re.compile(rf'(^|[{DELIMITERS}])[ "]*{_NUMBER.pattern}[ "]*($|[{DELIMITERS}])')


def in_order(text: str) -> tuple[bool, float, str]:
    """A sort key: numbers by their value, then the rest."""
    return (False, float(text), text) if _NUMBER.fullmatch(text) else (True, 0, text)


def texts_of(value: Any) -> tuple[str, ...] | None:
    """The categories that a value, or a list of values, stands for. None if it is or holds anything else."""
    values = [item for item in (value if isinstance(value, list) else [value]) if item is not None]
    if all(isinstance(item, str | int | float) for item in values):
        return tuple(dict.fromkeys(map(text_of, values)))
    return None


def read_labels(
    file: BinaryIO, categories: Collection[str] = (), *, named_json: bool = False, unsure: Unsure = len
) -> dict[str, str]:
    """Names by id. The content tells the form. Where it does not, the `categories` to be named do."""
    text = read_text(file)
    if looks_like_json(text):
        return _gather(_json_pairs(parse_json(text)))
    if not named_json:
        return _gather(_text_pairs(text, categories, unsure))
    with suppress(FormatError):
        if not re.search(r"[][{}]", text):
            return _gather(_table_pairs(text))
    return _gather(_json_pairs(parse_json(text)))


def read_info(file: BinaryIO) -> dict[str, Any]:
    if not isinstance(info := parse_json(read_text(file)), dict):
        raise FormatError("is JSON, but not an object")
    return info


def _gather(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for id_, name in pairs:
        if name and labels.setdefault(id_, name) != name:
            raise FormatError(f"gives {id_} two names: {labels[id_]!r} and {name!r}")
    if not labels:
        raise FormatError("holds no labels", _SHAPES)
    return labels


def _json_pairs(document: Any) -> Pairs:
    if isinstance(document, dict):
        inner = (document.get(key) for key in ("synsets", "id2label", "label2id", "categories"))
        document = next((part for part in inner if isinstance(part, dict | list)), document)
    if isinstance(document, list):
        document = {
            text_of(entry["id"] if isinstance(entry, dict) and isinstance(entry.get("id"), str | int) else at): entry
            for at, entry in enumerate(document)
        }
    elif not isinstance(document, dict):
        raise FormatError("is JSON, but neither an object nor a list", _SHAPES)
    elif all(type(index) is int for index in document.values()):
        yield from ((str(index), name.strip()) for name, index in document.items())
        return
    for id_, entry in document.items():
        match entry.get("name") if isinstance(entry, dict) else entry:
            case str(name):
                yield id_.strip(), name.strip()
            case [str(other_id), str(name)] if id_.isdecimal():
                yield id_, name.strip()
                if not other_id.isdecimal():
                    yield other_id.strip(), name.strip()
            case None:
                pass
            case _:
                raise FormatError(f"gives {id_} a name that is not a string", _SHAPES)


def _text_pairs(text: str, categories: Collection[str], unsure: Unsure) -> Pairs:
    every = [line for raw in text.split("\n") if (line := raw.strip())]
    lines = [line for line in every if not re.match(r"#+ |sep=", line)]
    numbers = {int(category) for category in categories if category.isdecimal() and len(category) < 20}
    numbered = bool(numbers) and all(_NUMBER.fullmatch(category) for category in categories)
    if _is_table(lines, numbered=numbered):
        rows = [(id_ if id_ in categories else as_id(id_), name) for id_, name in _table_pairs(text)]
        turned = [(as_id(name), id_) for id_, name in rows]
        ids = {id_ for id_, _ in rows}
        backwards = ids.isdisjoint(categories) and any(id_ in categories for id_, _ in turned)
        yield from turned if backwards and not all(map(_NUMBER.fullmatch, ids)) else rows
        return
    if numbered and len(lines) <= max(numbers) < len(every):  # too few without them, so `# 1` is a name
        lines = every
    names = [_unquoted(line) for line in lines]
    if names and _LIST_HEADING.fullmatch(names[0]) and max(numbers, default=0) < len(names) - 1:
        if names[0].isalpha():  # unlike `class_name`
            unsure(names[0])
        del names[0]
    pairs = [(found[1], found[2]) for name in names if (found := _ID_AND_NAME.fullmatch(name))]
    ids = {id_ for id_, _ in pairs}
    if len(pairs) < len(names) or len(ids) < len(pairs):
        yield from ((str(at), name) for at, name in enumerate(names))
    elif numbered and not ids.issuperset(map(str, numbers)) and max(numbers) < len(names):
        # Counted from 0 after all: `1 star`, or ImageNet's synsets for a dataset that holds their positions.
        yield from ((str(at), names[at] if id_[0].isdecimal() else name) for at, (id_, name) in enumerate(pairs))
    else:
        yield from pairs


def _is_table(lines: list[str], *, numbered: bool) -> bool:
    """In `n01 tench, Tinca tinca`, and in a list of such names for numbered categories, a comma separates nothing."""
    bare = [_QUOTED_NAME.sub("x", line).strip(DELIMITERS) for line in lines]
    divided = [line for line in bare if re.search(f"[{DELIMITERS}]", line)]
    if not divided or all(_ID_AND_NAME.fullmatch(line) for line in bare):
        return False
    if not numbered or _headed_columns(re.split(f"[{DELIMITERS}]", divided[0])):
        return True
    # A table of numbered categories has a number in each row, where a list only has names like `Pepper,_bell`.
    rows = sum(bool(_NUMBER_CELL.search(line)) for line in divided)
    below_titles = len(bare) - bare.index(divided[0])
    return 2 * rows >= below_titles or any("\t" in line for line in divided)


def _unquoted(line: str) -> str:
    line = line.strip(DELIMITERS) or line
    return line[1:-1].replace('""', '"').strip() if re.fullmatch(r'"([^"]|"")+"', line) else line


def _table_pairs(text: str) -> Pairs:
    rows = _rows(text)
    # Titles have one cell, and stand above the table.
    rows = rows[next((at for at, (_, cells) in enumerate(rows) if len(cells) > 1), len(rows)) :]
    id_column, name_column, width = 0, 1, 2
    if rows and (columns := _headed_columns(rows[0][1])):
        (id_column, name_column), width = columns, len(rows.pop(0)[1])
    for number, cells in rows:
        if len(cells) > width:
            raise FormatError(
                f"has {len(cells)} columns on line {number}, not {width}",
                'quote a name that holds the separator, or head the columns to use "id" and "name"',
            )
        cells += [""] * (width - len(cells))
        yield cells[id_column], cells[name_column]


def _rows(text: str) -> list[Line]:
    """The cells of each row that has any, with its line number."""
    lines = ["" if line.startswith(("#", "sep=")) else line.strip(" ") for line in text.split("\n")]
    # An id holds no separator, so the one that separates is the first on most lines.
    firsts = [found[0] for line in lines if (found := re.search(f"[{DELIMITERS}]", line))]
    rows = split_cells(lines, max(DELIMITERS, key=firsts.count))
    # A spreadsheet's table need not start in the first column.
    margin = min((next(at for at, cell in enumerate(cells) if cell) for _, cells in rows), default=0)
    return [(number, cells[margin:]) for number, cells in rows]


def _headed_columns(cells: list[str]) -> tuple[int, int] | None:
    """Where the id and the name are, if this row is a header that says so."""
    ids = [at for at, cell in enumerate(cells) if _ID_HEADING.fullmatch(cell)]
    names = [at for at, cell in enumerate(cells) if _NAME_HEADING.fullmatch(cell)]
    return (ids[0], names[0]) if len(ids) == len(names) == 1 else None
