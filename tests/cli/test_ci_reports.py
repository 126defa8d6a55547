"""GitHub's annotations and job summary, and JUnit XML."""

from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from releasebuild.cli.reporters import github
from support.toys import toy_spec

AWKWARD = "a,b: 100% <b>*x*|[y](z)`\n::error::forged\x1b[31m"


@pytest.fixture
def failing(project):
    project.write("ok/a", "WARN")
    project.write(f"bad/{AWKWARD}", "FAIL")
    toy_spec(
        project,
        """
        [steps.good]
        uses = "join"
        inputs = "ok"
        output = "dist/good"

        [steps.bad]
        uses = "gate"
        inputs = "bad"

        [steps.later]
        uses = "gate"
        inputs = "ok"
        needs = "bad"
        """,
    )
    return project


@pytest.fixture
def summary(project, monkeypatch):
    path = project.root.parent / "summary.md"
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(project.root.parent))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(path))
    return path


def commands(run):
    """The lines that the runner would act on."""
    return [line for line in (run.stdout + run.stderr).splitlines() if line.lstrip().startswith("::")]


def test_annotations_point_at_the_step_and_a_name_forges_none(failing, summary):
    assert commands(failing.build("-k", exit=1)) == [
        "::warning file=project/release.toml,line=3,title=releasebuild step good::ok/a: is doubtful",
        "::error file=project/release.toml,line=8,title=releasebuild step bad::"
        "bad/a,b: 100%25 <b>*x*|[y](z)`\\n::error::forged\\x1b[31m: is bad",
    ]


def test_annotations_of_a_bad_spec_and_of_a_stale_release(project, summary):
    project.write("a", "a")
    project.write("a,b.toml", '[steps.sums]\nuses = "sha256sums"\ninputs = "a"\noutput = "SUMS"\n')
    assert commands(project.check("-f", "a,b.toml", exit=3))[1] == (
        "::error file=project/a%2Cb.toml,line=1,title=releasebuild step sums::out of date:%0Anever built"
    )
    project.spec('[steps.sums]\nuses = "sha256sums"\ninputs = "a"\noutput = "SUMS"\nexlude = "b"\n')
    [command] = commands(project.check(exit=2))
    assert command.startswith("::error file=project/release.toml,line=5,")
    assert command.endswith("%0Adid you mean exclude?")


def test_the_summary_is_a_table_in_which_a_name_stays_text(failing, summary):
    summary.write_text("An earlier step's summary.\n")
    failing.build("-k", exit=1)
    html = MarkdownIt("commonmark").enable("table").render(summary.read_text())
    page = ElementTree.fromstring(f"<page>{html.replace('<br>', '<br/>')}</page>")
    assert page.findtext("p") == "An earlier step's summary."
    rows = [[cell.text for cell in row] for row in page.findall("table/tbody/tr")]
    assert [row[:2] for row in rows] == [["good", "built"], ["bad", "failed"], ["later", "skipped"]]
    assert rows[1][3] == "error: bad/a,b: 100% <b>*x*|[y](z)` ::error::forged\\x1b[31m: is bad"


def test_no_more_annotations_than_github_shows_and_no_step_hides_another(project, summary):
    for number in range(12):
        project.write(f"bad/{number}", "CHECK")
        project.write(f"bad/warn{number}", "WARN")
    steps = {"noisy": "bad", "family": "bad/${n}", "last": "bad/0"}
    tables = [f'[steps.{name}]\nuses = "gate"\ninputs = "{inputs}"' for name, inputs in steps.items()]
    toy_spec(project, "\n".join([*tables, f"[matrix]\nn = {list(range(12))}"]))
    shown = commands(project.build("-k", exit=1))
    errors = [line for line in shown if line.startswith("::error")]
    assert (len(errors), len(shown)) == (10, 20)
    assert "::error file=project/release.toml,line=5,title=releasebuild step family%3A0::bad/0: is wrong" in errors
    assert sum("step last::" in line for line in errors) == 1
    assert "::the log has 16 more errors, in family:4, noisy, family:5" in errors[-1]


def test_a_summary_too_large_for_github_keeps_the_failures(failing, summary, monkeypatch):
    monkeypatch.setattr(github, "_MOST_TABLE_BYTES", 150)
    failing.build("-k", exit=1)
    assert [line[:7] for line in summary.read_text().splitlines()[4:] if line] == ["| bad |", "The log"]


def test_nothing_is_annotated_elsewhere(failing):
    assert commands(failing.build("-k", exit=1)) == []


def junit(project, *arguments, exit):
    project.run(*arguments, "--junit", "reports/junit.xml", exit=exit)
    return ElementTree.parse(project.root / "reports/junit.xml").find("testsuite")


def test_junit_has_a_case_for_each_step(failing):
    suite = junit(failing, "build", "-k", exit=1)
    assert [suite.get(key) for key in ("tests", "failures", "errors", "skipped")] == ["3", "1", "0", "1"]
    good, bad, later = suite
    assert (good.get("name"), good.get("line"), good.findtext("system-err")) == ("good", "3", "ok/a: is doubtful")
    assert bad.findtext("failure") == "bad/a,b: 100% <b>*x*|[y](z)`\\n::error::forged\\x1b[31m: is bad"
    assert later.find("skipped").get("message") == "bad failed"


def test_junit_is_red_for_a_stale_release_and_for_a_bad_spec(failing):
    assert junit(failing, "check", exit=3).find("testcase[@name='good']/failure").text == "out of date: never built"
    assert junit(failing, "build", "-n", exit=0).get("failures") == "0"
    failing.spec("steps = 1 1")
    assert junit(failing, "check", exit=2).get("errors") == "1"
