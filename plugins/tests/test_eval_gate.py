import json
import re
from pathlib import Path

import pytest

PLUGIN = Path(__file__).parent.parent / "eval_gate.py"
TUTORIAL = PLUGIN.parent.parent / "docs/tutorial-plugin.md"


@pytest.fixture
def gated(project):
    project.write("eval_gate.py", PLUGIN.read_text())
    project.spec("""
        plugins = ["eval_gate.py"]

        [steps.quality]
        uses = "eval-gate"
        inputs = ["eval.json"]
        metric = "test.accuracy"
        minimum = 0.9
    """)
    return project


@pytest.mark.parametrize("report", ['{"test": {"accuracy": 0.9}}', '\ufeff{"test.accuracy": 1}\r\n'])
def test_passes_once(gated, report):
    gated.write("eval.json", report)
    assert gated.build().ran == ["quality"]
    assert gated.build().ran == []


@pytest.mark.parametrize(
    ("report", "cause"),
    [
        ('{"test": {"accuracy": 0.89}}', "test.accuracy is 0.89, but must be at least 0.9"),
        ('{"test": {"accuracy": NaN}}', "test.accuracy is nan"),
        ('{"test": {"accuracy": true}}', "test.accuracy is not a number"),
        ('{"test": 0.95}', "has no metric test.accuracy"),
        ('{"test"', "is not valid JSON"),
    ],
)
def test_fails_and_names_the_file(gated, report, cause):
    gated.write("eval.json", report)
    assert gated.build(exit=1).errors[0].startswith(f"eval.json: {cause}")


def tutorial_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", TUTORIAL.read_text(), re.DOTALL)


def test_the_tutorial_shows_this_plugin_and_its_spec_builds(project):
    assert tutorial_blocks("python")[0] == PLUGIN.read_text()
    project.write("eval_gate.py", PLUGIN.read_text())
    project.write("eval.json", tutorial_blocks("json")[0])
    project.spec(tutorial_blocks("toml")[0])
    assert project.build().ran == ["quality", "bundle"]


def test_the_tutorials_own_test_passes(project):
    module = {"__file__": str(PLUGIN)}
    exec(tutorial_blocks("python")[1], module)
    module["test_a_worse_model_is_stopped"](project)


def test_the_tutorials_second_step_builds(project):
    project.write("counts.py", tutorial_blocks("python")[2])
    project.write("data/a", "1\n")
    project.write("data/b", "1\n2\n")
    project.spec('plugins = "counts.py"\n[steps.counts]\nuses = "line-counts"\ninputs = "data/*"\noutput = "n.json"')
    project.build()
    assert json.loads(project.read("n.json")) == {"a": 1, "b": 2}
