"""The work of `webdataset-stats`: measure every shard, check the whole, and report."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import releasebuild.api as rb
from releasebuild.checks.gate import Found, Gate, find
from releasebuild.checks.shards.archives import check_archive
from releasebuild.checks.shards.contents import check_content, content_rules
from releasebuild.checks.shards.statistics import CutShard, EmptyMember, MissingMetadata, SharedId
from releasebuild.checks.tables.labels import checked_names
from releasebuild.conventions.cards import CARD
from releasebuild.data.shards.inputs import find_shards
from releasebuild.data.shards.problems import at_most, fail
from releasebuild.data.shards.statistics import checks, report
from releasebuild.data.shards.statistics.dataset_info import DatasetInfo, info_files
from releasebuild.data.shards.statistics.measure import Inspector, Measurement, MeasureRequest, Meter
from releasebuild.data.shards.statistics.totals import Dataset, Split
from releasebuild.data.splits.assignment import assign_splits
from releasebuild.data.splits.checks import check_counts, load_allowed
from releasebuild.formats.errors import FormatError
from releasebuild.formats.tar.scanner import Member, Scanner


def write_statistics(gate: Gate, ctx: rb.Context) -> None:
    options, unit = ctx.options, ctx.options["unit"]
    allowed = load_allowed(options.get("allow_shared"))
    files = assign_splits(find_shards(ctx, used=info_files(ctx.inputs)), options.get("splits"))
    dataset = Dataset(files, options, allowed)
    splits, request = dataset.splits, _request(ctx.inputs[0], options)
    info = DatasetInfo(ctx, splits)

    all_good = _measure(gate, ctx, splits, request)
    if not (gate.report(ctx, find([CutShard], dataset)) and all_good):
        return  # totals without the bad shards would only raise false alarms
    if not checks.check_metadata(ctx, splits, request["metadata"], request["category_member"]):
        return
    check_counts(ctx, {split.name: split.counts(unit) for split in splits}, options.get("expect", {}))
    checks.check_objects(ctx, dataset)
    gate.report(ctx, find([SharedId], dataset))
    if request["content"]:
        checks.check_contents(ctx, splits, request["content"], allowed)
    info.check_counts(f"n_{unit}")

    names = checked_names(gate, ctx, {category for split in splits for category in split.categories})
    for split in splits:
        ctx.info(report.table(dataset, split, names))
    ctx.output.write_json(report.document(dataset, names, info.fields))


def _request(shard: rb.InputFile, options: Mapping[str, Any]) -> MeasureRequest:
    extensions = _normalised([options["metadata"]]) if "metadata" in options else ["meta.json", "json"]
    return MeasureRequest(
        shard=shard,
        metadata=extensions if "category" in options or "object" in options else [],
        category=options.get("category"),
        category_member=_normalised([options["category_member"]])[0] if "category_member" in options else None,
        object=options.get("object"),
        content=_normalised(options.get("disjoint_content", ())),
        require=[_normalised(choices.split(";")) for choices in options.get("require", ())],
        check_members=options["check_members"],
    )


def _measure(gate: Gate, ctx: rb.Context, splits: Sequence[Split], request: MeasureRequest) -> bool:
    """Add each shard to its split. Returns whether all of them are good."""
    shards = [(split, shard) for split in splits for shard in split.shards]
    requests: list[MeasureRequest] = [{**request, "shard": shard} for _, shard in shards]
    measure = partial(ctx.map, measure_and_check)
    # A fix to a card among the inputs should need no shard. Ids and digests are too many or too private for the lock.
    has_card = any(file.name.endswith(CARD) for file in ctx.inputs)
    is_kept = has_card and not (request["object"] or request["content"])
    results = ctx.learn("measurement", requests, measure) if is_kept else measure(requests)
    all_good = True
    for (measurement, found), (split, shard) in zip(results, shards, strict=True):
        if gate.report(ctx, found) and measurement:
            split.add(shard, measurement)
        else:
            all_good = False
    return all_good


def measure_and_check(task: rb.Task, request: MeasureRequest) -> tuple[Measurement | None, list[Found]]:
    """A damaged shard fails the step without hiding the other damaged ones."""
    shard, found = request["shard"], []

    def inspector_for(extension: str) -> Inspector | None:
        rules = content_rules("webdataset-stats", suffix := extension.rpartition(".")[2])

        def inspect(member: Member, data: bytes) -> None:
            if fault := check_content(rules, (suffix, data, member.size)):
                found.append(fault._replace(message=f"{member} {fault.message}"))

        return inspect if rules else None

    try:
        with shard.open() as stream:
            meter = Meter(Scanner(stream, task.progress), request, inspector_for)
    except FormatError as error:
        task.check(False, str(error), file=shard, hint=error.hint)
        return None, []
    fail(task, problems := [problem._replace(file=shard.spelled) for problem in meter.problems()])
    found += find([EmptyMember, MissingMetadata], meter)
    found = [*check_archive(meter.summary), *(each._replace(file=shard.spelled) for each in at_most(found, 1))]
    return None if problems else meter.measurement(), found


def _normalised(extensions: Iterable[str]) -> list[str]:
    """As the loader spells them."""
    return sorted({extension.strip().lstrip("*.").lower() for extension in extensions})
