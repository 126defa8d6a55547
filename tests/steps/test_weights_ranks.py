"""One rank's slices never pass for the model, and neither do rank files that were mixed up."""

import json
import shutil
import zipfile

import numpy as np
import pytest

from support.checkpoints import Stored, failure, load_tensors, notes, safetensors_file, use_step
from support.ranks import copy_case

pytestmark = pytest.mark.usefixtures("one_job")

STEP = "torch-distributed-convert"
NAME = "model.embed_tokens.weight"
WHOLE = np.arange(48, dtype="<f4").reshape(12, 4)
JOINED = {NAME: Stored("F32", [12, 4], WHOLE.tobytes())}


def slice_name(rank, part=1, parts=1):
    return f"shard-{rank:05}-model-{part:05}-of-{parts:05}.safetensors"


def write_slices(project, folder="src", ranks=(1, 2, 3), name=slice_name):
    for rank in ranks:
        first = 4 * (rank - 1)
        metadata = {"format": "pt", "DCP_SHARDING_INFO": json.dumps({NAME: {"saved_offsets": [first, 0]}})}
        rows = Stored("F32", [4, 4], WHOLE[first : first + 4].tobytes())
        project.write(f"{folder}/{name(rank)}", safetensors_file({NAME: rows}, metadata))


@pytest.mark.slow
@pytest.mark.parametrize("name", [slice_name, "part{}.safetensors".format])
def test_init_joins_slices(project, name):
    write_slices(project, name=name)
    project.run("init", "src")
    project.build()
    assert load_tensors(project.root / "dist/model") == JOINED


def test_inspect_shows_the_joined_shape(project):
    write_slices(project)
    assert project.run("inspect", "src", "--json").json["tree"]["keys"][NAME]["shape"] == [12, 4]


@pytest.mark.parametrize(
    ("ranks", "name", "cause"),
    [
        ([1], slice_name, "no other rank's file is beside it"),
        ([1, 3], slice_name, f"missing: {slice_name(2)}"),
        ([2, 3], slice_name, f"missing: {slice_name(1)}"),
        ([1, 2], lambda rank: slice_name(rank, parts=2), f"missing: {slice_name(1, 2, 2)}, {slice_name(2, 2, 2)}"),
        ([2], lambda rank: "model.safetensors", "has no piece for its element [0, 0]"),
        ([1, 2], slice_name, "8 rows, but config.json states a vocab_size of 12"),
    ],
)
def test_missing_slices_are_an_error(project, ranks, name, cause):
    write_slices(project, ranks=ranks, name=name)
    project.write("src/config.json", '{"vocab_size": 12}')
    use_step(project, STEP)
    assert cause in failure(project)


@pytest.mark.parametrize(("rank", "name"), [(1, slice_name), (2, lambda rank: "model.safetensors")])
def test_reshard_sends_slices_on(project, rank, name):
    write_slices(project, ranks=[rank], name=name)
    use_step(project, "safetensors-reshard")
    assert STEP in failure(project)


def test_slices_that_torch_has_joined_stay_behind(project):
    write_slices(project, "src/sharded")
    project.write("src/model.safetensors", safetensors_file(JOINED))
    project.write("src/config.json", "{}")
    project.run("init", "src")
    project.build()
    assert [name for name in project.files("dist/model") if "safetensors" in name] == ["model.safetensors"]
    use_step(project, "safetensors-reshard")
    assert "left out (slices that are joined already)" in notes(project.build())
    assert project.files("out") == ["README.md", "config.json", "model.safetensors", "reshard_manifest.json"]


def rank_files(project, case, kind):
    copy_case(project, case)
    use_step(project, STEP)
    return sorted(project.root.glob(f"src/*/*zero_pp_rank_*_{kind}_states.pt"))


@pytest.mark.parametrize(
    ("case", "kind"), [("zero2", "optim"), ("zero3_tied", "optim"), ("zero3_checkpoint_wrapper", "model")]
)
@pytest.mark.parametrize("swap", [False, True])
def test_zero_files_of_another_rank_are_refused(project, case, kind, swap):
    first, second, *_ = rank_files(project, case, kind)
    other = second.read_bytes()
    shutil.copy(first, second)
    if swap:
        first.write_bytes(other)
    assert f"is named for rank {int(not swap)}, but rank {int(swap)} wrote it" in failure(project)


def test_a_copy_is_found_in_zero_files_that_do_not_name_their_rank(project):
    paths = rank_files(project, "zero2", "optim")
    for path in paths:
        with zipfile.ZipFile(path) as archive:
            members = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
        with zipfile.ZipFile(path, "w") as archive:
            for name, data in members.items():
                archive.writestr(f"archive/{name}", data)
    project.build()
    shutil.copy(*paths[:2])
    assert f"holds the same values as {paths[0].name}" in failure(project)


def test_what_accelerate_saves_for_resuming_is_left_out_by_init_and_by_the_step(project):
    project.write("src/model.safetensors", safetensors_file(JOINED))
    project.write("src/config.json", "{}")
    for name in ("sampler.bin", "sampler_1.bin", "optimizer_1.bin", "random_states_0.pkl"):
        project.write(f"src/{name}", b"\x80\x02}q\x00.")
    project.run("init", "src")
    project.build()
    use_step(project, "safetensors-reshard")
    project.build()
    assert project.files("out") == ["README.md", "config.json", "model.safetensors", "reshard_manifest.json"]
