"""The `inference-check` step."""

from collections.abc import Mapping
from typing import Any

import releasebuild.api as rb
from releasebuild.checks.loading.gate import FILES, SHARED_OPTIONS, LoaderGate
from releasebuild.formats.errors import FormatError

_PROMPTS = (
    "What is the capital of France?",
    "Hello, world! It costs $3.50, doesn't it?",
    "def add(a, b):\n    return a  +  b\n",
    "Grüße aus Köln. 你好，世界 🙂",  # noqa: RUF001 (tokenizers may normalise this comma)
)
_RECORD = 'write {"input_ids": [1, 15, 7], "last_logits": [0.25, -1.5]}, or a list of such lists for each'


class InferenceCheck(LoaderGate):
    """Run the release, and fail if its tokens or logits differ from those of the model that was trained."""

    name = "inference-check"
    module = "inference"
    options: Mapping[str, Any] = {
        "properties": {
            "reference": {
                **FILES,
                "description": "The trained model: a folder that transformers loads, or an adapter for `base_model`.",
            },
            "expected": {
                "type": "string",
                "format": "file",
                "description": "In place of `reference`, a JSON file with `input_ids` and their `last_logits`.",
            },
            "prompts": {
                "type": "array",
                "items": {"type": "string", "minLength": 1},
                "minItems": 1,
                "description": "Texts to run. By default, four short ones.",
            },
            "tolerance": {
                "type": "number",
                "minimum": 0,
                "description": "The largest difference of a logit. By default, three times what rounding causes.",
            },
            "device": {"type": "string", "default": "cpu", "description": "Where the models run, such as `cuda`."},
            "max_new_tokens": {
                "type": "integer",
                "minimum": 2,
                "default": 64,
                "description": "How far a chat model generates, to see whether it stops.",
            },
            **SHARED_OPTIONS,
        }
    }

    def configure(self, setup: rb.Setup) -> None:
        super().configure(setup)
        if "reference" in setup.options and "expected" in setup.options:
            raise rb.OptionError("expected", "cannot be set together with reference", hint="remove one of them")

    def request(self, ctx: rb.Context) -> Mapping[str, Any]:
        options = {"prompts": _PROMPTS, **ctx.options}
        if file := ctx.options.get("expected"):
            with rb.blame(file, FormatError):
                options["expected"] = _read_record(ctx.read(file))
        return options


def _read_record(data: bytes) -> dict[str, list[Any]]:
    """Each field as a list of rows."""
    from math import isfinite

    from releasebuild.formats.text.decoding import decode_text
    from releasebuild.formats.text.json_syntax import parse_json

    document, record = parse_json(decode_text(data).encode()), {}
    for key, kinds, noun in (("input_ids", (int,), "ids"), ("last_logits", (int, float), "finite numbers")):
        value = document.get(key) if isinstance(document, dict) else None
        rows = value if isinstance(value, list) and value and isinstance(value[0], list) else [value]
        for row in rows:
            if not (isinstance(row, list) and row and all(type(n) in kinds and isfinite(n) for n in row)):
                raise FormatError(f"has no list of {noun} under {key}", _RECORD)
        record[key] = rows
    if len(record["input_ids"]) != len(record["last_logits"]):
        raise FormatError("needs one list in last_logits for each list in input_ids", _RECORD)
    return record


@rb.hookimpl
def releasebuild_steps() -> list[type[rb.Step]]:
    return [InferenceCheck]
