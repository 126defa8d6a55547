"""Read what a distributed checkpoint holds. No tensor data is read."""

from releasebuild.formats.weights.distributed import dcp, hf_slices, rank_files, zero
from releasebuild.formats.weights.distributed.save import Paths, Save, Sharded
from releasebuild.formats.weights.tensors.tensor import blaming

_READERS = {"dcp": dcp.read, "zero": zero.read, "ranks": rank_files.read, "slices": hf_slices.read}


def read_save(save: Save, paths: Paths) -> Sharded:
    """This, and the result's `weights`, raise `PieceError`, which has the name of the file at fault."""
    if save.problem:
        raise save.problem
    with blaming(save.files[0]):
        root, weights = _READERS[save.kind](save, paths)
    return Sharded(root, blaming(save.files[0])(weights))
