"""The shortcut past jsonschema never says yes where jsonschema says no."""

import random

import pytest
from jsonschema import Draft202012Validator

from releasebuild.formats.text import json_schema
from releasebuild.plugins.registry import Registry
from releasebuild.steps import NAMES
from support.seed import SEED

SCALARS = [None, True, False, 0, 1, -1, 1.0, 2.5, "", "a", "b", "(", "string", "integer", "number", "array", "object"]
KEYWORDS = [
    *("type", "enum", "required", "minimum", "maximum", "minItems", "minLength", "minProperties", "pattern"),
    *("uniqueItems", "description", "default", "const", "maxItems", "exclusiveMinimum"),
]


def value(rng, depth=2):
    kind = rng.randrange(4) if depth else 0
    if kind == 2:
        return [value(rng, depth - 1) for _ in range(rng.randrange(3))]
    return (
        {key: value(rng, depth - 1) for key in rng.sample("abc", rng.randrange(3))}
        if kind == 3
        else rng.choice(SCALARS)
    )


def schema(rng, depth=2):
    if not depth:
        return rng.choice([True, False, {}, {"type": rng.choice(SCALARS[-5:])}])
    nested = {
        "items": schema(rng, depth - 1),
        "additionalProperties": schema(rng, depth - 1),
        "properties": {"a": schema(rng, depth - 1)},
        "anyOf": [schema(rng, depth - 1) for _ in range(rng.randrange(3))],
    }
    return {key: nested[key] if key in nested else value(rng, 1) for key in rng.sample([*KEYWORDS, *nested], 2)}


@pytest.mark.slow
def test_agrees_with_jsonschema():
    rng = random.Random(SEED)
    verdicts = set()
    for candidate in filter(json_schema.is_plain, (schema(rng) for _ in range(3000))):
        Draft202012Validator.check_schema(candidate)
        for instance in (value(rng) for _ in range(10)):
            verdicts.add(accepted := json_schema.accepts(candidate, instance))
            assert not accepted or Draft202012Validator(candidate).is_valid(instance), (candidate, instance)
    assert verdicts == {True, False}


def test_doubts_what_it_does_not_know():
    for unknown, instance in (
        ({"const": 1}, 2),
        ({"enum": [1]}, True),
        ({"patternProperties": {"a": False}}, {"a": 1}),
    ):
        assert not json_schema.accepts({"items": unknown}, [instance])


def test_every_built_in_step_has_a_plain_schema():
    """Or a build with nothing to do would import jsonschema."""
    assert [name for name in NAMES if not json_schema.is_plain(Registry().find(name).step.options)] == []
