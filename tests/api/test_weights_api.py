import json

import ml_dtypes
import numpy as np
import pytest

import releasebuild as rb
from support import ranks
from support.checkpoints import (
    CASES,
    Stored,
    f32,
    failure,
    layers,
    load_tensors,
    safetensors_file,
    torch_zip,
    view,
    write_sharded,
)

pytestmark = pytest.mark.usefixtures("one_job")


def stored(weights):
    return {name: Stored(t.dtype, list(t.shape), b"".join(t.chunks())) for name, t in weights.items()}


@pytest.mark.parametrize("expected", sorted(CASES.glob("*/expected.safetensors")), ids=lambda path: path.parent.name)
def test_reads_what_the_step_converts(expected):
    case = json.loads((expected.parent / "case.json").read_text())
    [source] = [*expected.parent.glob("*.index.json")] or expected.parent.glob("model.*")
    weights = rb.read_weights(source, select=case.get("select"))
    assert stored(weights) == load_tensors(expected)
    for tensor in weights.values():
        if tensor.dtype != "F4":
            assert (tensor.numpy().shape, tensor.numpy().tobytes()) == (tensor.shape, b"".join(tensor.chunks()))


def test_a_folder_is_read_as_a_loader_would(project):
    write_sharded(project, "model", [{"a": f32(600_000)}, {"b": f32(2, 3)}])
    project.write("model/pytorch_model.bin", "the same weights in another format")
    project.write("model/checkpoint-5/model.safetensors", safetensors_file(layers(1)))
    weights = rb.read_weights(project.root / "model")
    assert [(name, tensor.size) for name, tensor in weights.items()] == [("a", 2_400_000), ("b", 24)]
    assert [len(array) for array in weights["a"].arrays()] == [262_144, 262_144, 75_712]
    assert np.array_equal(weights["a"].numpy(), np.arange(600_000))


def test_errors_name_the_file(project):
    project.write("two/a.safetensors", safetensors_file(layers(1)))
    project.write("two/b.safetensors", safetensors_file(layers(1))[:-1])
    project.write("none/config.json", "{}")
    project.write("none/README.md", "")
    for source, cause in [
        (project.root / "two", r"holds 2 checkpoints: a\.safetensors, b\.safetensors"),
        (project.root / "two/b.safetensors", r"b\.safetensors: is truncated"),
        (project.root / "none", "none: holds no checkpoint"),
        (CASES / "sparse/model.pt", r"model\.pt: .* which safetensors cannot hold"),
    ]:
        with pytest.raises(rb.FormatError, match=cause):
            rb.read_weights(source)
    weights = rb.read_weights(CASES / "flipped_bit/model.pt")
    with pytest.raises(rb.FormatError, match=r"model\.pt: is corrupt"):
        stored(weights)


@pytest.mark.slow
@pytest.mark.parametrize("case", sorted(ranks.CASES.glob("*/case.json")), ids=lambda path: path.parent.name)
def test_reads_distributed_checkpoints_also_in_a_trainers_folder(project, case):
    verdict = json.loads(case.read_text())
    ranks.copy_case(project, case.parent.name, "run/checkpoint-5")
    project.write("run/config.json", "{}")
    for source in (project.root / "run/checkpoint-5", project.root / "run", *project.root.glob("run/*/.metadata")):
        if verdict["verdict"] == "refuse":
            with pytest.raises(rb.FormatError) as raised:
                rb.read_weights(source)
            assert any(word in f"{raised.value} {raised.value.hint}" for word in verdict["words"])
        else:
            weights = rb.read_weights(source, select=verdict.get("select"))
            assert stored(weights) == load_tensors(case.parent / "expected.safetensors")
    project.write("run/pytorch_model.bin", torch_zip({"final": view()}))
    assert list(rb.read_weights(project.root / "run")) == ["final"]


def test_one_ranks_file_is_no_checkpoint():
    with pytest.raises(rb.FormatError, match="rank"):
        rb.read_weights(ranks.CASES / "dtensor_rank_files/checkpoint/model_world_size_2_rank_0.pt")


def use_plugin(project, *lines):
    body = "\n        ".join(lines)
    project.write(
        "mine.py",
        f"""import ml_dtypes, numpy as np, releasebuild as rb

class Mine(rb.Step):
    name = "mine"
    produces = "folder"

    def run(self, ctx):
        weights = rb.read_weights(ctx.inputs)
        {body}

@rb.hookimpl
def releasebuild_steps():
    return [Mine]
""",
    )
    project.write("src/model.safetensors", safetensors_file(layers(5)))
    project.write("src/config.json", "{}")
    project.spec("""
        plugins = ["mine.py"]
        [steps.weights]
        uses = "mine"
        inputs = ["src"]
        output = "out"
        [steps.builtin]
        uses = "safetensors-reshard"
        inputs = ["src"]
        max_shard_size = "1kB"
        output = "builtin"
    """)


def test_writes_what_the_built_in_step_writes(project):
    use_plugin(project, 'rb.write_weights(ctx, weights, max_shard_size="1kB", sidecars={"config.json": ctx.inputs[0]})')
    project.build()
    ours, builtin = ({p.name: p.read_bytes() for p in (project.root / out).iterdir()} for out in ("out", "builtin"))
    manifests = [json.loads(files.pop("reshard_manifest.json")) for files in (ours, builtin)]
    sources = [list(manifest.pop("source_file_sha256")) for manifest in manifests]
    assert len(ours) == 6
    assert (ours, manifests[0]) == (builtin, manifests[1])
    assert sources[0] == ["src/config.json", "src/model.safetensors"]


def test_writes_arrays_of_any_layout(project):
    use_plugin(
        project,
        'turned = np.arange(6, dtype=">f4").reshape(2, 3).T',
        'rb.write_weights(ctx, iter([("t", turned), ("s", ml_dtypes.bfloat16(1)), ("e", np.ones((0, 2), bool))]))',
    )
    project.build()
    assert load_tensors(project.root / "out") == {
        "t": Stored("F32", [3, 2], np.array([0, 3, 1, 4, 2, 5], "<f4").tobytes()),
        "s": Stored("BF16", [], np.array(1, ml_dtypes.bfloat16).tobytes()),
        "e": Stored("BOOL", [0, 2], b""),
    }


@pytest.mark.parametrize(
    ("tensors", "cause"),
    [
        ("{}", "no tensors"),
        ('[("a", np.ones(1))] * 2', "'a' is given twice"),
        ('{"a": np.array(["text"])}', "safetensors cannot hold"),
        ('{"a": weights["layer.0.weight"].with_values([np.ones(99)])}', "'a' got 396 bytes"),
    ],
)
def test_what_cannot_be_written_is_an_ordinary_failure(project, tensors, cause):
    use_plugin(project, f"rb.write_weights(ctx, {tensors})")
    assert cause in failure(project)
    assert not (project.root / "out").exists()


def test_a_stray_file_is_not_taken_for_the_model_that_lies_in_rank_files(project):
    folder = ranks.copy_case(project, "zero2")
    project.write("src/ema.pt", torch_zip({"w": view()}))
    with pytest.raises(rb.FormatError, match="holds 2 checkpoints"):
        rb.read_weights(folder)
    (folder / "ema.pt").rename(folder / "pytorch_model.bin")
    assert list(rb.read_weights(folder)) == ["w"]
