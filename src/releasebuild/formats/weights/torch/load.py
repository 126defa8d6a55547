"""Tell PyTorch's formats apart by content, and describe what a file holds. No tensor data is read."""

from __future__ import annotations

import os
from collections.abc import Collection
from typing import BinaryIO, Literal, NamedTuple

from releasebuild.formats.errors import FormatError
from releasebuild.formats.impostors import reject_placeholder_file
from releasebuild.formats.weights.safetensors import looks_like_safetensors
from releasebuild.formats.weights.tensors.tensor import Tensor
from releasebuild.formats.weights.torch import zip_directory
from releasebuild.formats.weights.torch.containers import Contents, read_legacy, read_zip
from releasebuild.formats.weights.torch.tree import Node, build_tree

HEAD_SIZE = 512
EXPANSION_ALLOWANCE = 4_000_000_000
MAX_EXPANSION = 100
"""A file may yield this many times its size, and the allowance on top."""

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C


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
    zipped = head.startswith(zip_directory.MAGIC)
    if not zipped and not _is_legacy(head):
        raise _not_a_checkpoint(head)
    return read_zip(file, size) if zipped else read_legacy(file, size)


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
