"""The `croissant` step."""

import re
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

import releasebuild.api as rb
from releasebuild.api.wording import suggest
from releasebuild.checks.gate import IGNORE, Gate
from releasebuild.data.splits.options import SPLITS, TEXT

_RAI = (
    "annotationsPerItem annotatorDemographics dataAnnotationAnalysis dataAnnotationPlatform dataAnnotationProtocol "
    "dataBiases dataCollection dataCollectionMissingData dataCollectionRawData dataCollectionTimeframe "
    "dataCollectionType dataImputationProtocol dataLimitations dataManipulationProtocol dataPreprocessingProtocol "
    "dataReleaseMaintenancePlan dataSocialImpact dataUseCases hasSyntheticData machineAnnotationTools "
    "personalSensitiveInformation"
)
_PREFIXES = dict.fromkeys(_RAI.split(), "rai") | dict.fromkeys(("wasDerivedFrom", "wasGeneratedBy"), "prov")
_PROPERTIES = {name: name for name in ("name", "description", "license", "url", "version")} | {"cite_as": "citeAs"}
_OPTIONS = {
    "name": {**TEXT, "description": "The dataset's name."},
    "description": {**TEXT, "description": "What the dataset holds."},
    "license": {**TEXT, "description": "The licence's id, such as cc-by-4.0, or its URL."},
    "url": {**TEXT, "description": "The dataset's home page."},
    "version": {**TEXT, "description": "The dataset's version, such as 1.0.0."},
    "cite_as": {**TEXT, "description": "How to cite it, usually as BibTeX."},
    "rai": {
        "type": "object",
        "additionalProperties": {"type": ["string", "boolean", "number", "array", "object"]},
        "description": 'Responsible AI fields, such as { dataLimitations = "English only" }.',
    },
    "splits": {
        **SPLITS,
        "description": 'Patterns for each split, such as { train = "a-*" }. By default, as on the Hub.',
    },
    "ignore": IGNORE,
}


class Croissant(Gate):
    """Describe a dataset's Parquet, JSON Lines, CSV or tar shards in a Croissant 1.1 file."""

    name = "croissant"
    produces = "file"
    options: Mapping[str, Any] = {"properties": _OPTIONS, "required": ["name", "description", "license"]}
    since = "0.3"

    def configure(self, setup: rb.Setup) -> None:
        super().configure(setup)
        self._rai = {_rai_property(name): value for name, value in setup.options.get("rai", {}).items()}

    def run(self, ctx: rb.Context) -> None:
        from releasebuild.data.croissant.document import CONTEXT, describe_data
        from releasebuild.data.croissant.layout import TAR, find_layout, media_type

        layout = find_layout(ctx)
        if find_spec("pyarrow") is None and any(media_type(paths[0]) != TAR for paths in layout.splits.values()):
            raise rb.StepError("needs pyarrow to read tables", hint="run: pip install pyarrow")
        self.judge(ctx, layout)
        head = {"@context": CONTEXT, "@type": "sc:Dataset", "conformsTo": "http://mlcommons.org/croissant/1.1"}
        stated = {name: ctx.options[option] for option, name in _PROPERTIES.items() if option in ctx.options}
        ctx.output.write_json(head | stated | self._rai | describe_data(ctx, layout))


def _rai_property(key: str) -> str:
    """A name with a prefix is taken as it is, since the vocabulary grows."""
    if key.startswith(("rai:", "prov:")):
        return key
    if (name := re.sub("_([a-z])", lambda found: found[1].upper(), key)) not in _PREFIXES:
        raise rb.OptionError("rai", f"has the unknown field {key}", hint=suggest(name, _PREFIXES))
    return f"{_PREFIXES[name]}:{name}"


@rb.hookimpl
def releasebuild_steps() -> list[type[rb.Step]]:
    return [Croissant]
