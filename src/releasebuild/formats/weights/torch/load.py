"""The two formats of `torch.save`. Each is a pickle, and the storages that it refers to. No tensor data is read."""

import io
import os
from collections.abc import Collection
from typing import IO, BinaryIO, Literal, NamedTuple

from releasebuild.formats.chunk_stream import ChunkStream
from releasebuild.formats.errors import COPY_AGAIN, FormatError
from releasebuild.formats.impostors import reject_placeholder_file
from releasebuild.formats.weights.safetensors import looks_like_safetensors
from releasebuild.formats.weights.tensors.storage import read_exactly, read_storage
from releasebuild.formats.weights.tensors.tensor import Storage, Tensor
from releasebuild.formats.weights.torch import zip_directory
from releasebuild.formats.weights.torch.rebuild import CONSTRUCTORS, PickledTensor, StorageId, StorageIds
from releasebuild.formats.weights.torch.tree import Node, build_tree
from releasebuild.formats.weights.torch.unpickle import unpickle

HEAD_SIZE = 512
EXPANSION_ALLOWANCE = 4_000_000_000
MAX_EXPANSION = 100
"""A file may yield this many times its size, and the allowance on top."""
MAX_PICKLE_SIZE = 2_000_000_000

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_LEGACY_VERSION = 1001
_COUNT_SIZE = 8


class Contents(NamedTuple):
    format: Literal["zip", "legacy"]
    value: object
    storages: dict[str, Storage]
    big_endian: bool
    saved_as: str = ""
    """The folder inside a ZIP. torch names it after the file that it writes, less the suffix."""

    def locate(self, saved: PickledTensor) -> Tensor:
        return saved.locate(self.storages, self.big_endian)


class TorchFile(NamedTuple):
    format: Literal["zip", "legacy"]
    root: Node


def looks_like_torch(head: bytes) -> bool:
    return _is_legacy(head) or (head.startswith(zip_directory.MAGIC) and b"data.pkl" in head)


def read_checkpoint(file: BinaryIO) -> TorchFile:
    contents = read_contents(file)
    return TorchFile(contents.format, build_tree(contents.value, contents.locate))


def read_contents(file: BinaryIO) -> Contents:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    head = file.read(HEAD_SIZE)
    file.seek(0)
    reject_placeholder_file(head)
    if head.startswith(zip_directory.MAGIC):
        return read_zip(file, size)
    if _is_legacy(head):
        return _read_legacy(file, size)
    raise _not_a_checkpoint(head)


def check_expansion(tensors: Collection[Tensor], file_size: int) -> None:
    """Refuse a small file that would fill the disk through compression, repeated names or strides of 0."""
    inflated = sum(storage.size for storage in {tensor.storage for tensor in tensors})
    size = max(inflated, sum(tensor.size for tensor in tensors))
    if size > EXPANSION_ALLOWANCE + MAX_EXPANSION * file_size:
        raise FormatError(
            f"would expand from {file_size:,} to {size:,} bytes, beyond the limit of {MAX_EXPANSION} times its size "
            f"plus {EXPANSION_ALLOWANCE:,}",
            "leave out the expanded tensors with drop, or save them with tensor.contiguous()",
        )


def _is_legacy(head: bytes) -> bool:
    """The first pickle holds the magic number: in binary from protocol 2 on, and as digits before."""
    return _LEGACY_MAGIC.to_bytes(10, "little") in head[:32] or head.startswith(b"L%d" % _LEGACY_MAGIC)


def _not_a_checkpoint(head: bytes) -> FormatError:
    save_again = "load it where you trust it, and save it with torch.save"
    if looks_like_safetensors(head):
        return FormatError("is a safetensors file", "name it *.safetensors, and use safetensors-reshard")
    if head[257:262] == b"ustar":
        return FormatError("is a tar archive, as only PyTorch's first releases wrote", save_again)
    if head.startswith(b"\x1f\x8b"):
        return FormatError("is compressed with gzip", "unpack it first")
    if head.startswith((b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")):
        return FormatError("is a plain or truncated pickle, not what torch.save writes", save_again)
    return FormatError("is not a PyTorch checkpoint: it is neither a ZIP archive nor in the older format")


def read_zip(file: BinaryIO, size: int, start: int = 0) -> Contents:
    """The format since torch 1.6."""
    archive = zip_directory.TorchArchive(file.fileno(), size, start)
    if "constants.pkl" in archive:
        hint = "save its weights with: torch.save(torch.jit.load(path).state_dict(), new_path)"
        raise FormatError("is a TorchScript archive: a program, not a state dict", hint)
    byte_order = b"".join(archive.read("byteorder", 16)).strip() if "byteorder" in archive else b"little"
    if byte_order not in (b"little", b"big"):
        raise FormatError(f"has the unknown byte order {byte_order!r}")
    pickled = io.BufferedReader(ChunkStream(archive.read("data.pkl", MAX_PICKLE_SIZE)))
    value, ids = _read_pickle(pickled)
    while pickled.read(1 << 20):  # its CRC is checked at its end
        pass
    storages = {key: archive.locate(f"data/{key}") for key in ids}
    for key, storage in storages.items():
        if storage.size != ids[key].size:
            raise FormatError(f"is corrupt: data/{key} has {storage.size:,} bytes, not {ids[key].size:,}", COPY_AGAIN)
    filled = [storage for storage in storages.values() if storage.size]
    # The CRC of real values may happen to be 0, so the first ones are looked at too.
    if {storage.crc for storage in filled} == {0} and not any(next(read_storage(file.fileno(), filled[0]))):
        raise FormatError("holds no weights: it was saved with skip_data", "save it again outside skip_data")
    return Contents("zip", value, storages, byte_order == b"big", archive.top.rstrip("/"))


def _read_legacy(file: BinaryIO, file_size: int) -> Contents:
    """The format before torch 1.6: five pickles, then the storages, little-endian on every machine."""
    _magic, version, _system = (_read_pickle(file)[0] for _ in range(3))
    if version != _LEGACY_VERSION:
        raise FormatError("is in an unknown version of PyTorch's older format")
    value, ids = _read_pickle(file)
    keys, _ = _read_pickle(file)
    if type(keys) is not list or not all(type(key) is str for key in keys) or sorted(keys) != sorted(ids):
        raise FormatError("is corrupt: its list of storages does not match its tensors", COPY_AGAIN)
    storages = {}
    position = file.tell()
    for key in keys:
        storage = storages[key] = Storage(position + _COUNT_SIZE, ids[key].size)
        if storage.offset + storage.size > file_size:
            raise FormatError("is truncated: it ends before its tensor data does", COPY_AGAIN)
        count = int.from_bytes(read_exactly(file.fileno(), position, _COUNT_SIZE), "little")
        if count * ids[key].item_size != storage.size:
            raise FormatError(f"is corrupt: the storage at byte {position:,} has the wrong size", COPY_AGAIN)
        position = storage.offset + storage.size
    return Contents("legacy", value, storages, big_endian=False)


def _read_pickle(stream: IO[bytes]) -> tuple[object, dict[str, StorageId]]:
    ids = StorageIds()
    return unpickle(stream, CONSTRUCTORS, ids.load), ids.by_key
