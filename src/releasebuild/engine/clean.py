"""Removes what builds wrote and nobody has modified since."""

import contextlib
import os
from collections.abc import Collection, Sequence
from typing import NamedTuple

from releasebuild.api.errors import Message
from releasebuild.engine.files.places import Places
from releasebuild.engine.lock.listings import Listings
from releasebuild.engine.lock.ownership import Ownership
from releasebuild.engine.lock.record import Leftover
from releasebuild.engine.outputs.staging import discard, recover
from releasebuild.engine.plan.state import Flags, State, open_state
from releasebuild.engine.plan.visibility import swapped
from releasebuild.spec.model import Spec, means

_MODIFIED = "it was modified after it was built"
_STAYS_OUT = "Walks and globs skip it: name it among the inputs, or run releasebuild clean --disown"


class Cleaned(NamedTuple):
    removed: list[str]
    kept: dict[str, str]
    """Files that a step once wrote but that must stay, each with the reason."""
    rescued: list[Message]


def clean(spec: Spec, words: Collection[str], *, leftovers_only: bool, dry_run: bool) -> Cleaned:
    """The steps' records stay in the lock, so `build --locked` can then prove that the release is reproducible."""
    with open_state(spec, Flags(dry_run=dry_run), exclusive=True) as state:
        ownership = state.ownership
        names, leftovers = _selected(spec, ownership, words)
        steps = [] if leftovers_only else [spec.steps[name] for name in names]
        rescued = [] if dry_run else recover(state, discarding=steps)
        files = leftovers + [Leftover(*f, s.name, s.output or "") for s in steps for f in ownership.current_files(s)]
        damage = state.digests.damage([old.file for old in files])
        kept = {path: _MODIFIED for path, how in damage.items() if how == "changed"}
        kept |= {old.path: f"{_MODIFIED}. {_STAYS_OUT} {old.step}" for old in leftovers if old.path in kept}
        needed = _needed(state)
        kept |= {file.path: why for file in files if (why := needed.get(ownership.places.key(file.path)))}
        intact = {file.path: file for file in files if file.path not in damage and file.path not in kept}
        if not dry_run:
            for folder in () if words or leftovers_only else (spec.file.fetched, spec.file.differing):
                discard(folder)
            _remove(list(intact.values()), ownership.places)
            ownership.release([file.path for file in files if file.path not in kept])
            state.recorder.save_leftovers()
        return Cleaned(sorted(intact), kept, rescued)


def disown(spec: Spec, words: Collection[str], *, dry_run: bool) -> list[str]:
    """Make sources of what removed steps wrote, or of all the leftovers of the steps that are named."""
    with open_state(spec, Flags(dry_run=dry_run), exclusive=True) as state:
        ownership = state.ownership
        leftovers = [old for old in _selected(spec, ownership, words)[1] if words or old.step not in spec.steps]
        paths = sorted({old.path for old in leftovers})
        if not dry_run:
            ownership.release(paths)
            # The record of a step that was removed, or whose `output` has changed, still lists them.
            current = {name for name, step in spec.steps.items() if ownership.current_files(step)}
            state.recorder.save_leftovers(disowned={old.step for old in leftovers} - current)
        return paths


def _selected(spec: Spec, ownership: Ownership, words: Collection[str]) -> tuple[list[str], list[Leftover]]:
    """The steps that the words mean, and the leftovers. A word may also mean steps that the spec no longer has."""
    leftovers = ownership.leftovers()
    removed = {old.step for old in leftovers} - spec.steps.keys()
    gone = {word: {name for name in removed if means(word, name)} for word in words}
    present = [word for word in words if not gone[word] or any(means(word, name) for name in spec.steps)]
    names = spec.select_steps(present) if present or not words else []
    meant = set(names).union(*gone.values())
    return names, [old for old in leftovers if not words or old.step in meant]


def _needed(state: State) -> dict[str, str]:
    """By key, why a file may be someone's only copy. A leftover is a source once the spec names it."""
    needed: dict[str, str] = {}
    # No entry may match a locked source now, as after a build with `--set`.
    for name, record in state.recorder.file.lock.steps.items():
        sources = Listings(state.cache).unfold(record.fingerprint).sources if record.fingerprint else ()
        for path, claim in swapped(name, sources, state.graph, state.ownership):
            needed[state.ownership.places.key(claim.path)] = f"it is one file with the source {path}"
    for inputs in map(state.resolver.inputs, state.spec.steps.values()):
        needed |= {state.ownership.places.key(file.path): "a step reads it" for file in inputs if file.producer is None}
        needed |= {link.target: f"{link.path} leads to it" for link in inputs.links}
    return needed


def _remove(files: Sequence[Leftover], places: Places) -> None:
    """The folders that this empties go too."""
    for file in files:
        os.unlink(places.location(file.path))
        folder = file.path
        with contextlib.suppress(OSError):
            while (folder := os.path.dirname(folder)) and (folder.startswith(file.output) or _is_inside(folder)):
                os.rmdir(places.location(folder))


def _is_inside(folder: str) -> bool:
    return not folder.startswith(("/", "${"))
