"""A plugin's rule, as the manual shows it, and the command `rules`."""

import re
from pathlib import Path

import pytest

from support.toys import replace_in

PAGE = (Path(__file__).parents[2] / "docs/rules.md").read_text().partition("## Write a rule")[2]
PLUGIN, SPEC = re.findall(r"```(?:python|toml)\n(.*?)```", PAGE, re.DOTALL)
FOUND = "dist/README.md: still has a TODO [todo-in-card]"


@pytest.fixture
def project(project, one_job):
    project.write("no_todo.py", PLUGIN)
    project.spec(SPEC)
    project.write("dist/README.md", "---\nlicense: mit\n---\n# A model\n\nTODO\n")
    return project


def test_it_warns_fails_under_strict_and_can_be_ignored(project):
    assert project.build().warnings == [FOUND]
    assert project.build("--strict", exit=1).errors == [f"{FOUND} (a warning, with --strict)"]
    project.spec(f'{SPEC}ignore = ["todo-in-card"]')
    assert project.build("--strict").warnings == []


def test_it_runs_only_where_it_is_named(project):
    project.spec(SPEC.replace('rules = ["todo-in-card"]', ""))
    assert project.build("--strict").warnings == []


def test_editing_the_plugin_reruns_the_gate(project):
    assert project.build().ran == ["audit"]
    assert project.build().ran == []
    replace_in(project, "no_todo.py", '"warning"', '"error"')
    assert project.build(exit=1).errors == [FOUND]


def test_a_finding_overrides_the_severity_of_its_rule(project):
    replace_in(project, "no_todo.py", "file=file", 'file=file, severity="error"')
    assert project.build(exit=1).errors == [FOUND]


def test_a_later_warning_is_a_note_until_the_ruleset_has_it(project):
    replace_in(project, "no_todo.py", "    severity =", '    since = "0.3"\n    severity =')
    assert f'{FOUND} (a warning with ruleset = "0.3")' in project.build("--strict").json["steps"]["audit"]["notes"]
    project.spec(f'ruleset = "0.3"\n{SPEC}')
    assert project.build().warnings == [FOUND]


def test_a_rule_that_raises_fails_the_gate_and_is_named(project):
    replace_in(project, "no_todo.py", "release.files", "release.nothing")
    assert "the rule todo-in-card raised AttributeError" in project.build(exit=1).errors[0]


@pytest.mark.parametrize(
    ("file", "old", "new", "said"),
    [
        ("release.toml", '"todo-in-card"', '"todo-in-cart"', "did you mean todo-in-card?"),
        ("release.toml", "rules =", 'ignore = ["empty-fil"]\nrules =', "did you mean empty-file?"),
        ("release.toml", "plugins =", 'ruleset = "9"\nplugins =', "ruleset"),
        ("no_todo.py", '"release-check"', '"model-check"', "is a rule of model-check"),
        ("no_todo.py", '"warning"', '"fatal"', "whose severity is 'fatal'"),
        ("no_todo.py", "def check", "def chek", "with no check method"),
        ("no_todo.py", "[NoTodo]", "[NoTodo()]", "from releasebuild_rules"),
    ],
)
def test_a_mistake_stops_the_build_before_it_starts(project, file, old, new, said):
    replace_in(project, file, old, new)
    assert said in project.run("build", exit=2).stderr


def test_the_command_lists_and_explains_rules(project):
    rules = project.run("rules", "--json").json["rules"]
    mine = {"gates": ["release-check"], "severity": "warning", "description": "The card still has a TODO."}
    assert mine.items() <= rules["todo-in-card"].items()
    assert (rules["empty-file"]["since"], rules["empty-file"]["origin"]) == ("0.2", "built-in")
    assert 'add ignore = ["empty-file"]' in project.run("rules", "empty-file").stdout
    assert "did you mean empty-file?" in project.run("rules", "empty-fil", exit=2).stderr
