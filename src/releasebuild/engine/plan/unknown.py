"""Where the lock knows too little of a step's absent sources for a build to record the step truthfully."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from releasebuild.api.errors import Message
from releasebuild.api.wording import listing
from releasebuild.engine.files.places import Places, folders_above
from releasebuild.engine.files.selector import Selector
from releasebuild.engine.files.walk import files_below
from releasebuild.engine.lock.fingerprint import Fingerprint
from releasebuild.engine.lock.folding import MOST_SOURCES, depth_of
from releasebuild.engine.plan.absent import AbsentFiles
from releasebuild.spec.model import InputEntry, StepSpec, tidy

WITH_THE_FILES = "build where the files are, without --allow-missing or --from"


def unknown_sources(step: StepSpec, found: Fingerprint, absent: AbsentFiles, places: Places) -> Iterator[Message]:
    """For a step that must run, or whose entries have changed. `found` has the digests of its folded files."""
    record, entries = absent.lock.steps.get(step.name), (*step.entries, *step.tracked)
    new = [entry for entry in entries if entry.step is None and not (record and entry.as_json() in record.entries)]
    folded, read = set[str](), absent.read_by(step)
    if read.folders:  # other files than the locked ones may hide that some are absent
        lacking, depth = {*read.folders} - {*found.folded_like(read).folders}, depth_of(read.folders)
        folded |= {f.path for f in lacking if any(absent.reaches(entry, f, depth) for entry in entries)}
    for folder, depth in absent.folders:
        is_reached = any(absent.reaches(entry, folder, depth) for entry in new)
        if is_reached and (
            absent.is_absent(folder.path) or len(files_below(places.location(folder.path))) < folder.files
        ):
            folded.add(folder.path)
    listed = {path for each in absent.lock.steps.values() if each.last_read for path in each.last_read.sources}
    unlisted = (path for path in found.sources if path not in listed and absent.is_absent(path))
    if folded := folded | {path.rpartition("/")[0] or "." for path in unlisted}:
        message = f"must run, but the lock holds its absent sources only by folder: {listing(sorted(folded))}"
        yield Message(message, hint=f"the lock lists at most {MOST_SOURCES:,} sources of a step\n{WITH_THE_FILES}")
        return
    recorded = [entry for each in absent.lock.steps.values() for entry in each.entries] if new else []
    for entry in new:
        sources = {file.path for file in absent.matches(step, entry, ())} - {entry.path}
        base = Selector.of(entry, places.exists).base
        if sources and not any(_covers(old, entry, base) for old in recorded):
            yield Message("may match absent files that the lock has never seen", entry.path, hint=WITH_THE_FILES)


def _covers(recorded: Mapping[str, Any], entry: InputEntry, base: str) -> bool:
    """Whether a recorded entry has matched all that a new one can."""
    excluded, root = set(recorded.get("exclude", ())), recorded.get("root")
    if entry.hidden and not recorded.get("hidden"):
        return False
    if (recorded["entry"], root) == (entry.pattern, entry.root):
        added = set(entry.exclude) - excluded
        return excluded <= set(entry.exclude) and not any(pattern.startswith("!") for pattern in added)
    above = (base, *folders_above(base), *(() if base.startswith(("/", "$", "..")) else (".", "")))
    return not excluded and re.sub(r"(^|/)\*\*?$", "", tidy(os.path.join(root or "", recorded["entry"]))) in above
