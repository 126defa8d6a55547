"""Chooses the rows to keep, and the split and place of each, from a few bytes for each row."""

import posixpath
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

import releasebuild.api as rb
from releasebuild.api.wording import counted
from releasebuild.conventions.splits import split_word
from releasebuild.data.rows.benchmarks import Benchmarks, note_short_texts
from releasebuild.data.rows.digests import Digests, hex_digests, row_digests, scalar_texts
from releasebuild.data.shards.packing import placement
from releasebuild.data.shards.packing.removals import Removals, read_entries
from releasebuild.data.shards.rows.lookup import DIGEST_DIGITS, KeyedRow, Mentions, RowLookup
from releasebuild.data.shards.rows.sources import Batch, Sources
from releasebuild.data.splits.options import benchmark_files

Draws = NDArray[np.uint64]
Mask = NDArray[np.bool_]


class _Facts(NamedTuple):
    arrays: dict[str, NDArray[Any]]
    mentioned: list[KeyedRow]
    classes: dict[str, pa.Array]


class Selection:
    """A takedown also drops the repeats of its rows, so it does not matter which of them comes first."""

    def __init__(self, ctx: rb.Context, sources: Sources) -> None:
        self._ctx, self.sources, options = ctx, sources, ctx.options
        for option in ("key", "group", "classes"):
            for name in options[option] if option == "classes" else filter(None, [options.get(option)]):
                if pa.types.is_nested(sources.schema.field(name).type):
                    raise rb.StepError(f"{option} names the column {name}, which holds lists or objects")
        entries = read_entries(ctx)
        self._mentions = Mentions(entries) if entries else None
        self._benchmarks = Benchmarks(files) if (files := benchmark_files(options)) else None
        note_short_texts(ctx, files)
        facts = list(ctx.stream(self._look_at, sources.batches))
        arrays = {name: np.concatenate([each.arrays.pop(name) for each in facts]) for name in list(facts[0].arrays)}
        self.sizes, self.identities = arrays["size"], arrays["identity"]
        self.is_kept: Mask = np.ones(sources.count, bool)
        lookup = RowLookup([row for each in facts for row in each.mentioned])
        self.removals = Removals(ctx, entries, lookup, by_digest="key" not in options)
        removed = [row.number for row in self.removals.samples if isinstance(row, KeyedRow)]
        self.is_kept[removed] = False
        if options["unique"]:
            self._drop_repeats(arrays.pop("unique"), removed)
        if removed:
            ctx.info(self.removals.summary("row"))
        if self._benchmarks:
            self._drop(arrays["overlaps"], "overlapping the benchmarks")
        if not self.is_kept.any():
            raise rb.StepError("no row is left to pack")
        self.split_names, self.splits = self._choose_splits(arrays.get("group"))
        self.classes: dict[str, list[str]] = {
            name: pa.chunked_array([each.classes[name] for each in facts]).filter(self.is_kept).unique().to_pylist()
            for name in facts[0].classes
        }
        """The values that each column of classes has in the rows that are kept."""

    def draws(self, purpose: str) -> Draws:
        """SplitMix64 of each row's identity and the seed. Released datasets depend on it, so it never changes."""
        mixed = self.identities ^ np.uint64(placement.draw(purpose, int(self._ctx.options["seed"]), ""))
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            mixed ^= mixed >> np.uint64(shift)
            mixed *= np.uint64(factor)
        return np.asarray(mixed)

    def rows_with_one_key(self) -> NDArray[np.int64]:
        """Pairs of rows that are kept, in one split."""
        pairs = _neighbours(self.identities, self.is_kept) if "key" in self._ctx.options else np.zeros((0, 2), int)
        return np.asarray(pairs[self.splits[pairs[:, 0]] == self.splits[pairs[:, 1]]])

    def _drop_repeats(self, digests: Digests, removed: list[int]) -> None:
        columns, repeats = " and ".join(self._ctx.options["unique"]), np.zeros(len(digests), bool)
        # Sorting half of each digest, as a number, takes less time and memory than sorting bytes.
        earlier, later = _neighbours(digests.view(np.uint64)[::2], np.ones(len(digests), bool)).T
        repeats[later] = (digests[earlier] == digests[later]) & (digests[later] != b"")
        self._drop(repeats, f"repeating the {columns} of an earlier row")
        if removed and (twins := np.isin(digests, digests[removed]) & (digests != b"") & self.is_kept).any():
            self._drop(twins, f"repeating the {columns} of a removed row")

    def _drop(self, rows: Mask, why: str) -> None:
        self._ctx.info(f"dropped {counted(int(np.count_nonzero(rows & self.is_kept)), 'row')} for {why}")
        self.is_kept &= ~rows

    def _look_at(self, batch: Batch) -> _Facts:
        options, rows = self._ctx.options, self.sources.load(batch)
        kept = rows.select(self.sources.kept)
        keys, groups = (self._texts(batch, rows, option) for option in ("key", "group"))
        digests = row_digests(kept if keys is None else pa.table({"key": keys}))
        sizes = np.asarray(sum(_sizes(column.chunk(0)) for column in kept), np.uint32)
        arrays: dict[str, NDArray[Any]] = {"identity": digests.view(">u8")[::2].astype(np.uint64), "size": sizes}
        if options["unique"]:
            compared = rows.select(options["unique"])
            is_empty = np.all([column.is_null().to_numpy() for column in compared], axis=0)
            arrays["unique"] = np.where(is_empty, b"", row_digests(compared))
        if groups is not None:
            arrays["group"] = _by_value(groups, lambda group: placement.draw_group(options["seed"], group), np.uint64)
        if self._benchmarks:
            arrays["overlaps"] = self._benchmarks.overlaps(kept)
        mentioned = self._mentioned(self._mentions, batch, kept, keys, groups) if self._mentions else []
        named = dict.fromkeys([*options["classes"], *self.sources.classes])
        return _Facts(
            arrays, mentioned, {name: scalar_texts(rows[name].chunk(0)).dictionary_encode() for name in named}
        )

    def _texts(self, batch: Batch, rows: pa.Table, option: str) -> pa.Array | None:
        if (name := self._ctx.options.get(option)) is None:
            return None
        texts = pc.utf8_trim_whitespace(scalar_texts(rows[name].chunk(0)))
        if (missing := pc.index(texts.fill_null(""), "").as_py()) >= 0:
            file, number = self.sources.locate(batch.start + missing)
            raise rb.StepError(f"row {number} has no {name}", file=file, hint=f"every row needs a value for {option}")
        return texts

    def _mentioned(
        self, mentions: Mentions, batch: Batch, kept: pa.Table, keys: pa.Array | None, groups: pa.Array | None
    ) -> list[KeyedRow]:
        digests = hex_digests(row_digests(kept)) if keys is None or mentions.digests else [""] * len(kept)
        found = np.array([digest[:DIGEST_DIGITS] in mentions.digests for digest in digests])
        for names in (keys, groups):
            found |= False if names is None else _by_value(names, mentions.may_mean, np.bool_)
        return [
            KeyedRow(batch.start + at, digests[at] if keys is None else keys[at].as_py(), digests[at], group)
            for at in np.flatnonzero(found).tolist()
            for group in [None if groups is None else groups[at].as_py()]
        ]

    def _choose_splits(self, groups: Draws | None) -> tuple[list[str], NDArray[np.uint16]]:
        by_name = _splits_by_name(self.sources.files)
        if fractions := self._ctx.options.get("splits"):
            if set(by_name.values()) != {placement.DEFAULT_SPLIT}:
                self._ctx.info("the fractions in splits decide, not the files that are named like splits")
            names, bounds = placement.split_bounds(fractions)
            draws = self.draws("split") if groups is None else groups
            return names, np.searchsorted(np.array(bounds, np.uint64), draws, "right").astype(np.uint16)
        if stray := next((file for file, split in by_name.items() if split is None), None):
            raise rb.StepError("is in no split, but other sources are", file=stray, hint=placement.BESIDE_SPLITS)
        names, batches = sorted(set(map(str, by_name.values()))), self.sources.batches
        numbers = np.array([names.index(str(by_name[batch.file])) for batch in batches], np.uint16)
        splits = np.repeat(numbers, [batch.rows for batch in batches])
        for number in np.setdiff1d(numbers, splits[self.is_kept]).tolist():
            self._ctx.warn(
                f"all rows of split {names[number]} were dropped", hint="exclude its files, or keep some rows"
            )
        if groups is not None:
            self._check_groups(groups, splits)
        return names, splits

    def _check_groups(self, groups: Draws, splits: NDArray[np.uint16]) -> None:
        """The names of the files have decided, so `group` can only be checked."""
        pairs = _neighbours(groups, self.is_kept)
        if len(divided := pairs[splits[pairs[:, 0]] != splits[pairs[:, 1]]]):
            (first, its_number), (file, number) = map(self.sources.locate, divided[0])
            other = f"row {its_number} of {first.spelled}, which is in another split"
            hint = "move one of them, or set splits to fractions"
            raise rb.StepError(
                f"row {number} has the same {self._ctx.options['group']} as {other}", file=file, hint=hint
            )


