"""Which of the files that steps wrote a step may see, and what follows when a link leads it to one."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from releasebuild.api.errors import Message
from releasebuild.api.patterns import Patterns
from releasebuild.api.wording import listing
from releasebuild.engine.files.places import PRIVATE_PREFIX, folders_above
from releasebuild.engine.files.selector import name_of
from releasebuild.engine.lock.ownership import Claim, Ownership
from releasebuild.engine.plan.order import Graph
from releasebuild.engine.report.results import OutputFile
from releasebuild.plugins.code import BUILT_IN
from releasebuild.spec.model import InputEntry, Spec, StepSpec, below


class Link(NamedTuple):
    """A match that is, or lies below, a link into an output. Its user may count on it as the only copy."""

    path: str
    target: str
    """The key of the file that it leads to."""
    follows: bool
    """The order or the lock shows that it is meant to follow the output, which may therefore be replaced."""


class Visibility:
    """Collects what one step's matches show."""

    def __init__(self, step: StepSpec, spec: Spec, graph: Graph, ownership: Ownership) -> None:
        self._step, self._spec, self._graph, self._ownership = step.name, spec, graph, ownership
        self._places = ownership.places
        self.links: list[Link] = []
        self.orphans: list[Claim] = []
        self.faults: list[Message] = []
        self.skipped: dict[str, str] = {}
        """Links such as `latest`, each with the output that it leads to."""
        self._locked: dict[str, set[str]] = {}

    def later_owner(self, path: str) -> str | None:
        owner = self._ownership.owner(path)
        return None if owner is None or self._comes_before(owner) else owner

    def admits(self, path: str, target: str, *, named: bool = False) -> bool:
        """Whether a match that leads to this key is an input. A leftover is one if the spec or a link names it."""
        claim = self._ownership.claims.get(target)
        if claim is None:
            if f"/{PRIVATE_PREFIX}-staging" in target:
                self._refuse(path, target, "a staging folder, which a build removes", "move the file out of there")
                return False
            return True
        link = self._link_on(path, claim)
        if link and not named and self._is_alias(link, path, claim):
            self.links.append(Link(path, target, follows=True))
            self.skipped[link] = claim.output
            return False
        linked = link is not None or self._leaves_output(path, claim)
        if claim.is_leftover:
            if linked:
                self.links.append(Link(path, target, follows=False))
            elif not named and claim.step not in self._spec.steps:
                self.orphans.append(claim)
            return linked or named
        if self._comes_before(claim.step):
            if linked:
                self.links.append(Link(path, target, follows=True))
            return True
        writer = "this step" if claim.step == self._step else f"the later step {claim.step}"
        if not self._is_downstream(claim.step):
            # The order is worked out from the spec alone, which does not show where a link leads.
            hint = f'add needs = "{claim.step}", or exclude it'
            self._refuse(path, target, f"an output of {claim.step}, which may run later", hint, protect=linked)
        elif linked:
            hint = "replace the link with a copy of what it leads to. If you do not need it, exclude it"
            self._refuse(path, target, f"{claim.path}, which {writer} writes", hint)
        return False

    def _refuse(self, path: str, target: str, what: str, hint: str, *, protect: bool = True) -> None:
        self.faults.append(Message(f"leads to {what}", path, hint=hint))
        if protect:
            self.links.append(Link(path, target, follows=False))

    def _link_on(self, path: str, claim: Claim) -> str | None:
        """The first link on its way that leads into the output. One to a folder above that is only another spelling."""
        if path == claim.path:
            return None
        own, output = self._places.spelled_key(claim.path), self._places.folder_key(claim.output)
        for part in reversed((path, *folders_above(path))):
            inside = os.path.islink(self._places.location(part)) and self._places.folder_key(part).startswith(output)
            if inside and not own.startswith(self._places.spelled_key(part)):
                return part
        return None

    def _leaves_output(self, path: str, claim: Claim) -> bool:
        """Whether a folder inside the output is a link to where this match lies.

        If the output itself is the link, that may be meant: then it counts only where the lock cannot tell.
        """
        if claim.path in (path, claim.output) or self._places.spelled_key(path) == self._places.spelled_key(claim.path):
            return False
        if os.path.islink(self._places.location(claim.output)) and self._was_input(self._step, path) is None:
            return self._is_downstream(claim.step) and self._ownership.record(self._step) is not None
        return not self._places.key(claim.path).startswith(self._places.folder_key(claim.output))

    def _is_alias(self, link: str, path: str, claim: Claim) -> bool:
        """A link such as `latest` names a whole output. It is harmless unless it has taken a source's place."""
        whole = self._places.folder_key(link) == self._places.folder_key(claim.output)
        if not (whole and self._is_downstream(claim.step)):
            return False
        for step in (self._step, claim.step):
            if (was_input := self._was_input(step, path)) is not None:
                return not was_input
        if self._ownership.record(claim.step) is None:
            return not os.path.exists(self._places.location(path))
        writer = self._spec.steps[claim.step]  # an archive or a list is never the copy of a source
        return claim.path == claim.output and writer.code.origin == BUILT_IN and writer.step.name != "command"

    def _was_input(self, step: str, path: str) -> bool | None:
        """None where the lock cannot tell."""
        record = self._ownership.record(step)
        if record is None or record.fingerprint is None:
            return None
        if step not in self._locked:
            files, folders = record.fingerprint.files, record.fingerprint.folders
            self._locked[step] = {file.path for file in files} | {folder.path for folder in folders}
        if path in self._locked[step]:
            return True
        return False if self._locked[step].isdisjoint((*folders_above(path), ".")) else None

    def _is_downstream(self, other: str) -> bool:
        return other == self._step or other in self._descendants

    def _comes_before(self, other: str) -> bool:
        return other in self._graph.before[self._step] or (other != self._step and other in self._ancestors)

    @cached_property
    def _ancestors(self) -> set[str]:
        return self._graph.ancestors(self._step)

    @cached_property
    def _descendants(self) -> set[str]:
        return self._graph.descendants(self._step)


