"""Show what is in a checkpoint, a GGUF file, a table or a shard: tensors, columns, sizes and first rows."""

import argparse
import os
import stat
from collections.abc import Callable
from functools import partial

from releasebuild.api.errors import blame
from releasebuild.cli.answer import Answer
from releasebuild.cli.commands.inspect import checkpoint as inspect_checkpoint
from releasebuild.cli.commands.inspect import folder as inspect_folder
from releasebuild.cli.commands.inspect import gguf as inspect_gguf
from releasebuild.cli.commands.inspect import shard as inspect_shard
from releasebuild.cli.commands.inspect import table as inspect_table
from releasebuild.conventions.weight_files import parse_name
from releasebuild.data.records import is_table
from releasebuild.formats.compression.decompress import detect_codec
from releasebuild.formats.errors import FormatError
from releasebuild.formats.impostors import reject_placeholder_file
from releasebuild.formats.tar.header import BLOCK, is_header
from releasebuild.formats.tar.suffixes import tar_suffix
from releasebuild.formats.weights.distributed.dcp import METADATA
from releasebuild.formats.weights.gguf import MAGIC
from releasebuild.formats.weights.safetensors import looks_like_safetensors
from releasebuild.formats.weights.torch.load import looks_like_torch

EXAMPLE = """
releasebuild inspect runs/42/last.pt
releasebuild inspect runs/42/checkpoint-9000
releasebuild inspect shards/train/000000.tar
releasebuild inspect data/train-00000-of-00004.parquet
"""


def configure(parser: argparse.ArgumentParser) -> None:
    kinds = "a checkpoint's file, index or folder; a GGUF, Parquet, JSON Lines or CSV file; or a tar shard"
    parser.add_argument("path", metavar="PATH", help=kinds)


def run(args: argparse.Namespace) -> Answer:
    if args.path.endswith((METADATA, ".distcp")) and os.path.isfile(args.path):  # neither is of use alone
        return inspect_folder.describe(os.path.dirname(args.path) or ".")
    if os.path.isdir(args.path):
        return inspect_folder.describe(args.path)
    with blame(args.path, FormatError):
        return _describer(args.path)(args.path)


def _describer(path: str) -> Callable[[str], Answer]:
    """By content. The name only picks the reader that can best say what is wrong with a file that none recognises."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise FormatError("is not a regular file", "name one checkpoint, its index, a folder, or one shard")
    with open(path, "rb") as file:
        head = file.read(BLOCK)
    reject_placeholder_file(head)
    if is_header(head):
        return inspect_shard.describe
    if head.startswith(MAGIC) or path.lower().endswith(".gguf"):
        return inspect_gguf.describe
    if head.startswith(b"PAR1"):
        return partial(inspect_table.describe, name="table.parquet")
    if looks_like_torch(head) or looks_like_safetensors(head):
        return inspect_checkpoint.describe
    if is_table(path) and not parse_name(path):
        return inspect_table.describe
    if detect_codec(head) or tar_suffix(path):
        return inspect_shard.describe
    if parse_name(path):
        return inspect_checkpoint.describe
    raise FormatError("is neither a PyTorch or safetensors checkpoint nor a tar shard, a GGUF file or a table")
