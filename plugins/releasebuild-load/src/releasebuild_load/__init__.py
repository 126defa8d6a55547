"""`load-check` is a built-in step. This module only lets a spec that names it under `plugins` keep working."""

import releasebuild as rb


@rb.hookimpl
def releasebuild_steps() -> list[type[rb.Step]]:
    return []
