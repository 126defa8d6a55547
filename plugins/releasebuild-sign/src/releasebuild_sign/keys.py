"""Where the keys are. The private one is named by a plain string, so that its digest stays out of the lock."""

import os
from pathlib import Path

import releasebuild as rb

KEY_VARIABLE = "RELEASEBUILD_SIGNING_KEY"
PUBLIC_KEY = {
    "type": "string",
    "format": "file",
    "description": "The key that downloaders verify with. Replacing it signs again.",
}


def refuse_inline_keys(setup: rb.Setup) -> None:
    for option in ("key", "public_key"):
        if "PRIVATE KEY" in setup.options.get(option, ""):
            raise rb.OptionError(option, "must be the path of a key, not the key itself")


def private_key_path(ctx: rb.Context) -> Path | None:
    spelled = ctx.options.get("key") or os.environ.get(KEY_VARIABLE)
    if not spelled:
        return None
    if "PRIVATE KEY" in spelled:  # any message about this "path" would print the key
        raise rb.StepError(f"{KEY_VARIABLE} must be the path of a key, not the key itself")
    key = ctx.root / os.path.expanduser(spelled)
    if key.resolve().is_relative_to(ctx.output.destination.parent.resolve()):
        raise rb.StepError("is a private key inside the release", file=spelled, hint="keep it somewhere else")
    return key
