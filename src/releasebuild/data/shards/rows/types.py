"""One type for each column, decided by all rows of all files."""

from collections import Counter
from collections.abc import Iterator
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from releasebuild.data.rows.arrays import map_types
from releasebuild.data.rows.json_rows import KeyPath
from releasebuild.formats.errors import FormatError

# A cell is a number only if it is written as a program writes numbers. `007` and `+49` are text.
_CELL_PATTERNS = {
    pa.int64(): r"^(0|-?[1-9]\d{0,17})$",
    pa.float64(): r"^-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d{1,2})?$",
    pa.bool_(): r"^(?i:true|false)$",
}
_ID_PATTERNS = _CELL_PATTERNS | {pa.float64(): r"^-?(0|[1-9]\d{0,14})(\.0)?$"}
"""As a number, the id `2101.12340` would lose its last digit, and its takedown would miss it."""
_PLAIN = {
    **dict.fromkeys((pa.large_string(), pa.string_view()), pa.string()),
    **dict.fromkeys((pa.large_binary(), pa.binary_view()), pa.binary()),
}
_DTYPES = {"halffloat": "float16", "float": "float32", "double": "float64", "date32[day]": "date32"}


class ColumnTypes:
    """Gathers the types of batches. Values of different kinds become text."""

    def __init__(self) -> None:
        self._typed: dict[str, dict[pa.DataType, None]] = {}
        self._cells: dict[str, list[pa.DataType]] = {}
        """The types that all cells of CSV fit so far."""
        self._numbers_lead: Counter[str] = Counter()
        self._first_text: dict[str, str] = {}

    def add(self, name: str, values: pa.ChunkedArray, *, is_csv: bool, is_id: bool = False) -> None:
        types = self._typed.setdefault(name, {})
        if not is_csv:
            types[map_types(values.type, lambda kind: _PLAIN.get(kind, kind))] = None
        elif len(cells := values.drop_null()):
            patterns = _ID_PATTERNS if is_id else _CELL_PATTERNS
            fits = {kind: pc.match_substring_regex(cells, pattern) for kind, pattern in patterns.items()}
            self._cells[name] = [kind for kind in self._cells.get(name, fits) if pc.all(fits[kind]).as_py()]
            self._numbers_lead[name] += 2 * pc.sum(fits[pa.float64()]).as_py() - len(cells)
            if (at := pc.index(fits[pa.float64()], False).as_py()) >= 0:
                self._first_text.setdefault(name, cells[at].as_py())

    def numbers_kept_as_text(self) -> dict[str, str]:
        """The columns of CSV that are text though most of their cells are numbers, each with a cell that is none."""
        texts = self._first_text.items()
        return {name: cell for name, cell in texts if self._numbers_lead[name] > 0 and not self._cells[name]}

    def schema(self) -> pa.Schema:
        cells = {name: (*fitting, pa.string())[0] for name, fitting in self._cells.items()}
        merged = {name: reduce(common_type, types, cells.get(name, pa.null())) for name, types in self._typed.items()}
        return pa.schema({name: _writable(kind) for name, kind in merged.items()})

    def mixed_paths(self) -> list[KeyPath]:
        """Where the schema has text, and a batch has something else."""
        pairs = ((field, own) for field in self.schema() for own in self._typed[field.name])
        return [path for field, own in pairs for path in _turned_to_text(own, field.type, [field.name])]


def common_type(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(one) and pa.types.is_struct(other):
        fields = {field.name: field.type for field in one}
        return pa.struct(fields | {f.name: common_type(fields.get(f.name, pa.null()), f.type) for f in other})
    if pa.types.is_list(one) and pa.types.is_list(other):
        return pa.list_(common_type(one.value_type, other.value_type))
    try:
        return pa.unify_schemas([pa.schema({"": one}), pa.schema({"": other})], promote_options="permissive")[0].type
    except pa.ArrowException:
        return pa.string()


def _writable(kind: pa.DataType) -> pa.DataType:
    """Parquet has no type for `{}`."""
    if pa.types.is_struct(kind):
        return pa.struct({field.name: _writable(field.type) for field in kind}) if kind.num_fields else pa.string()
    return pa.list_(_writable(kind.value_type)) if pa.types.is_list(kind) else kind


def _turned_to_text(own: pa.DataType, final: pa.DataType, path: KeyPath) -> Iterator[KeyPath]:
    if final == pa.string() and own not in (pa.string(), pa.null()):
        yield path
    elif pa.types.is_struct(own):
        for field in own:
            yield from _turned_to_text(field.type, final.field(field.name).type, [*path, field.name])
    elif pa.types.is_list(own):
        yield from _turned_to_text(own.value_type, final.value_type, [*path, None])


def cast_column(name: str, values: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    if values.null_count == len(values):
        return pa.chunked_array([pa.nulls(len(values), kind)])
    try:
        return values if values.type == kind else values.cast(kind)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
        message = f"its column {name} does not fit the type {kind}, which other rows need: {error}"
        raise FormatError(message, "give the column one type in all sources") from None


def feature_of(kind: pa.DataType) -> dict[str, Any]:
    """As `datasets` records it in a file's metadata."""
    if pa.types.is_struct(kind):
        return {field.name: feature_of(field.type) for field in kind}
    if pa.types.is_list(kind):
        return {"feature": feature_of(kind.value_type), "_type": "Sequence"}  # every version knows this name of `List`
    if isinstance(kind, pa.JsonType):
        return {"_type": "Json"}
    return {"dtype": _DTYPES.get(str(kind), str(kind)), "_type": "Value"}
