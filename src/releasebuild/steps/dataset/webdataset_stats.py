"""The `webdataset-stats` step."""

from collections.abc import Mapping
from typing import Any

import releasebuild.api as rb
from releasebuild.checks.gate import IGNORE, Gate
from releasebuild.data.splits.options import ALLOW_SHARED, EXPECT, LABELS, SPLITS, TEXT, check_countable

_OPTIONS = {
    "splits": SPLITS,
    "expect": EXPECT,
    "require": {
        "type": "array",
        "items": TEXT,
        "description": 'Extensions that every sample must have, such as ["jpg;png", "cls"]. A semicolon means "or".',
    },
    "check_members": {
        "type": "boolean",
        "default": False,
        "description": "Read the members, and fail on empty ones, bad JSON, and damaged images or sounds.",
    },
    "metadata": {
        **TEXT,
        "description": "Extension of the JSON member with the category and object. By default meta.json, else json.",
    },
    "category": {**TEXT, "description": "Dotted field of the metadata that holds a sample's category."},
    "category_member": {**TEXT, "description": 'Extension of a text member that holds the category, such as "cls".'},
    "object": {**TEXT, "description": "Dotted field of the metadata that holds the id of what a sample shows."},
    "object_scope": {
        "type": "string",
        "enum": ["global", "category"],
        "description": "Where an id names one object. The default is in its category, with the warning shared-id.",
    },
    "list_objects": {
        "type": "boolean",
        "default": True,
        "description": "Write the objects' ids, which may be private.",
    },
    "labels": LABELS,
    "unit": {
        "type": "string",
        "pattern": r"^\w+$",
        "default": "samples",
        "description": "The word for samples in the output's keys: sequences gives n_sequences.",
    },
    "info_fields": {
        "type": "array",
        "items": TEXT,
        "description": "Fields to copy from each split's dataset_info.json; null where absent.",
    },
    "disjoint": {
        "type": "boolean",
        "default": False,
        "description": "Fail, instead of warning, if two splits share an object.",
    },
    "disjoint_content": {
        "type": "array",
        "items": TEXT,
        "description": 'Extensions whose bytes must not occur in two splits, such as ["jpg"].',
    },
    "allow_shared": ALLOW_SHARED,
    "ignore": IGNORE,
}


class WebDatasetStats(Gate):
    """Measure a dataset's tar shards, and fail on damaged shards or leaks between splits."""

    name = "webdataset-stats"
    produces = "file"
    options: Mapping[str, Any] = {"properties": _OPTIONS}
    revision = 3

    def configure(self, setup: rb.Setup) -> None:
        super().configure(setup)
        options, unit = setup.options, setup.options["unit"]
        if unit in ("shards", "objects"):
            raise rb.OptionError("unit", f"cannot be {unit}, which are counted too")
        categorised = "category" in options or "category_member" in options
        if "category" in options and "category_member" in options:
            raise rb.OptionError("category_member", "cannot go with category: a sample's category is in one place")
        if "labels" in options and not categorised:
            raise rb.OptionError("labels", "needs category or category_member, whose values it names")
        if "object_scope" in options and "object" not in options:
            raise rb.OptionError("object_scope", "needs object, the field that holds the ids")
        if "allow_shared" in options and "object" not in options and not options.get("disjoint_content"):
            raise rb.OptionError("allow_shared", "needs object or disjoint_content, which find what is shared")
        if options["disjoint"] and "object" not in options:
            raise rb.OptionError("disjoint", "needs object, the field to compare", hint="or set disjoint_content")
        check_countable(options, {"shards", "samples", unit} | ({"objects"} if "object" in options else set()))
        measured = {"n_shards", f"n_{unit}", "bytes", "extensions"}
        measured |= {"n_objects", "objects"} if "object" in options else set()
        measured |= {f"{unit}_per_category"} if categorised else set()
        if taken := sorted(measured.intersection(options.get("info_fields", ()))):
            raise rb.OptionError("info_fields", f"cannot copy {taken[0]}, which is measured from the shards")

    def run(self, ctx: rb.Context) -> None:
        from releasebuild.steps.dataset.shards.statistics import write_statistics

        write_statistics(self, ctx)


@rb.hookimpl
def releasebuild_steps() -> list[type[rb.Step]]:
    return [WebDatasetStats]
