"""Scores, settings and release notes."""

import shutil

import pytest
from markdown_it import MarkdownIt

from support import reported


@pytest.fixture
def project(project, one_job):
    reported.model(project)
    project.build()
    shutil.copytree(project.root / "dist", project.root / "old")
    reported.model(project, loss=0.47, version="1.1")
    project.build()
    return project


def sides(project, kind):
    url = (project.root / "old").as_uri()
    return {"folders": ["old", "dist"], "list and lock": ["old/SHA256SUMS"], "URL and folder": [url, "dist"]}[kind]


@pytest.mark.parametrize("kind", ["folders", "list and lock", "URL and folder"])
def test_scores_and_settings_are_shown(project, kind):
    assert "eval_results.json: eval_loss 0.52 to 0.47" in project.run("diff", *sides(project, kind)).stdout
    values = project.run("diff", "--json", *sides(project, kind)).json["values"]
    assert {"file": "config.json", "key": "rope.theta", "old": 1e4, "new": 1e6} in values
    assert len(values) == 2


@pytest.mark.parametrize("manifests", [True, False])
@pytest.mark.parametrize("kind", ["folders", "URL and folder"])
def test_release_notes(project, kind, manifests):
    if not manifests:
        lines = project.read("old/SHA256SUMS").splitlines(keepends=True)
        project.write("old/SHA256SUMS", b"".join(line for line in lines if b"manifest" not in line))
    elif kind != "folders":
        (project.root / "old/model.safetensors").unlink()  # so it cannot be read
    notes = project.run("diff", "--markdown", *sides(project, kind)).stdout
    for expected in (
        "| eval_loss | 0.52 | 0.47 |",
        "| config.json | rope.theta | 10000.0 | 1000000.0 |",
        "1 changed, 7 tensors unchanged.",
        "| model.embed.weight | 1 | changed |",
        "you need to download",
    ):
        assert expected in notes


def test_users_text_stays_text_and_secrets_are_masked(project):
    project.write("dist/config.json", f'{{"<b>|*a*": "{reported.TOKEN}", "loss": NaN}}')
    notes = project.run("diff", "--markdown", "old", "dist").stdout
    assert "<td>&lt;b&gt;|*a*</td>\n<td>not set</td>\n<td>[secret]</td>" in MarkdownIt().enable("table").render(notes)
    assert reported.TOKEN not in project.run("diff", "--json", "old", "dist").stdout


def test_the_scores_of_a_card(project):
    index = "model-index:\n- results:\n  - dataset: {{name: Iris}}\n    metrics:\n    - {{type: f1, value: {}}}"
    for folder, score in (("old", 0.5), ("dist", 0.75)):
        project.write(f"{folder}/README.md", f"---\n{index.format(score)}\n---\n")
    assert "README.md: f1 on Iris 0.5 to 0.75" in project.run("diff", "old", "dist").stdout


def test_a_published_file_that_was_altered_is_an_error(project):
    project.write("old/config.json", "{}")
    error = project.run("diff", (project.root / "old").as_uri(), "dist", exit=1).stderr
    assert "config.json: does not match SHA256SUMS" in error
