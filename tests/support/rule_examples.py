"""One small project for each rule, which the rule fails when it is broken and passes when it is sound.

An example is a function `(project, broken)` that writes the spec and the files. They live in `tests/rules/examples/`.
"""

import runpy
from functools import cache
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "rules/examples"


def example(gate, rule, *, peers=False):
    """Marks an example. One that needs torch or another peer has `peers`, and imports those inside the function."""

    def mark(function):
        function.shows = [*getattr(function, "shows", ()), (gate, rule, peers)]
        return function

    return mark


@cache
def examples(*, peers):
    """By gate and rule."""
    values = (value for path in sorted(FOLDER.glob("*.py")) for value in runpy.run_path(str(path)).values())
    functions = (value for value in values if "shows" in getattr(value, "__dict__", ()))
    return {(gate, rule): each for each in functions for gate, rule, needs in each.shows if needs == peers}


def run_example(project, function, gate, rule, *, broken):
    function(project, broken)
    spec = project.read("release.toml").decode()
    assert f'"{gate}"' in spec
    if "ruleset" not in spec:
        project.write("release.toml", f'ruleset = "0.3"\n{spec}')
    run = project.run("build", "--strict", exit=1 if broken else 0)
    assert (f"[{rule}]" in run.stderr) == broken, run.stderr
