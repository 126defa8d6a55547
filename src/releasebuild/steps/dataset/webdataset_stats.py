"""The `webdataset-stats` step."""

from collections.abc import Mapping
from typing import Any

import releasebuild.api as rb

_TEXT = {"type": "string", "minLength": 1}

_OPTIONS = {
    "splits": {
        "type": "object",
        "minProperties": 1,
        "additionalProperties": {"type": "array", "minItems": 1, "items": {**_TEXT, "format": "pattern"}},
        "description": 'Patterns for each split, such as { train = "train-*", val = "val-*" }. By default, folders.',
    },
    "expect": {
        "type": "object",
        "additionalProperties": {
            "type": "object",
            "minProperties": 1,
            "additionalProperties": {"type": "integer", "minimum": 0},
        },
        "description": "Counts of shards, samples or objects that must hold, such as { train = { samples = 50000 } }.",
    },
    "metadata": {
        **_TEXT,
        "description": "Extension of the JSON member with the category and object. By default meta.json, else json.",
    },
    "category": {**_TEXT, "description": "Dotted field of the metadata that holds a sample's category."},
    "object": {**_TEXT, "description": "Dotted field of the metadata that holds the id of what a sample shows."},
    "labels": {**_TEXT, "format": "file", "description": "File of category names: JSON, or two-column TSV or CSV."},
    "unit": {
        "type": "string",
        "pattern": r"^\w+$",
        "default": "samples",
        "description": "The word for samples in the output's keys: sequences gives n_sequences.",
    },
    "info_fields": {
        "type": "array",
        "items": _TEXT,
        "description": "Fields to copy from each split's dataset_info.json; null where absent.",
    },
    "disjoint": {
        "type": "boolean",
        "default": False,
        "description": "Fail, instead of warning, if two splits share an object.",
    },
    "disjoint_content": {
        "type": "array",
        "items": _TEXT,
        "description": 'Extensions whose bytes must not occur in two splits, such as ["jpg"].',
    },
}


class WebDatasetStats(rb.Step):
    """Measure a dataset's tar shards, and fail on damaged shards or leaks between splits."""

    name = "webdataset-stats"
    produces = "file"
    options: Mapping[str, Any] = {"properties": _OPTIONS}

    def configure(self, setup: rb.Setup) -> None:
        options, unit = setup.options, setup.options["unit"]
        if unit in ("shards", "objects"):
            raise rb.OptionError("unit", f"cannot be {unit}, which are counted too")
        if "labels" in options and "category" not in options:
            raise rb.OptionError("labels", "needs category, the field whose values it names")
        if options["disjoint"] and "object" not in options:
            raise rb.OptionError("disjoint", "needs object, the field to compare", hint="or set disjoint_content")
        countable = sorted({"shards", "samples", unit} | ({"objects"} if "object" in options else set()))
        for split, counts in options.get("expect", {}).items():
            if unknown := sorted(counts.keys() - countable):
                raise rb.OptionError("expect", f"cannot count {unknown[0]} in {split}, only {', '.join(countable)}")
        measured = {"n_shards", f"n_{unit}", "bytes", "extensions"}
        measured |= {"n_objects", "objects"} if "object" in options else set()
        measured |= {f"{unit}_per_category"} if "category" in options else set()
        if taken := sorted(measured.intersection(options.get("info_fields", ()))):
            raise rb.OptionError("info_fields", f"cannot copy {taken[0]}, which is measured from the shards")

    def run(self, ctx: rb.Context) -> None:
        from releasebuild.steps.dataset.shards.statistics.summary import write_statistics

        write_statistics(ctx)


@rb.hookimpl
def releasebuild_steps() -> list[type[rb.Step]]:
    return [WebDatasetStats]
