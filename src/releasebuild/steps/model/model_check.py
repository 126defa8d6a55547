"""The `model-check` step."""

from collections.abc import Mapping
from typing import Any

import releasebuild.api as rb
from releasebuild.checks.gate import IGNORE, RULES, Gate
from releasebuild.formats.weights.tensors.tensor import DTYPE_BITS

_PATTERNS = {"type": "array", "items": {"type": "string", "format": "pattern"}, "default": []}


class ModelCheck(Gate):
    """Check that safetensors and GGUF models are whole and finite, and fit the files beside them."""

    name = "model-check"
    revision = 5
    options: Mapping[str, Any] = {
        "properties": {
            "base_model": {
                "type": "string",
                "format": "files",
                "description": "The files of the model that this one derives from, to compare with.",
            },
            "finite": {
                "type": "boolean",
                "default": True,
                "description": "Read all weights, to find NaN, infinity and layers of zeros.",
            },
            "allow_nonfinite": {**_PATTERNS, "description": "Tensors that may hold NaN or infinity, such as masks."},
            "require_tensors": {**_PATTERNS, "description": "Names or patterns, each of which must match a tensor."},
            "dtypes": {
                "type": "array",
                "items": {"enum": list(DTYPE_BITS)},
                "minItems": 1,
                "description": "The only dtypes that safetensors files may hold, such as `BF16` and `I64`.",
            },
            "rules": RULES,
            "ignore": IGNORE,
        }
    }

    def run(self, ctx: rb.Context) -> None:
        # Imported here, so that a build with nothing to do does not load the readers.
        from releasebuild.checks.model.reading import read_release

        self.judge(ctx, read_release(ctx))


@rb.hookimpl
def releasebuild_steps() -> list[type[rb.Step]]:
    return [ModelCheck]
