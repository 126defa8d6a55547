"""The gates that read a dataset's rows."""

from __future__ import annotations

from releasebuild.scaffold import loaders
from releasebuild.scaffold.draft import Draft, Value

_MOST_BYTES_COPIED = 10**9


def add_data_check(draft: Draft, suffix: str = "", **options: Value | None) -> None:
    comment = "Reads every row and media file. It finds files that do not decode, and rows that leak between splits."
    draft.gate(f"rows{suffix}", comment, uses="data-check")
    draft.set_given(**options)


def add_load_check(draft: Draft, inputs: list[str], size: int, *, is_loadable: bool) -> None:
    """A large dataset is streamed, since loading it takes room for a copy."""
    obstacle = "" if is_loadable else "It cannot do so yet: see the CHECK above."
    streaming = {"streaming": True} if size > _MOST_BYTES_COPIED else {}
    loaders.add_load_check(draft, ["datasets"], obstacle, inputs=inputs, **streaming)
