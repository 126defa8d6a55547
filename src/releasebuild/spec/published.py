"""Where a spec's releases are published: the URL of each target, and its tag."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from releasebuild.api.errors import InvalidError, Message
from releasebuild.formats.text.hub_url import HubUrl
from releasebuild.spec.load import load_spec
from releasebuild.spec.model import Spec


class Place(NamedTuple):
    url: str
    """Or the path of a folder."""
    tag: str | None = None


def target_places(spec: Spec) -> dict[str, Place]:
    """A tag names one commit. So where targets name several branches of a repository, only main gets the default."""
    on_hub = {name: hub for name, target in spec.targets.items() if (hub := HubUrl.parse(target.to))}
    branches = defaultdict(set)
    for hub in on_hub.values():
        branches[hub.repository].add(hub.branch)
    tagged = {name for name, hub in on_hub.items() if hub.branch == "main" or len(branches[hub.repository]) == 1}
    default = f"v{spec.release.version}" if spec.release.version else None
    return {
        name: Place(
            target.to if "://" in target.to else spec.file.locate(target.to),
            target.tag or (default if name in tagged else None),
        )
        for name, target in spec.targets.items()
    }


def published_places(spec: Spec, values: Iterable[str], vars: Mapping[str, str] | None) -> list[Place]:
    """What the values of `--from` mean. A version stands for every target that the spec has at that version."""
    places = []
    for value in [values] if isinstance(values, str) else values:
        if "/" in value or os.path.isdir(value):
            places.append(Place(value))
        if "/" in value:
            continue
        if value and spec.targets and spec.release.version is not None:
            earlier = load_spec(spec.file.shown, {**(vars or {}), "version": value})
            places += target_places(earlier).values()
        elif not os.path.isdir(value):
            message = f"--from {value} needs a spec with a version and a target" if value else "--from is empty"
            raise InvalidError(Message(message, hint="give the URL of the published release, or its folder's path"))
    return list(dict.fromkeys(places))
