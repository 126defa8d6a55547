import json
from pathlib import Path

import pytest

PLUGIN = Path(__file__).parent.parent / "coco_boxes.py"


@pytest.fixture
def gated(project):
    project.write("coco_boxes.py", PLUGIN.read_text())
    project.spec("""
        plugins = ["coco_boxes.py"]

        [steps.rows]
        uses = "data-check"
        inputs = ["data"]
        rules = ["box-outside-image"]
    """)
    return project


def annotate(project, *boxes):
    images = [{"id": 7, "file_name": "a.png", "width": 32, "height": 24}]
    annotations = [{"id": number, "image_id": 7, "bbox": box} for number, box in enumerate(boxes)]
    project.write("data/instances.json", json.dumps({"images": images, "annotations": annotations}))


def test_boxes_inside_their_image_pass(gated):
    annotate(gated, [0, 0, 32, 24], [10, 10, 22.5, 1])
    gated.write("data/captions.jsonl", '{"text": "not COCO"}\n')
    assert gated.build().ran == ["rows"]


def test_each_box_outside_is_named(gated):
    annotate(gated, [0, 0, 5, 5], [20, 10, 30, 20], [-4, 0, 5, 5])
    assert gated.build(exit=1).errors[0].splitlines() == [
        "data/instances.json: its rows have 2 problems [box-outside-image]",
        "data/instances.json  # box 1 reaches outside a.png: [20, 10, 30, 20]",
        "data/instances.json  # box 2 reaches outside a.png: [-4, 0, 5, 5]",
    ]


def test_editing_the_plugin_reads_the_rows_again(gated):
    annotate(gated, [0, 0, 32.5, 24])
    gated.write("data/README.md", "# Boxes\n")
    gated.build()
    gated.write("coco_boxes.py", PLUGIN.read_text().replace("TOLERANCE = 1", "TOLERANCE = 0"))
    assert "box 0 reaches outside" in gated.build(exit=1).errors[0]


def test_the_manual_shows_this_plugin():
    assert PLUGIN.read_text() in (PLUGIN.parents[1] / "docs/steps/data-check.md").read_text()
