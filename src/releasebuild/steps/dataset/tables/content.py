"""The work of `data-check`: read each part once, add up what the rules mark, and judge it."""

import posixpath
from base64 import b64decode, b64encode
from collections import Counter, defaultdict
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

import releasebuild.api as rb
from releasebuild.api.wording import counted, listing
from releasebuild.checks.catalogue import built_in_rules
from releasebuild.checks.content.base import ContentRule, MarkedRow, Marks, Scan, ScannedConfig, with_marks
from releasebuild.checks.gate import Found, Gate, find
from releasebuild.conventions.repository import Repository, is_documentation
from releasebuild.data.content.batches import file_of, read_part
from releasebuild.data.content.parts import Part, data_files, find_parts
from releasebuild.data.content.sameness import id_fields, row_hashes
from releasebuild.data.rows.benchmarks import note_short_texts
from releasebuild.data.splits.options import benchmark_files
from releasebuild.formats.errors import FormatError
from releasebuild.steps.dataset.tables.learning import dataset_of, learn_from_data


def check_content(gate: Gate, ctx: rb.Context) -> None:
    repository = dataset_of(ctx)
    if not (files := data_files(repository)):
        hint = "it reads tables, tar shards, images, sounds, videos, and .json and .txt files"
        raise rb.StepError(f"no data among the inputs: {listing(file.spelled for file in ctx.inputs)}", hint=hint)
    unread = (file for path, file in repository.files.items() if path not in files and not is_documentation(path))
    if others := [file.spelled for file in unread]:
        ctx.info(f"not read: {listing(others)}")
    options = ("splits", "benchmarks")
    gate.report(ctx, learn_from_data(ctx, repository, list(files.values()), options, partial(_judge, ctx, repository)))
    gate.report(ctx, find(ctx.plugin_rules, SimpleNamespace(files=ctx.inputs)))


def _rules(task: rb.Task) -> list[type[ContentRule]]:
    own = [rule for rule in built_in_rules("data-check") if issubclass(rule, ContentRule)]
    return own + [with_marks(rule) for rule in task.plugin_rules if issubclass(rule, rb.RowRule)]


def _judge(ctx: rb.Context, repository: Repository) -> list[Found]:
    parts = list(find_parts(repository, ctx.options.get("splits")))
    ctx.progress(total=sum(file.size for part, _ in parts for files in part["samples"] for file in files))
    # The largest table has the most rows to tell from, and all tables of a config must agree on the ids.
    tables = sorted(parts, key=lambda each: (bool(each[1].splits), file_of(each[0]).size))
    largest = {place.config: part for part, place in tables if part["kind"] == "table"}
    if apart := [file_of(part).spelled for part, place in parts if part["kind"] != "files" and not place.splits]:
        ctx.info(f"in no split, so not compared: {listing(apart)}")
    note_short_texts(ctx, benchmark_files(ctx.options))
    ids = dict(zip(largest, ctx.map(find_ids, largest.values()), strict=True))
    paths = [path for file in ctx.inputs for path in (file.name, file.spelled)]
    suffixes = sorted({posixpath.splitext(path)[1].lower() for path in paths} - {""})
    requests = [(part, ids.get(place.config), benchmark_files(ctx.options), suffixes) for part, place in parts]
    configs, rows = defaultdict[str, ScannedConfig](partial(ScannedConfig, ctx, paths)), Counter[str]()
    for (part, place), scan in zip(parts, ctx.map(scan_part, requests), strict=True):
        if scan:
            config = configs[place.config]
            rows[part["kind"]] += scan["rows"]
            for rule, group, count, first in scan["marks"]:
                config.marks[rule].add(tuple(group), count, (MarkedRow(len(config.parts), *row) for row in first))
            config.hashes.append(np.frombuffer(b64decode(scan["hashes"]), np.uint64))
            config.parts.append((part, place))
    count = sum(len(files) for part, _ in parts for files in part["samples"])
    # Beside tables or shards, loose files are what the rows name, or notes such as `stats.json`.
    ctx.info(f"read {counted(rows['table'] + rows['shard'] or rows['files'], 'row')} in {counted(count, 'file')}")
    return [found for config in configs.values() for found in find(_rules(ctx), config)]


def find_ids(task: rb.Task, part: Part) -> list[str] | None:
    with suppress(FormatError, RecursionError):  # scanning it reports that
        for batch in read_part(task, part):
            return id_fields(batch)
    return None


def scan_part(
    task: rb.Task, request: tuple[Part, list[str] | None, list[rb.InputFile], list[str]]
) -> dict[str, Any] | None:
    """None if it cannot be read, which fails the step without hiding the other bad files."""
    part, ids, benchmarks, suffixes = request
    rules, hashes, rows = {rule(): Marks() for rule in _rules(task)}, bytearray(), 0
    try:
        for batch in read_part(task, part):
            rows += len(batch)
            hashes += row_hashes(batch, ids)
            for rule, marks in rules.items():
                for row, detail, group in rule.mark(batch, Scan(task, benchmarks, suffixes)):
                    marks.add(group, 1, [MarkedRow(0, batch.start + row, detail)])
    except (FormatError, RecursionError) as error:
        problem = error if isinstance(error, FormatError) else FormatError("is nested too deeply to be read")
        task.check(False, str(problem), file=file_of(part), hint=problem.hint)
        return None
    marked = [
        (rule.name, group, count, [row[1:] for row in marks.rows[group]])
        for rule, marks in rules.items()
        for group, count in marks.counts.items()
    ]
    return {"rows": rows, "hashes": b64encode(hashes).decode(), "marks": marked}
