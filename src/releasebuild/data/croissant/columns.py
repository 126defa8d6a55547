"""The columns of tables, with Croissant's types. All rows decide them, as in `parquet-pack`."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.conventions.data_files import own_format
from releasebuild.data.rows.arrays import stored_features
from releasebuild.data.rows.json_rows import exact_batch, json_blocks
from releasebuild.data.rows.reader import open_parquet, open_text, read_batches
from releasebuild.data.shards.rows.types import ColumnTypes
from releasebuild.formats.errors import FormatError

_MEDIA = {"Image": "sc:ImageObject", "Audio": "sc:AudioObject", "Video": "sc:VideoObject"}
_SCALARS = {
    pa.types.is_boolean: "sc:Boolean",
    pa.types.is_integer: "sc:Integer",
    pa.types.is_floating: "sc:Float",
    pa.types.is_decimal: "sc:Float",
    pa.types.is_timestamp: "sc:DateTime",
    pa.types.is_date: "sc:Date",
    pa.types.is_time: "sc:Time",
}
# mlcroissant reads JSON Lines with pandas, which turns a column with such a name into times if it can.
_TIME_NAME = re.compile(r"(?i)timestamp.*|.*_at|.*_time|modified|date|datetime")
_TIME_TEXT = r"^(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?/\d\d?/\d{4}|(\w{3}, )?(\d\d? [A-Z]\w+|[A-Z]\w+ \d\d?,) \d{4}|\d{9,19}\b)"


def read_columns(task: rb.Task, files: Sequence[rb.InputFile]) -> dict[str, Any]:
    """By name: `type` or else `fields`, and how many `lists` are around it. Media have the `path` to their bytes."""
    types, features, times = ColumnTypes(), dict[str, Any](), dict[str, bool]()
    present: dict[rb.InputFile, set[str]] = defaultdict(set)
    for file in files:
        format_ = own_format(file.name)
        with rb.blame(file, FormatError):
            for batch in _batches(task, file):
                features |= stored_features(batch.schema)
                present[file].update(batch.column_names)
                for name, values in zip(batch.column_names, batch.columns, strict=True):
                    types.add(name, values, is_csv=format_ in ("CSV", "TSV"))
                    if format_ == "JSON" and _TIME_NAME.fullmatch(name) and values.null_count < len(values):
                        times[name] = times.get(name, True) and _are_times(values)
    columns = {field.name: _column(field.type, features.get(field.name, {})) for field in types.schema()}
    if not columns:
        raise rb.StepError("has no columns to describe", file=files[0])
    for file, names in present.items():
        if missing := [name for name in columns if name not in names]:
            message = (
                f"has no column {listing(missing)}, unlike other files of its split, so mlcroissant cannot read it"
            )
            raise rb.StepError(message, file=file, hint="convert the files with parquet-pack")
    return columns | {name: {"type": "sc:DateTime"} for name, are_times in times.items() if are_times}


def _batches(task: rb.Task, file: rb.InputFile) -> Iterator[pa.Table]:
    """Parquet states its types, so none of its rows is read."""
    with file.open() as stream:
        if own_format(file.name) == "Parquet":
            with open_parquet(stream) as parquet:
                yield parquet.schema_arrow.empty_table()
        elif own_format(file.name) == "JSON":
            for block in json_blocks(open_text(stream, task.progress), None):
                if block.is_document or block.has_bom:
                    cause = "is one JSON list" if block.is_document else "starts with a byte order mark"
                    raise FormatError(f"{cause}, so mlcroissant cannot read it", "convert it with parquet-pack")
                yield from [exact_batch(block)] if block.data.lstrip() else []
        else:
            yield from read_batches(stream, file.name, task.progress)


def _are_times(values: pa.ChunkedArray) -> bool:
    if pa.types.is_nested(values.type):
        return False
    if pa.types.is_floating(values.type):
        values = values.cast(pa.int64(), safe=False)
    return bool(pc.all(pc.match_substring_regex(values.cast(pa.string()), _TIME_TEXT)).as_py())


def _column(kind: pa.DataType, feature: Mapping[str, Any]) -> dict[str, Any]:
    if pa.types.is_list(kind):
        item = _column(kind.value_type, feature.get("feature", {}))
        return item | {"lists": item.get("lists", 0) + 1}
    if pa.types.is_struct(kind):
        if media := _MEDIA.get(str(feature.get("_type"))):
            return {"type": media, "path": "bytes"}
        inner = {name: each for name, each in feature.items() if isinstance(each, dict)}
        return {"fields": {field.name: _column(field.type, inner.get(field.name, {})) for field in kind}}
    return {"type": next((name for fits, name in _SCALARS.items() if fits(kind)), "sc:Text")}
