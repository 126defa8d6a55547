"""Which of the files that steps wrote a step may see, and what follows when a link leads it to one."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import NamedTuple

from releasebuild.api.errors import Message
from releasebuild.api.wording import listing
from releasebuild.engine.files.places import PRIVATE_PREFIX, folders_above
from releasebuild.engine.lock.ownership import Claim, Ownership
from releasebuild.engine.plan.order import Graph
from releasebuild.spec.model import Spec, StepSpec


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
        self.notes: list[str] = []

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
        linked = self._is_linked(path, claim)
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
        if claim.step != self._step and claim.step not in self._descendants:
            # The order is worked out from the spec alone, which does not show where a link leads.
            hint = f'add needs = "{claim.step}", or exclude it'
            self._refuse(path, target, f"an output of {claim.step}, which may run later", hint, protect=linked)
        elif linked:
            self._leads_downstream(path, target, claim, named)
        return False

    def _leads_downstream(self, path: str, target: str, claim: Claim, named: bool) -> None:
        """A link such as `latest.tar` is harmless. One that took a source's place would drop it from the release."""
        if claim.path == claim.output and not named and self._was_no_input(path):
            self.links.append(Link(path, target, follows=True))
            self.notes.append(f"skipped {path}, a link to {claim.path}")
        else:
            writer = "this step" if claim.step == self._step else f"the later step {claim.step}"
            hint = "replace the link with a copy of what it leads to, or exclude it"
            self._refuse(path, target, f"{claim.path}, which {writer} writes", hint)

    def _refuse(self, path: str, target: str, what: str, hint: str, *, protect: bool = True) -> None:
        self.faults.append(Message(f"leads to {what}", path, hint=hint))
        if protect:
            self.links.append(Link(path, target, follows=False))

    def _is_linked(self, path: str, claim: Claim) -> bool:
        """Whether a link on its way leads into the output. One to a folder above that is only another spelling."""
        if path == claim.path:
            return False
        own, output = self._places.spelled_key(claim.path), self._places.folder_key(claim.output)
        return any(
            os.path.islink(self._places.location(part))
            and self._places.folder_key(part).startswith(output)
            and not own.startswith(self._places.spelled_key(part))
            for part in (path, *folders_above(path))
        )

    def _was_no_input(self, path: str) -> bool:
        record = self._ownership.record(self._step)
        if record is None:
            return not os.path.exists(self._places.location(path))
        locked = record.fingerprint
        if locked is None or locked.input_folders or locked.tracked_folders:
            return False
        return all(file.path != path for file in (*locked.inputs, *locked.tracked))

    def _comes_before(self, other: str) -> bool:
        return other in self._graph.before[self._step] or (other != self._step and other in self._ancestors)

    @cached_property
    def _ancestors(self) -> set[str]:
        return self._graph.ancestors(self._step)

    @cached_property
    def _descendants(self) -> set[str]:
        return self._graph.descendants(self._step)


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
