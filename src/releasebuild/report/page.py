"""Gathers the parts of the page, and renders them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from importlib.resources import files
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup

from releasebuild import __version__
from releasebuild.api.pins import without_secrets
from releasebuild.api.sizes import format_size
from releasebuild.api.wording import counted, listing, printable
from releasebuild.conventions.data_files import own_format
from releasebuild.conventions.weight_files import parse_name
from releasebuild.diff.comparison import Comparer
from releasebuild.diff.notes import sections
from releasebuild.diff.records import read_file
from releasebuild.diff.splits import find_splits, stated_statistics
from releasebuild.engine.check import check_spec
from releasebuild.engine.files.walk import REPORT_MARK
from releasebuild.engine.lock.record import Lock
from releasebuild.engine.report.failures import load_failures
from releasebuild.formats.text.credentials import mask_credentials
from releasebuild.report.cells import page_bytes
from releasebuild.report.datasets import SplitSummary, summarise_split
from releasebuild.report.folders import STATISTICS, Folder, find_folders
from releasebuild.report.gaps import Gaps
from releasebuild.report.models import scores_in, summarise_models
from releasebuild.report.verdict import Verdict, verdict_of
from releasebuild.spec.model import Spec

_MOST_MODELS = 12
_MOST_SPLITS = 12
_SAMPLE_BUDGET = 2_500_000
"""For the sample rows of all splits together. The template limits the other parts, so the page stays under 5 MB."""


class Page(NamedTuple):
    html: str
    verdict: Verdict
    gaps: Sequence[str]


def make_page(spec: Spec, since: str | None, rows: bool, key: str | None) -> Page:
    checked, gaps = check_spec(spec, allow_missing=True), Gaps()
    lock = read_file(spec.file.lock) if os.path.exists(spec.file.lock) else Lock()
    assert isinstance(lock, Lock)
    verdict, folders = verdict_of(spec, checked, load_failures(spec.file)), find_folders(spec, lock, checked)
    released = _released(folders, verdict)
    every_model = (model for folder in released for model in summarise_models(folder.contents, gaps))
    models = list(islice(every_model, _MOST_MODELS))
    if next(every_model, None):
        gaps.append(f"Only the first {_MOST_MODELS} models are shown.")
    parts: dict[str, Any] = {
        "name": spec.release.name or os.path.basename(spec.file.root),
        "version": spec.release.version or "",
        "models": models,
        "scores": [score for folder in released for score in scores_in(folder.contents)],
        "datasets": _datasets(spec, list(filter(_may_be_dataset, released)), gaps),
    }
    if since is not None and lock.release is None:
        gaps.append("The changes: this release is not built yet.")
    elif since is not None:
        comparer = Comparer(spec.file, lambda: spec.local_plugins, for_notes=True, rows=rows, key=key)
        changes = comparer.compare(since, spec.file.lock)
        if error := changes.absent_rows:
            gaps.append(f"The rows that changed: one version of {error.messages[0].file} is not on this machine.")
        parts |= {"since": without_secrets(since), "notes": list(sections(changes))}
        if changes.unread:
            gaps.append(f"What changed in {listing(changes.unread, 5)}: one of the versions is not on this machine.")
    return Page(_render(verdict=verdict, folders=folders, gaps=gaps, **parts), verdict, gaps)


def _released(folders: Sequence[Folder], verdict: Verdict) -> Sequence[Folder]:
    """Those with a list. After a failure, the release may not have got that far, so the other files count too."""
    listed = [folder for folder in folders if folder.is_listed]
    names = (name for folder in listed for name in folder.contents.files)
    return listed if listed and (verdict.status == "passed" or any(map(parse_name, names))) else folders


def _may_be_dataset(folder: Folder) -> bool:
    """A model comes with pictures and small tables. A dataset may come with embeddings, which look like weights."""
    names = folder.contents.files
    return not any(map(parse_name, names)) or any(own_format(name) in ("Parquet", "WebDataset") for name in names)


def _datasets(spec: Spec, folders: Sequence[Folder], gaps: Gaps) -> dict[str, list[SplitSummary]]:
    statistics = [path.read_bytes() for path in _outputs(spec, *STATISTICS) if path.is_file()]
    archives = set(map(str, _outputs(spec, "tar-pack")))
    datasets, room = {}, _MOST_SPLITS
    for release in (folder.contents for folder in folders):
        splits = find_splits(release, loose_media=True)
        names = [name for name, split in splits.items() if release.nearby(split.files[0]) not in archives]
        stated = stated_statistics(release, splits, statistics)
        if names[room:]:
            gaps.append(f"Only {_MOST_SPLITS} splits are shown. Left out of {release.label}: {listing(names[room:])}.")
        if names := names[:room]:
            datasets[release.label] = [summarise_split(release, n, splits[n], stated.get(n, {}), gaps) for n in names]
            room -= len(names)
    for split in chain(*datasets.values()):
        while sum(map(page_bytes, split.sample)) > _SAMPLE_BUDGET / (_MOST_SPLITS - room):
            split.sample = split.sample[:-1]
    return datasets


def _outputs(spec: Spec, *kinds: str) -> list[Path]:
    return [Path(spec.file.locate(step.output or "")) for step in spec.steps.values() if step.step.name in kinds]


def _render(**parts: Any) -> str:
    loader = jinja2.FunctionLoader(lambda name: files(__package__).joinpath(name).read_text("utf-8"))
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, finalize=_safe_to_show)
    environment.filters |= {"counted": counted, "size": format_size, "number": "{:,}".format}
    page = environment.get_template("page.html.jinja")
    return page.render(mark=Markup(REPORT_MARK.decode()), tool_version=__version__, **parts).lstrip()


def _safe_to_show(value: object) -> object:
    """Every text passes here on its way into the page."""
    if type(value) is not str:
        return value
    return "\n".join(map(printable, mask_credentials(value).replace("\r\n", "\n").replace("\t", " ").split("\n")))
