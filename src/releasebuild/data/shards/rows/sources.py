"""Reads the source files once, and keeps their rows in batches that all have the same columns and types."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

import releasebuild.api as rb
from releasebuild.api.wording import listing, suggest
from releasebuild.conventions.data_files import ROW_FORMATS, holds_rows, own_format
from releasebuild.data.rows.arrays import class_names, stored_features, with_class_names
from releasebuild.data.rows.json_rows import KeyPath, exact_batch, exact_blocks
from releasebuild.data.rows.reader import header_delimiter, open_text, read_batches
from releasebuild.data.shards.rows.spill import Piece, Spill
from releasebuild.data.shards.rows.types import ColumnTypes, cast_column, common_type
from releasebuild.data.splits.options import benchmark_files
from releasebuild.formats.errors import FormatError

_BLOCK_SIZE = 4 << 20
"""Of JSON. Each core holds a few blocks, with their rows."""


class Batch(NamedTuple):
    file: rb.InputFile
    start: int
    """How many rows of all sources come before it."""
    rows: int
    schema: pa.Schema
    piece: Piece


def _find_sources(ctx: rb.Context) -> list[rb.InputFile]:
    listed = [*benchmark_files(ctx.options), *filter(None, [ctx.options.get("remove")])]
    own = {os.path.normpath(file.place) for file in listed}
    files = {os.path.normpath(file.place): file for file in ctx.inputs}
    named = [file for path, file in files.items() if own_format(file.name) in ROW_FORMATS and path not in own]
    if not (sources := list(filter(holds_rows, named)) or named):
        raise rb.StepError(
            f"no table among the inputs: {listing(file.spelled for file in ctx.inputs)}",
            hint="a table's name ends in .jsonl, .json, .csv, .tsv or .parquet, and perhaps .gz, .zst, .xz or .bz2",
        )
    if others := sorted(file.spelled for file in set(files.values()).difference(sources)):
        ctx.info(f"not sources, so left out: {listing(others)}")
    return sources


class Sources:
    def __init__(self, ctx: rb.Context, spill: Spill) -> None:
        self._ctx, self.spill = ctx, spill
        self.files = files = _find_sources(ctx)
        self.size, options = sum(file.size for file in files), ctx.options
        self._ids = [options[option] for option in ("key", "group") if option in options]
        self._aliases: dict[str, list[str]] = dict(options.get("columns", {}))
        for name in [*self._ids, *options["unique"], *options["classes"]]:
            self._aliases.setdefault(name, [name])
        self.names_seen: dict[str, rb.InputFile] = {}
        """The names of the columns in the sources, each with a file that has it."""
        self.features: dict[str, Any] = {}
        """Those that Parquet sources state, such as images."""
        self.classes: dict[str, list[str]] = {}
        """The names that they give to classes. In the batches, a class is its name."""
        types = self._read([])
        for name, cell in types.numbers_kept_as_text().items():
            ctx.info(f"the column {name} is text, not numbers, because of cells such as {cell[:40]!r}")
        if mixed := types.mixed_paths():
            ctx.info(f"values of different kinds, kept as text: {listing(dict.fromkeys(map(_dotted, mixed)))}")
            for batch in self.batches:
                self.spill.free(batch.piece)
            # Only a second reading gives those values as they are written.
            self._read([[alias, *path[1:]] for path in mixed for alias in self._aliases_of(str(path[0]))])
        if not (self.count and self.names_seen):
            raise rb.StepError(f"no row in the sources: {listing(file.spelled for file in files)}")
        for name, aliases in self._aliases.items():
            if name not in self.schema.names:
                hint = suggest(aliases[0], self.names_seen, "their columns are")
                raise rb.StepError(f"no source has a column {' or '.join(aliases)}", hint=hint)
        self.kept: list[str] = list(options.get("columns", self.schema.names))
        """The columns to write. The others are only looked at."""

    def load(self, batch: Batch) -> pa.Table:
        rows = self.spill.read([batch.piece], batch.schema)
        with rb.blame(batch.file, FormatError):
            columns = [
                cast_column(field.name, rows[field.name], field.type)
                if field.name in batch.schema.names
                else pa.nulls(batch.rows, field.type)
                for field in self.schema
            ]
        return pa.table(columns, schema=self.schema)

    def locate(self, row: int) -> tuple[rb.InputFile, int]:
        """The file that has this row of all sources, and the row's number there, from 1."""
        file = next(batch.file for batch in self.batches if row < batch.start + batch.rows)
        return file, row + 1 - next(batch.start for batch in self.batches if batch.file == file)

    def _read(self, as_text: Sequence[KeyPath]) -> ColumnTypes:
        def store(job: tuple[rb.InputFile, Callable[[], pa.Table]]) -> tuple[rb.InputFile, pa.Table, pa.Table, Piece]:
            file, parse = job
            with rb.blame(file, FormatError):
                source = parse()
                rows = self._renamed(with_class_names(source))
            [whole] = rows.combine_chunks().to_batches() or [pa.RecordBatch.from_pylist([], rows.schema)]
            return file, source, rows, self.spill.write(whole)

        self._ctx.progress(total=(3 if as_text else 2) * self.size)  # writing takes about as long as reading
        types, self.count = ColumnTypes(), 0
        self.batches: list[Batch] = []
        jobs = ((file, parse) for file in self.files for parse in _parsers(self._ctx, file, as_text))
        for file, source, rows, piece in self._ctx.stream(store, jobs):
            self._note_features(file, source.schema)
            for name in rows.column_names if len(source) else ():
                types.add(name, rows[name], is_csv=_is_csv(file), is_id=name in self._ids)
            if len(source):
                self.batches.append(Batch(file, self.count, len(source), rows.schema, piece))
            else:
                self.spill.free(piece)
            self.count += len(source)
        self.schema = types.schema()
        return types

    def _names_in(self, names: Sequence[str]) -> dict[str, list[str]]:
        """For each column, its names in a source. Letter case counts only if the source has the exact name."""
        folded = {name.strip().casefold(): name for name in reversed(names)}
        found = {
            column: [alias if alias in names else folded.get(alias.casefold(), "") for alias in aliases]
            for column, aliases in self._aliases.items()
        }
        found = {column: [name for name in own if name] for column, own in found.items() if any(own)}
        if "columns" in self._ctx.options:
            return found
        renamed = {own[0]: column for column, own in found.items()}
        return {renamed.get(name, name): [name] for name in names}

    def _aliases_of(self, column: str) -> list[str]:
        aliases = {alias.casefold() for alias in self._aliases.get(column, ())}
        return [name for name in self.names_seen if name == column or name.strip().casefold() in aliases]

    def _renamed(self, source: pa.Table) -> pa.Table:
        """If a row has a column under several names, the first that has a value counts."""
        columns = {}
        for column, names in self._names_in(source.column_names).items():
            kind = reduce(common_type, (source[name].type for name in names))
            values = [cast_column(name, source[name], kind) for name in names]
            columns[column] = pc.coalesce(*values) if len(values) > 1 else values[0]
        return pa.table(columns)

    def _note_features(self, file: rb.InputFile, schema: pa.Schema) -> None:
        self.names_seen |= dict.fromkeys(schema.names, file)
        features, classes = stored_features(schema), class_names(schema)
        for column, (name, *_) in self._names_in(schema.names).items():
            if name in classes:
                self.classes[column] = list(dict.fromkeys([*self.classes.get(column, ()), *classes[name]]))
            elif name in features and features[name].get("_type") != "Value":
                earlier = self.features.setdefault(column, features[name])
                if _class_lists(earlier) != _class_lists(features[name]):
                    hint = "cast all sources to the same features"
                    raise rb.StepError(f"has other classes in {name} than an earlier source", file=file, hint=hint)