def _splits_by_name(files: Sequence[rb.InputFile]) -> dict[rb.InputFile, str | None]:
    """By folder as in `webdataset-pack`, or else by a word in the file's name, as in `train-1.jsonl`."""
    folders = {file: posixpath.dirname(file.name) for file in files}
    level = placement.split_level(set(folders.values()), classes=False)
    by_folder = {file: placement.split_of_folder(folder, level) for file, folder in folders.items()}
    by_word = {file: split_word(posixpath.basename(file.name)) for file in files}
    if level is not None and (len(set(by_folder.values())) > 1 or not all(by_word.values())):
        return by_folder
    return by_word if any(by_word.values()) else by_folder


def _neighbours(values: Draws, among: Mask) -> NDArray[np.int64]:
    """Pairs of rows: a row, and the next one that has the same value."""
    rows = np.argsort(values, kind="stable")
    rows = rows[among[rows]]
    same = np.flatnonzero(np.diff(values[rows]) == 0)
    return np.column_stack([rows[same], rows[same + 1]])


def _by_value(texts: pa.Array, function: Callable[[str], Any], dtype: type[np.generic]) -> NDArray[Any]:
    """The function is called once for each different text."""
    encoded = texts.dictionary_encode()
    return np.asarray(np.fromiter(map(function, encoded.dictionary.to_pylist()), dtype)[encoded.indices.to_numpy()])


def _sizes(values: pa.Array) -> NDArray[np.int64]:
    """About how many bytes each value takes in memory. It depends on no other value."""
    kind = values.type
    if isinstance(kind, pa.BaseExtensionType):
        return _sizes(values.storage)
    if pa.types.is_struct(kind):
        return np.asarray(np.sum([_sizes(child) for child in values.flatten()], axis=0))
    if pa.types.is_list(kind):
        ends = np.cumsum(np.append(0, values.value_lengths().fill_null(0).to_numpy()))
        return np.asarray(np.diff(np.cumsum(np.append(0, _sizes(values.flatten())))[ends]) + 4)
    if kind in (pa.string(), pa.binary()):
        return np.asarray(pc.binary_length(values).fill_null(0).to_numpy() + 4, np.int64)
    return np.full(len(values), 1 if pa.types.is_null(kind) else -(-kind.bit_width // 8))
