"""`hf://[datasets/]owner/name[@revision][/folder]`: a place on the Hugging Face Hub."""

from __future__ import annotations

import re
from typing import NamedTuple
from urllib.parse import unquote

_URL = (
    r"(?i:hf)://(?:(?P<kind>dataset|model|space)s/)?(?!(?:dataset|model|space|bucket)s/)(?P<repo>[^/@]+/[^/@]+)"
    r"(?:@(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+))?(?:/(?P<folder>.*))?"
)


class HubUrl(NamedTuple):
    kind: str
    repo: str
    revision: str | None
    prefix: str
    """The folder, ending in `/`, or empty."""

    @classmethod
    def parse(cls, url: str) -> HubUrl | None:
        if (parts := re.fullmatch(_URL, url)) is None:
            return None
        prefix = "".join(f"{folder}/" for folder in (parts["folder"] or "").split("/") if folder)
        return cls(parts["kind"] or "model", parts["repo"], parts["revision"] and unquote(parts["revision"]), prefix)

    @property
    def repository(self) -> str:
        """The Hub ignores letter case in it."""
        return f"{self.kind}s/{self.repo.lower()}"

    @property
    def branch(self) -> str:
        return self.revision or "main"
