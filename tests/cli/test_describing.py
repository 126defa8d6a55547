"""The commands that describe a project: `steps`, `schema`, `graph` and `--help`."""

from pathlib import Path

import jsonschema
import pytest
import tomli

from releasebuild.cli.arguments import COMMANDS
from support.toys import toy_spec

SPECS = sorted((Path(__file__).parents[2] / "specs").glob("*/release.toml"))
ORDERED = """
    [steps.end]
    uses = "sha256sums"
    inputs = "dist"
    output = "dist/SUMS"

    [steps.first]
    uses = "gate"
    inputs = "a"

    [steps.second]
    uses = "join"
    inputs = "a"
    needs = "first"
    output = 'dist/"<b>"'
"""


def test_steps_lists_built_in_and_local_ones(project):
    built_in = project.run("steps", "--json").json["steps"]
    assert built_in["tar-pack"]["options"]["properties"]["manifest"]["default"] is True
    toy_spec(project, ORDERED)
    found = project.run("steps", "--json").json["steps"]
    assert {name: found[name]["origin"] for name in found.keys() - built_in.keys()} == dict.fromkeys(
        ["gate", "join", "shout"], ".plugins/toy.py"
    )
    assert 'header (string, default "")' in project.run("steps", "join").stdout
    assert "rename (list of pairs of strings, default [])" in project.run("steps", "safetensors-reshard").stdout
    assert "did you mean tar-pack?" in project.run("steps", "tarpack", exit=2).stderr


@pytest.mark.slow
def test_the_schema_accepts_every_example(project):
    schema = project.run("schema").json
    jsonschema.Draft202012Validator.check_schema(schema)
    assert SPECS
    for spec in SPECS:
        assert list(jsonschema.Draft202012Validator(schema).iter_errors(tomli.loads(spec.read_text()))) == [], spec


def test_the_schema_knows_a_local_plugins_options(project):
    toy_spec(project, ORDERED)
    validator = jsonschema.Draft202012Validator(project.run("schema").json)
    for options, valid in (({"header": "x"}, True), ({"header": 1}, False), ({"suffix": "x"}, False)):
        assert validator.is_valid({"steps": {"a": {"uses": "join", **options}}}) == valid


def test_graph_gives_the_order_and_its_causes(project):
    toy_spec(project, ORDERED)
    steps = project.run("graph", "--json").json["steps"]
    assert [(name, {other: edge["kind"] for other, edge in step["after"].items()}) for name, step in steps.items()] == [
        ("first", {}),
        ("second", {"first": "firm"}),
        ("end", {"second": "overlap"}),
    ]
    assert "end (sha256sums) -> dist/SUMS\n  after second: " in project.run("graph").stdout
    assert project.run("graph", "--mermaid").stdout.splitlines() == [
        "flowchart TD",
        '  step1["first<br>gate"]',
        '  step2["second<br>join<br>dist/#34;#60;b#62;#34;"]',
        '  step3["end<br>sha256sums<br>dist/SUMS"]',
        "  step1 --> step2",
        "  step2 -.-> step3",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(project, command):
    assert "example:\n  releasebuild " in project.run(command, "--help").stdout
    assert f"\n  {command} " in project.run("--help").stdout


@pytest.mark.parametrize("arguments", [["biuld"], ["--bogus"], ["-j", "0"], ["--set", "x"], ["-C", "absent"], []])
def test_bad_usage_is_exit_2_and_one_json_document(project, arguments):
    document = project.run("--json", *arguments, exit=2).json
    assert (document["status"], len(document["errors"])) == ("invalid", 1)
