"""Where a spec's release is published: the URL of each target, and its tag."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from releasebuild.formats.text.hub_url import HubUrl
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
