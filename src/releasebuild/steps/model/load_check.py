"""The `load-check` step."""

from collections.abc import Mapping
from typing import Any

import releasebuild.api as rb
from releasebuild.checks.loading.gate import SHARED_OPTIONS, LoaderGate


class LoadCheck(LoaderGate):
    """Fail unless transformers, diffusers, PEFT or datasets loads the inputs, with every weight in its place."""

    name = "load-check"
    module = "loading"
    options: Mapping[str, Any] = {
        "properties": {
            "allow_weights": {
                "type": "array",
                "items": {"type": "string", "format": "pattern"},
                "default": [],
                "description": "Patterns of weights that may be missing or unexpected.",
            },
            "streaming": {
                "type": "boolean",
                "default": False,
                "description": "Stream a dataset. Otherwise it needs room for a copy in the temporary folder.",
            },
            **SHARED_OPTIONS,
        }
    }


@rb.hookimpl
def releasebuild_steps() -> list[type[rb.Step]]:
    return [LoadCheck]
