"""Opening the targets of a spec, and refusing those that would do harm before anything is sent."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import cache
from itertools import chain
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from releasebuild.api.errors import InvalidError, Message, ReleaseError
from releasebuild.api.pins import PinnedStep, without_secrets
from releasebuild.api.store import Repository, Store
from releasebuild.engine.cache.store import Cache
from releasebuild.engine.lock.listings import Listings
from releasebuild.engine.lock.record import Lock
from releasebuild.formats.text.hub_url import HubUrl
from releasebuild.spec.model import Spec, Target
from releasebuild.spec.published import Place, target_places
from releasebuild.stores import open_store


class OpenTarget(NamedTuple):
    spec: Target
    title: str
    """The destination as `fetch` would take it in the spec's folder."""
    store: Store
    tag: str | None
    shared_tag: tuple[str, str] | None
    """The repository and the tag. Targets that have the same are tagged together."""


def open_targets(spec: Spec, lock: Lock, chosen: Sequence[str], stack: ExitStack) -> dict[str, OpenTarget]:
    """The chosen targets, and those that share a tag with one. Opening a store makes no request."""
    places = target_places(spec)
    shared = _shared_tags(spec, places)
    wanted, wanted_tags = set(chosen), {shared[name] for name in chosen if name in shared}
    opened: dict[str, OpenTarget] = {}
    for name, target in spec.targets.items():
        if name in wanted or shared.get(name) in wanted_tags:
            title = spec.file.locate(target.to) if target.to.startswith("${") else without_secrets(target.to)
            store = stack.enter_context(open_store(places[name].url, lambda: spec.local_plugins, title))
            if target.tag and not isinstance(store, Repository):
                raise _mistake(spec, target, f"tag is set, but {title} has no tags", "remove tag, or put it into `to`")
            opened[name] = OpenTarget(target, title, store, places[name].tag, shared.get(name))
    _refuse_same_place(spec, opened.values())
    _refuse_own_files(spec, lock, opened.values())
    return opened


def _shared_tags(spec: Spec, places: dict[str, Place]) -> dict[str, tuple[str, str]]:
    shared: dict[str, tuple[str, str]] = {}
    first: dict[tuple[str, str], tuple[str, str]] = {}
    for name, (url, tag) in places.items():
        if tag and (hub := HubUrl.parse(url)):
            shared[name] = hub.repository, tag
            other, branch = first.setdefault(shared[name], (name, hub.branch))
            if branch != hub.branch:
                message = f"tag is {tag}, as for {other} on another branch"
                raise _mistake(spec, spec.targets[name], message, "a tag names one commit: give each branch its own")
    return shared


def _refuse_same_place(spec: Spec, targets: Iterable[OpenTarget]) -> None:
    first: dict[object, str] = {}
    for one in targets:
        place = one.store.canonical_address() or one.spec.to.rstrip("/")
        if (other := first.setdefault((place, one.tag), one.spec.name)) != one.spec.name:
            hint = "give each target a place of its own or, on the Hub, a tag of its own"
            raise _mistake(spec, one.spec, f"to is the same place as that of {other}", hint)


def _refuse_own_files(spec: Spec, lock: Lock, targets: Iterable[OpenTarget]) -> None:
    by_address = {address: one for one in targets if (address := one.store.canonical_address())}
    for address, one in by_address.items():
        folder = os.path.realpath(spec.file.locate(one.spec.folder))
        if address == f"{folder}/":
            raise ReleaseError(Message("is the folder that is to be sent", one.title, hint="publish to another place"))
        # The next release would take in a copy that lies in its folder. The spec's own holds more than the release.
        if address.startswith(f"{folder}/") and folder != spec.file.root:
            hint = "publish to a place outside it"
            raise ReleaseError(Message("lies inside the folder that is to be sent", one.title, hint=hint))
    local = _source_folders(spec, lock, by_address) if any(address[0] == "/" for address in by_address) else ()
    for source, above in chain(local, _downloaded_folders(spec)):
        while above:
            if holder := by_address.get(above):
                message = f"holds {source}, which the build reads"
                raise ReleaseError(Message(message, holder.title, hint="publish to a place that has no sources"))
            above = above[: above.rfind("/", 0, -1) + 1]


def _source_folders(spec: Spec, lock: Lock, destinations: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each source, with the folder that really holds it."""
    real = cache(os.path.realpath)
    fingerprints = [record.fingerprint for record in lock.steps.values() if record.fingerprint]
    folded = {os.path.join(real(spec.file.locate(folder.path)), "") for each in fingerprints for folder in each.folders}
    if any(address.startswith(tuple(folded)) for address in destinations):  # the lock does not name their files
        with closing(Cache(spec.file.state)) as kept:
            fingerprints = list(map(Listings(kept).unfold, fingerprints))
    for path in sorted({spec.file.location, *(path for each in fingerprints for path in each.sources)}):
        location = spec.file.locate(path)
        for each in {location, real(location) if os.path.islink(location) else location}:
            yield spec.file.shown if path == spec.file.location else path, os.path.join(real(os.path.dirname(each)), "")
    for folder in sorted({folder.path for each in fingerprints for folder in each.folders}):
        yield folder, os.path.join(real(spec.file.locate(folder)), "")


def _downloaded_folders(spec: Spec) -> Iterator[tuple[str, str]]:
    """The same for the sources of downloads. A repository keeps its commits, so nothing is lost there."""
    for url in (step.step.origin for step in spec.steps.values() if isinstance(step.step, PinnedStep)):
        if url.startswith("s3://"):
            yield url, os.path.join(url, "")
        elif url.startswith("file://"):
            yield url, os.path.join(os.path.realpath(unquote(urlsplit(url).path)), "")


def _mistake(spec: Spec, target: Target, message: str, hint: str) -> InvalidError:
    return InvalidError(Message(f"publish.{target.name}.{message}", spec.file.shown, target.line, hint))
