"""Scores, settings and release notes."""

import json
import shutil
from hashlib import sha256

import pytest
from markdown_it import MarkdownIt

from support import reported
from support.checkpoints import f32, safetensors_file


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


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["folders", "list and lock", "URL and folder"])
def test_scores_and_settings_are_shown(project, kind):
    assert "eval_results.json: eval_loss 0.52 to 0.47" in project.run("diff", *sides(project, kind)).stdout
    values = project.run("diff", "--json", *sides(project, kind)).json["values"]
    assert {"file": "config.json", "key": "rope.theta", "old": 1e4, "new": 1e6} in values
    assert len(values) == 2


@pytest.mark.slow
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


def notes_of(project, old, new):
    """Of two releases that are known by their lists. Each is given as its files."""
    for side, files in (("a", old), ("b", new)):
        for name, content in files.items():
            project.write(f"{side}/{name}", json.dumps(content) if isinstance(content, dict) else content)
        lines = (f"{sha256(project.read(f'{side}/{name}')).hexdigest()}  {name}\n" for name in files)
        project.write(f"{side}/SHA256SUMS", "".join(lines))
    return project.run("diff", "--markdown", "a/SHA256SUMS", "b/SHA256SUMS").stdout


def test_notes_leave_out_what_is_no_score_and_no_setting(project):
    def release(n):
        return {
            "de/results.json": {"f1": n / 7, "eval_runtime": n},
            "en/results.json": {"f1": n / 8},
            "stats.json": {"splits": {"train": {"n_samples": 1000 * n, "bytes": n}}},
            "README.md": f"| Class | Rows |\n|---|---|\n| cat | {n} |\n# Results\n| | |\n|-|-|\n| bleu | {n} |\n",
        }

    notes = notes_of(project, release(1), release(2) | {f"{reported.TOKEN}.txt": ""})
    assert [line for line in notes.partition("### Files")[0].splitlines() if "| " in line] == [
        "| Score | Before | Now |",
        "| bleu | 1 | 2 |",
        "| f1 in de/results.json | 0.142857 | 0.285714 |",
        "| f1 in en/results.json | 0.125 | 0.25 |",
        "| Split | Rows before | Rows now |",
        "| train | 1,000 | 2,000 |",
    ]
    assert reported.TOKEN not in notes


def test_results_on_two_configs_of_one_dataset(project):
    result = "  - {{dataset: {{name: XNLI, config: {}}}, metrics: [{{type: f1, value: {}}}]}}\n"
    old, new = (f"---\nmodel-index:\n- results:\n{result.format('de', n)}{result.format('en', 3)}---\n" for n in (1, 2))
    assert "| f1 on XNLI (de) | 1 | 2 |" in notes_of(project, {"README.md": old}, {"README.md": new})


def test_two_checkpoints_in_a_folder_and_a_shard_that_is_not_read(project):
    def release(n):
        return {
            "ema.safetensors": safetensors_file({"w": f32(2, start=n)}),
            "model-00001-of-00002.safetensors": safetensors_file({"w": f32(2, start=n), "b": f32(1)}),
            "model-00002-of-00002.safetensors": safetensors_file({"v": f32(2)}),
        }

    notes = notes_of(project, release(1), release(2))
    assert "2 changed, 1 tensor unchanged, and those of 1 equal file." in notes
    assert "| ema:w, model:w | 2 | changed |" in notes


def test_tensors_are_not_called_new_when_the_old_weights_are_in_another_format(project):
    notes = notes_of(project, {"pytorch_model.bin": "old"}, {"model.safetensors": safetensors_file({"w": f32(2)})})
    assert "Weights" not in notes
    assert "| model.safetensors | added |" in notes


def test_two_gguf_files_are_refused_in_plain_words(project):
    project.write("a.gguf", "GGUF")
    assert "cannot compare the tensors of .gguf files" in project.run("diff", "a.gguf", "a.gguf", exit=1).stderr