def _parsers(ctx: rb.Context, file: rb.InputFile, as_text: Sequence[KeyPath]) -> Iterator[Callable[[], pa.Table]]:
    """JSON is cut into blocks here, and parsed on other threads."""
    with rb.blame(file, FormatError), file.open() as stream:
        if own_format(file.name) == "JSON":
            for block in exact_blocks(open_text(stream, ctx.progress), None, _BLOCK_SIZE):
                yield partial(exact_batch, block, as_text)
        elif _is_csv(file):
            for batch in read_batches(stream, file.name, ctx.progress, delimiter=_delimiter(file)):
                yield partial(_without_margins, batch)
        else:
            yield from (partial(pa.table, batch) for batch in read_batches(stream, file.name, ctx.progress))


def _is_csv(file: rb.InputFile) -> bool:
    return own_format(file.name) in ("CSV", "TSV")


def _delimiter(file: rb.InputFile) -> str:
    """The one that the suffix stands for, unless the header has only another."""
    with file.open() as stream:
        return "\t" if own_format(file.name) == "TSV" else header_delimiter(stream)


def _without_margins(cells: pa.Table) -> pa.Table:
    """Spreadsheets save empty rows, and empty columns without a name."""
    is_filled = reduce(pc.or_, (column.is_valid() for column in cells))
    empty = [name for name in cells.column_names if cells[name].null_count == len(cells)]
    return cells.drop_columns([name for name in empty if name.startswith("Unnamed: ")]).filter(is_filled)


def _dotted(path: KeyPath) -> str:
    return "".join("[]" if key is None else f".{key}" for key in path)[1:]


def _class_lists(feature: Mapping[str, Any]) -> list[Any]:
    """The names of each `ClassLabel` inside a feature, such as the tags of a list of tokens."""
    found: list[Any] = []
    json.loads(json.dumps(feature), object_hook=lambda each: found.append(each.get("names")))
    return list(filter(None, found))
