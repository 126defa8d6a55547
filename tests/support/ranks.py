"""Distributed checkpoints: the saved cases, and ones of any size, written as torch writes them."""

import itertools
import shutil
from pathlib import Path

from support.checkpoints import call, instance, named, pickled, torch_zip, view

CASES = Path(__file__).parents[1] / "data/distributed"


def copy_case(project, case, folder="src"):
    return shutil.copytree(CASES / case / "checkpoint", project.root / folder, dirs_exist_ok=True)


def write_dcp(folder, arrays, grid):
    """Cut arrays of float32 into equal pieces, `grid[axis]` of them along each axis, with a rank for each."""
    folder.mkdir(parents=True, exist_ok=True)
    records, places = {}, {}
    for name, array in arrays.items():
        shape = tuple(size // parts for size, parts in zip(array.shape, grid, strict=True))
        chunks = []
        for rank, index in enumerate(itertools.product(*map(range, grid))):
            corner = tuple(at * size for at, size in zip(index, shape, strict=True))
            piece = array[tuple(slice(at, at + size) for at, size in zip(corner, shape, strict=True))].copy()
            tensor = view("0", piece.size, 0, shape, tuple(stride // 4 for stride in piece.strides))
            with open(folder / f"__{rank}_0.distcp", "ab") as file:
                place = {"relative_path": Path(file.name).name, "offset": file.tell()}
                place["length"] = file.write(torch_zip(tensor, {"0": piece.tobytes()}))
            offsets = call("torch.Size", corner)
            chunks.append(
                instance("dcp.ChunkStorageMetadata", {"offsets": offsets, "sizes": call("torch.Size", shape)})
            )
            places[instance("dcp.MetadataIndex", {"fqn": name, "offset": offsets})] = instance(
                "dcp._StorageInfo", place
            )
        properties = instance("dcp.TensorProperties", (named("torch.float32"),))
        record = {"properties": properties, "size": call("torch.Size", array.shape), "chunks": chunks}
        records[name] = instance("dcp.TensorStorageMetadata", record)
    state = {"state_dict_metadata": records, "storage_data": places}
    metadata = instance("torch.distributed.checkpoint.metadata.Metadata", state)
    (folder / ".metadata").write_bytes(b"\x80\x02" + pickled(metadata) + b".")
