"""The card has its own step, and a generated one states what the files show."""

import json

import pytest
from huggingface_hub import DatasetCard, ModelCard

from support.checkpoints import layers, safetensors_file
from support.images import PNG
from support.layouts import LAYOUTS, release, write
from support.tables import json_lines, tar

pytestmark = pytest.mark.usefixtures("one_job")

CONFIG = {"model_type": "toy", "architectures": ["ToyForCausalLM"]}


def model(folder="model", **config):
    return {
        f"{folder}/config.json": json.dumps(CONFIG | config),
        f"{folder}/model.safetensors": safetensors_file(layers(1)),
    }


@pytest.mark.parametrize(
    ("files", "kind", "card"),
    [
        (model(), "model", "README.md"),
        (model(), "model", "model/README.md"),
        (model("."), "model", "readme.md"),
        (model(), "model", None),
        (LAYOUTS["class folders"].files, "dataset", "README.md"),
    ],
)
def test_a_fix_to_the_card_reruns_no_step_that_reads_the_data(project, files, kind, card):
    write(project, {**files, "LICENSE": "Ours.\n", **({card: "# Ours\n"} if card else {})})
    release(project, kind)
    source = card or "card.jinja"
    project.write(source, project.read(source) + b"\nFixed.\n")
    assert project.build().ran == ["card", "audit", "sums"]
    assert b"Fixed." in project.read(f"dist/{kind}/{(card or 'README.md').rpartition('/')[2]}")


@pytest.mark.parametrize(
    ("scores", "results"),
    [
        ({"dataset": "a/b: c", "eval_accuracy": 0.5, "eval_runtime": 9, "epoch": 1}, [("a/b: c", "accuracy", 0.5)]),
        ({"one": {"acc": 1, "ok": True}, "two": {"f1": 1e-5}}, [("one", "acc", 1), ("two", "f1", 1e-5)]),
        ({"results": {"arc": {"acc,none": 0.5, "acc_stderr,none": 0.1}}, "date": 1}, [("arc", "acc", 0.5)]),
        ({"dataset": "imdb", "loss": float("inf"), "f1": float("nan")}, []),
        ({"accuracy": 0.5}, []),
        ({"train": {"loss": 1}, "test": {"loss": 2}}, []),
    ],
)
def test_a_model_index_needs_a_dataset_that_the_scores_name(project, scores, results):
    write(project, {**model(), "eval.json": json.dumps(scores)})
    release(project, "model")
    found = ModelCard.load(project.root / "dist/model/README.md").data.eval_results or []
    assert [(each.dataset_type, each.metric_type, each.metric_value) for each in found] == results
    assert {each.task_type for each in found} <= {"text-generation"}


@pytest.mark.parametrize(
    ("stated", "named"),
    [
        ("acme/tiny-1.5", "acme/tiny-1.5"),
        ("/home/a/.cache/hub/models--acme--tiny/snapshots/1f", "acme/tiny"),
        ("/data/runs/7", None),
        ("model/checkpoint-5", None),
        ("./base", None),
    ],
)
def test_base_model_is_a_name_on_the_hub_and_never_a_path(project, stated, named):
    write(project, model(_name_or_path=stated))
    release(project, "model")
    assert ModelCard.load(project.root / "dist/model/README.md").data.base_model == named


def test_a_tables_card_has_features_size_and_classes(project):
    rows = [{"text": f"row {number}", "label": "a|b" if number % 4 else "c"} for number in range(1000)]
    write(project, {"train.jsonl": json_lines(rows), "test.jsonl": json_lines([{"text": "other", "label": "c"}])})
    release(project, "dataset")
    card = DatasetCard.load(project.root / "README.md")
    assert card.data.size_categories == ["1K<n<10K"]
    assert "| text | string |\n| label | string |\n" in card.text
    assert "| Class | train | test |\n|---|--:|--:|\n| a\\|b | 750 | 0 |\n| c | 250 | 1 |\n" in card.text


@pytest.mark.parametrize("test_label", [None, "free text " * 20])
def test_a_column_without_classes_in_every_split_is_not_counted(project, test_label):
    write(project, {"train.jsonl": json_lines([{"text": "a", "label": "a"}])})
    write(project, {"test.jsonl": json_lines([{"text": "b", "label": test_label}])})
    assert "category" not in release(project, "dataset").steps["stats"]


@pytest.mark.parametrize(
    ("files", "card", "rows"),
    [
        (LAYOUTS["class folders"].files, "dist/dataset/README.md", ["| cat | 2 |\n| dog | 1 |", "| png | a file"]),
        ({"0.tar": tar({"a.png": PNG, "a.cls": b"3"})}, "README.md", ["| 3 | 1 |", "| cls | a file"]),
        (LAYOUTS["class folders of two formats"].files, "README.md", ["| cat | 2 |\n| dog | 1 |"]),
    ],
)
def test_the_card_of_images_counts_their_classes(project, files, card, rows):
    write(project, files)
    release(project, "dataset")
    card = DatasetCard.load(project.root / card)
    assert card.data.size_categories == ["n<1K"]
    assert [row for row in rows if row not in card.text] == []
