"""The command line's grammar."""

import pytest

from releasebuild.cli.arguments import parse


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("-kj 2", {"command": "build", "keep_going": True, "jobs": 2, "steps": []}),
        ("-kj2 build a -n b", {"command": "build", "jobs": 2, "dry_run": True, "steps": ["a", "b"]}),
        ("-qf check", {"command": "build", "spec": "check"}),
        ("--junit clean --strict check -j 3", {"command": "check", "junit": "clean", "strict": True, "jobs": 3}),
        ("--set a=1 -C clean clean --set b=2 build", {"vars": {"a": "1", "b": "2"}, "steps": ["build"]}),
        ("--ignore-missing verify verify", {"command": "verify", "path": "verify", "ignore_missing": True}),
        ("--against=v1 check", {"command": "check", "against": "v1"}),
        ("diff old --json new", {"old": "old", "new": "new", "json": True}),
        ("verify -- -odd", {"path": "-odd"}),
    ],
)
def test_options_stand_on_either_side_of_the_command(line, expected):
    found = vars(parse(line.split()))
    assert {name: found[name] for name in expected} == expected


def test_the_last_spec_wins_with_a_warning(project):
    project.write("f", "x")
    for name in ("release", "stale"):
        project.write(f"{name}.toml", f'[steps.c]\nuses = "copy"\ninputs = "f"\noutput = "out-{name}"')
    project.build()
    assert "-f stale.toml is ignored" in project.check("-f", "stale.toml", "-f", "release.toml").stderr
    assert "warning" not in project.check("-f", "release.toml", "-f", "release.toml").stderr


def test_the_command_is_not_taken_for_its_argument(project):
    assert "required: PATH" in project.run("verify", exit=2).stderr


def test_a_pattern_in_place_of_a_command_is_quoted_in_the_hint(project):
    assert "releasebuild build '*:small:*'" in project.run("*:small:*", exit=2).stderr
