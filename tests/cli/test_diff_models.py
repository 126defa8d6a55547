import json
import shutil

import pytest

from support.checkpoints import Stored, f32, safetensors_file, torch_zip, use_step, view
from support.fuzz import mutations
from support.ranks import CASES, copy_case

pytestmark = pytest.mark.usefixtures("one_job")

OLD = {"same": f32(60), "gone": f32(2), "wide": f32(2, 3), "narrow": f32(2), "trained": f32(50)}
NEW = {
    "trained": f32(50, start=1),
    "same": f32(60),
    "new": f32(2),
    "wide": f32(3, 2),
    "narrow": Stored("I32", [2], f32(2).data),
}
FOUND = {"added": ["new"], "removed": ["gone"], "reshaped": ["wide"], "recast": ["narrow"], "changed": ["trained"]}


def release(project, folder, tensors, **options):
    project.write("src/model.safetensors", safetensors_file(tensors))
    use_step(project, "safetensors-reshard", **options)
    project.build()
    return shutil.copytree(project.root / "out", project.root / folder)


def found(project, *sides):
    fields = project.run("diff", "--json", *sides).json
    return {kind: fields[kind] for kind in FOUND if fields[kind]}


@pytest.fixture
def two_models(project):
    release(project, "old", OLD)
    assert len(list(release(project, "new", NEW, max_shard_size=420).glob("*.safetensors"))) > 1
    return project


@pytest.mark.slow
@pytest.mark.parametrize("old", ["old", "old/model.safetensors", "old/reshard_manifest.json"])
@pytest.mark.parametrize("new", ["new", "new/model.safetensors.index.json", "new/reshard_manifest.json"])
def test_each_kind_of_change_is_found_whatever_the_sharding(two_models, old, new):
    assert found(two_models, old, new) == FOUND


def test_the_report(two_models):
    assert two_models.run("diff", "old", "new").stdout.splitlines() == [
        "added     new",
        "removed   gone",
        "reshaped  wide: [2, 3] to [3, 2]",
        "recast    narrow: F32 to I32",
        "changed   trained",
        "1 added, 1 removed, 1 reshaped, 1 recast, 1 changed, 1 tensor unchanged",
    ]


def test_manifests_are_compared_without_the_weights_and_folders_by_them(two_models):
    copy = shutil.copytree(two_models.root / "old", two_models.root / "copy")
    (copy / "model.safetensors").write_bytes((copy / "model.safetensors").read_bytes()[:-1] + b"\x01")
    assert found(two_models, "old/reshard_manifest.json", "copy/reshard_manifest.json") == {}
    assert found(two_models, "old", "copy") == {"changed": ["trained"]}


def test_manifests_alone_say_what_they_cannot_tell(two_models):
    for side in ("old", "new"):
        two_models.write(f"{side}.json", b"\xef\xbb\xbf" + two_models.read(f"{side}/reshard_manifest.json"))
    fields = two_models.run("diff", "--json", "old.json", "new.json").json
    assert (fields["changed"], fields["digest_only"]) == (["trained"], 4)
    assert "by digest alone" in fields["warnings"][0]["message"]
    assert fields["upload_bytes"] == sum(
        path.stat().st_size for path in two_models.root.glob("new/*.safetensors")
    ) + len(two_models.read("new/README.md"))


def test_manifests_alone_show_a_cast(project):
    for side, options in {"full": {}, "half": {"dtype": "bf16", "keep_dtype": ["same"]}}.items():
        (release(project, side, OLD, **options) / "model.safetensors").unlink()
    assert found(project, "full", "half") == found(project, "half", "full") == {"recast": sorted(OLD.keys() - {"same"})}


@pytest.mark.parametrize("case", ["dcp_with_optimizer", "zero3_tied", "dtensor_rank_files"])
def test_a_training_checkpoint_equals_its_release(project, case):
    copy_case(project, case)
    assert found(project, "src", str(CASES / case / "expected.safetensors"), "--select", "model") == {}


def test_a_checkpoint_with_several_mappings_needs_select(project):
    project.write("a.pt", torch_zip({"model": {"w": view()}, "ema": {"w": view("1")}}))
    project.write("b.safetensors", safetensors_file({"w": f32(4)}))
    assert '--select "model"' in project.run("diff", "a.pt", "b.safetensors", exit=1).stderr
    assert found(project, "a.pt", "b.safetensors", "--select", "model") == {}
    assert found(project, "a.pt", "b.safetensors", "--select", "ema") == {"changed": ["w"]}


def test_a_pipeline_is_compared_part_by_part(project):
    for side, start in [("old", 0), ("new", 1)]:
        project.write(f"{side}/unet/model.safetensors", safetensors_file({"w": f32(4, start=start)}))
    project.write("old/vae/pytorch_model.bin", torch_zip({"w": view()}))
    project.write("new/vae/model.safetensors", safetensors_file({"w": f32(4)}))
    assert found(project, "old", "new") == {"changed": ["unet/model:w"]}


def test_bad_sides_are_named(two_models):
    assert "nwe: is neither a file" in two_models.run("diff", "old/model.safetensors", "nwe", exit=2).stderr
    assert "is a model" in two_models.run("diff", "old/model.safetensors", exit=2).stderr
    assert "old: has no SHA256SUMS" in two_models.run("diff", "old", exit=2).stderr
    two_models.write("old/model.safetensors", two_models.read("old/model.safetensors")[:-9])
    assert "old/model.safetensors: is truncated" in two_models.run("diff", "old", "new", exit=1).stderr


@pytest.mark.slow
def test_a_damaged_manifest_is_compared_or_refused(two_models):
    codes = set()
    for data in mutations(json.dumps(json.loads(two_models.read("new/reshard_manifest.json"))).encode(), 30):
        two_models.write("new/reshard_manifest.json", data)
        codes.add(two_models.run("diff", "old", "new/reshard_manifest.json", exit=None).exit_code)
    assert codes <= {0, 1}
    assert 1 in codes