def named_outputs(entry: InputEntry, ownership: Ownership) -> Iterator[tuple[str, OutputFile]]:
    """The files of `@step`, each named as if the step's `output` stood in the entry's place."""
    record = ownership.record(entry.step or "")
    if record is not None and record.output is not None:
        exclude, top = Patterns(entry.exclude), name_of(record.output)
        for output in record.outputs:
            inside = output.path if record.output == "." else output.path.removeprefix(record.output).lstrip("/")
            name = below(top, inside)
            if not (exclude and exclude.matches(name)):
                yield name, output


def swapped(step: str, sources: Iterable[str], graph: Graph, ownership: Ownership) -> Iterator[tuple[str, Claim]]:
    """Those of a step's locked sources that a link has since made one file with its own or a later step's output."""
    places, later = ownership.places, None
    for path in sources:
        location = places.location(path)
        claim = ownership.claims.get(os.path.realpath(location) if os.path.islink(location) else places.key(path))
        if claim is None or claim.path == path or not os.path.exists(location):
            continue
        if later is None:
            later = graph.descendants(step) if step in graph.after else set()
        if claim.step == step or (claim.step in later and places.spelled_key(path) != places.spelled_key(claim.path)):
            yield path, claim


def orphan_warnings(orphans: Iterable[Claim], taken_over: Collection[str] = ()) -> tuple[Message, ...]:
    """They depend on what lies about in this checkout, so they stay out of the lock."""
    by_step = defaultdict(set)
    for claim in orphans:
        if claim.path not in taken_over:
            by_step[claim.step].add(claim.path)
    hint = "releasebuild clean --leftovers deletes them, and releasebuild clean --disown keeps them as sources"
    return tuple(
        Message(f"leaves out what the removed step {step} wrote: {listing(sorted(paths), 5)}", hint=hint)
        for step, paths in sorted(by_step.items())
    )
