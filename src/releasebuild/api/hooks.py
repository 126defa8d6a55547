"""The four hooks that a plugin can implement."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from releasebuild.api.rules import Rule
    from releasebuild.api.step import Step
    from releasebuild.api.store import Store

hookspec = pluggy.HookspecMarker("releasebuild")
hookimpl = pluggy.HookimplMarker("releasebuild")


@hookspec
def releasebuild_steps() -> list[type[Step]]:  # type: ignore[empty-body]
    """Return the kinds of step that this plugin supplies."""


@hookspec
def releasebuild_rules() -> list[type[Rule]]:  # type: ignore[empty-body]
    """Return the rules that this plugin supplies. A gate runs those that its option `rules` names."""


@hookspec(firstresult=True)
def releasebuild_executor(name: str, jobs: int) -> Executor | None:
    """Return where `ctx.map` and input hashing run for `--executor NAME`, or None if the name is not yours.

    `jobs` is the value of `-j`, and a plugin may leave that parameter out. Only `submit` and `shutdown` are called.
    An int attribute `slots` says how many tasks the executor can run at once, and may change during a build.
    """


@hookspec(firstresult=True)
def releasebuild_store(url: str) -> Store | None:
    """Return the store that `publish`, `fetch` and `verify` use for this URL, or None if its scheme is not yours."""
