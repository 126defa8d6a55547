"""Print the spec's JSON Schema, with installed and local plugins, for an editor."""

import argparse
import json

from releasebuild.cli.answer import Answer
from releasebuild.cli.catalogue import registry_for
from releasebuild.plugins.rules import all_rules
from releasebuild.spec.schema import for_editors

EXAMPLE = """
releasebuild schema > release.schema.json
# then start the spec with: #:schema ./release.schema.json
"""


def configure(parser: argparse.ArgumentParser) -> None:
    """It has no options of its own."""


def run(args: argparse.Namespace) -> Answer:
    registry = registry_for(args)
    steps = [provided.step for provided in map(registry.find, registry.names()) if provided]
    schema = for_editors(steps, [provided.rule for provided in all_rules(registry)])
    return Answer(lines=[json.dumps(schema, indent=2)], verbatim=True)
