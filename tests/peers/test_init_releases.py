"""What `init` releases, as `datasets`, `huggingface_hub` and `transformers` read it."""

import json
import re
import shutil
from pathlib import Path

import datasets
import pytest
from huggingface_hub import DatasetCard, ModelCard
from markdown_it import MarkdownIt

from support.checkpoints import torch_zip, view
from support.images import PNG
from support.layouts import (
    AWKWARD,
    CASES,
    LAYOUTS,
    PAPERS,
    SUBSETS,
    add_printed_configs,
    data,
    label_of,
    release,
    write,
)

ROOT = Path(__file__).parents[2]

datasets.disable_progress_bars()


def loads(folder, tmp_path):
    """The rows of each split: loaded, and then streamed."""
    for streaming in (False, True):
        splits = datasets.load_dataset(str(folder), streaming=streaming, cache_dir=str(tmp_path / "cache"))
        yield {name: list(split) for name, split in splits.items()}


@pytest.mark.parametrize("readme", ["written", "own"])
@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_loads_with_the_right_rows_in_the_right_splits(project, tmp_path, name, readme):
    layout = LAYOUTS[name]
    write(project, {**layout.files, **(PAPERS if readme == "own" else {})})
    add_printed_configs(project, project.run("init", "--json").json["warnings"])
    project.build("--strict", "-j", "1")
    for splits in loads(project.root / layout.folder, tmp_path):
        assert {split: sorted(map(label_of, rows)) for split, rows in splits.items()} == layout.rows


@pytest.mark.parametrize("papers", [{}, PAPERS])
def test_each_folder_with_other_columns_loads_as_a_config(project, tmp_path, papers):
    write(project, SUBSETS | papers)
    add_printed_configs(project, project.run("init", "--json").json["warnings"])
    project.build("--strict", "-j", "1")
    for config, rows in {"cola": {"train": 2, "validation": 1}, "mnli_v2": {"train": 3}}.items():
        assert datasets.load_dataset(str(project.root), config, cache_dir=str(tmp_path / "cache")).num_rows == rows


def test_the_loader_does_not_take_the_cached_rows_of_another_version(project, tmp_path):
    write(project, {"cat/1.png": PNG, "dog/1.png": PNG})
    release(project, "dataset")
    assert len(next(loads(project.root / "dist/dataset", tmp_path))["train"]) == 2
    project.write("cat/2.png", PNG)
    project.build("-j", "1", "--set", "version=0.2.0")
    assert len(next(loads(project.root / "dist/dataset", tmp_path))["train"]) == 3


@pytest.mark.parametrize("name", ["ok_json_lines_named_json", "ok_parquet", "ok_shards"])
def test_a_stored_case_loads(project, tmp_path, name):
    shutil.copytree(CASES / name / "project", project.root, dirs_exist_ok=True)
    release(project, "dataset")
    expected = json.loads((CASES / name / "case.json").read_text())["rows"]
    for splits in loads(project.root, tmp_path):
        assert {split: len(rows) for split, rows in splits.items()} == expected


def texts(card):
    """Of the headings, paragraphs and cells that hold no markup."""
    tokens = MarkdownIt("commonmark").enable("table").parse(card.text)
    plain = [token.children for token in tokens if token.children and all(t.type == "text" for t in token.children)]
    return ["".join(child.content for child in children) for children in plain]


def test_names_stay_text_in_a_model_card(project):
    write(project, {"last.pt": torch_zip({"w": view()}), "eval.json": json.dumps({AWKWARD: 0.5})})
    release(project, "model", "--set", f"name={AWKWARD}", "--set", "version=1|*2*")
    card = ModelCard.load(project.root / "dist/model/README.md")
    assert (card.data.model_name, card.data.license) == (AWKWARD, None)
    assert texts(card).count(AWKWARD.replace("\n", " ")) == 2
    assert {"Version 1|*2*.", "0.5"} <= set(texts(card))


def test_names_stay_text_in_a_dataset_card(project, tmp_path):
    folder = AWKWARD.replace("\n", "")
    write(project, {f"{folder}/train/0.tar": data("0.tar", 2)})
    release(project, "dataset", "--set", f"name={AWKWARD}")
    card = DatasetCard.load(project.root / "README.md")
    assert (card.data.pretty_name, card.data.license) == (AWKWARD, None)
    assert AWKWARD.replace("\n", " ") in texts(card)
    assert [len(splits["train"]) for splits in loads(project.root, tmp_path)] == [2, 2]


def test_the_model_of_the_tutorial_says_what_the_tutorial_says(project, monkeypatch, capsys):
    shutil.copytree(ROOT / "specs/fsdp/run", project.root / "run")
    assert release(project, "model", "--dtype", "bf16").doubts == []
    [script] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/tutorial-model.md").read_text(), re.DOTALL)
    monkeypatch.chdir(project.root)
    exec(script, names := {})
    assert capsys.readouterr().out == script.rpartition("# ")[2]
    assert str(names["generate"].model.dtype) == "torch.bfloat16"
