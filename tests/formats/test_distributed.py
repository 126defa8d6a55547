"""Whatever is changed in the description of a distributed checkpoint, it is read or refused."""

import shutil
import zipfile

import pytest

from releasebuild.formats.weights.distributed.discovery import find_saves
from releasebuild.formats.weights.distributed.load import read_save
from releasebuild.formats.weights.tensors.tensor import PieceError, Tensor
from support.checkpoints import Raw, torch_zip
from support.fuzz import mutations
from support.ranks import CASES
from support.seed import SEED

ROUNDS = 60 if SEED == 0 else 3000


def is_read(paths):
    try:
        for save in find_saves(paths):
            root, weights = read_save(save, paths)
            weights([keys for keys, leaf in root.leaves() if isinstance(leaf, Tensor)])
    except PieceError as error:
        assert error.file in paths  # noqa: PT017
        return False
    return True


def changed_pickles(path):
    """An archive's with its CRC made right, so that the change is reached."""
    if not zipfile.is_zipfile(path):
        return mutations(path.read_bytes(), ROUNDS)
    with zipfile.ZipFile(path) as archive:
        members = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
    return (torch_zip(Raw(data), {}, **members) for data in mutations(members.pop("data.pkl"), ROUNDS))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "name"),
    [
        ("dcp_tensor_parallel", ".metadata"),
        ("dcp_with_optimizer", ".metadata"),
        ("dcp_without_collectives", "__1.metadata"),
        ("dtensor_rank_files", "model_world_size_2_rank_0.pt"),
        ("dtensor_partial", "rank1.pt"),
        ("sharded_tensor_rank_files", "rank0.pt"),
        ("zero2_round_robin", "global_step1/mp_rank_00_model_states.pt"),
        ("zero2_round_robin", "global_step1/bf16_zero_pp_rank_0_mp_rank_00_optim_states.pt"),
        ("zero3_subgroups", "global_step1/zero_pp_rank_0_mp_rank_00_model_states.pt"),
        ("zero3_subgroups", "global_step1/bf16_zero_pp_rank_1_mp_rank_00_optim_states.pt"),
    ],
)
def test_changed_metadata_is_read_or_refused(tmp_path, case, name):
    folder = shutil.copytree(CASES / case / "checkpoint", tmp_path / "save")
    paths = {path.relative_to(folder).as_posix(): str(path) for path in folder.rglob("*") if path.is_file()}
    assert is_read(paths)
    outcomes = []
    for data in changed_pickles(folder / name):
        (folder / name).write_bytes(data)
        outcomes.append(is_read(paths))
    assert False in outcomes
