import json

import numpy as np
import pytest

from releasebuild.checks.model.reading import finite_scan
from support.checkpoints import LFS_POINTER, Stored, f32, failure, safetensors_file, use_step, write_sharded

pytestmark = pytest.mark.usefixtures("one_job")

INDEX = "model.safetensors.index.json"
SECOND = "model-00002-of-00003.safetensors"
NAN = Stored("BF16", [2], b"\0\0\xc0\x7f")
MASK = Stored("F16", [1], b"\0\xfc")


def check(project, **options):
    use_step(project, "model-check", **options)
    return project


@pytest.fixture
def weight_map(project):
    return write_sharded(project, "src", [{"a": f32(2)}, {"b": f32(3)}, {"ids": Stored("I16", [1], b"\xff\xff")}])


@pytest.mark.slow
def test_a_whole_model_passes(project, weight_map):
    project.write("src/model.fp16.safetensors", safetensors_file({"a": f32(2)}))
    run = check(project, require_tensors=["a", "id*"], dtypes=["F32", "I16"]).build("-j", "2")
    assert (run.ran, run.warnings) == (["weights"], [])


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        (SECOND, None, f"missing from the inputs: {SECOND}"),
        (SECOND, safetensors_file({"b": f32(3)})[:-2], f"{SECOND}: is truncated"),
        (SECOND, LFS_POINTER, f"{SECOND}: is a Git LFS pointer"),
        (SECOND, safetensors_file({}), f"places tensor 'b' in {SECOND}, but no shard holds it"),
        (SECOND, safetensors_file({"b": f32(3), "c": f32(1)}), "does not list tensor 'c'"),
        (SECOND, safetensors_file({"b": NAN}), f"{SECOND}: has values that are not finite: NaN in b"),
        (INDEX, None, "no index"),
        ("model.safetensors", safetensors_file({"a": f32(2)}), "src/model.safetensors: is stale"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_fails_with_the_file_named(project, weight_map, name, content, expected):
    if content is None:
        (project.root / "src" / name).unlink()
    else:
        project.write(f"src/{name}", content)
    assert expected in failure(check(project))


def test_a_gap_in_the_numbering_that_the_index_does_not_know_of(project, weight_map):
    (project.root / "src" / SECOND).unlink()
    del weight_map["b"]
    project.write(f"src/{INDEX}", json.dumps({"weight_map": weight_map}))
    assert f"gap in the numbering of its shards: missing {SECOND}" in failure(check(project))


def test_findings_are_reported_together(project):
    project.write("one/model.safetensors", LFS_POINTER)
    project.write("two/model.safetensors", safetensors_file({"embed.weight": NAN}))
    inputs = ["one/model.safetensors", "two/model.safetensors"]
    message = failure(check(project, inputs=inputs, dtypes="F16", require_tensors="embed.weights"))
    for finding in ("LFS", "NaN in embed.weight", "embed.weight (BF16)", "did you mean embed.weight?"):
        assert finding in message


def test_masks_can_be_allowed(project):
    project.write("src/model.safetensors", safetensors_file({"h.0.mask": MASK, "w": f32(2)}))
    assert "infinity in h.0.mask" in failure(check(project))
    check(project, allow_nonfinite="*.mask").build()
    check(project, finite=False).build()


@pytest.mark.parametrize("position", [0, 63, 64, 199])
def test_every_part_of_a_tensor_that_spans_batches_is_scanned(project, monkeypatch, position):
    monkeypatch.setattr(finite_scan, "BATCH_SIZE", 256)
    values = np.zeros(200, "<f4")
    values[position] = np.nan
    project.write("src/model.safetensors", safetensors_file({"a": f32(3), "w": Stored("F32", [200], values.tobytes())}))
    [error] = check(project).build("-j", "1", exit=1).errors
    assert error.endswith("not finite: NaN in w")


def test_nothing_to_check_is_a_failure(project):
    project.write("src/config.json", "{}")
    assert "no safetensors checkpoint" in failure(check(project))
