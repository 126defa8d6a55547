"""The index that NVIDIA DALI's WebDataset reader takes, version 1.2."""

import re
from collections.abc import Iterable

from releasebuild.formats.errors import FormatError
from releasebuild.formats.tar.header import Member, encode_name
from releasebuild.formats.tar.samples import split_name


def render(files: Iterable[Member]) -> bytes:
    """A line per sample. Hidden files and those without an extension belong to none."""
    samples: list[dict[str, str]] = []
    last_key = None
    for member in files:
        key, extension = split_name(member.name) or ("", "")
        if not extension or key.endswith("/"):
            continue
        if re.search(r"\s", member.name, re.ASCII):
            raise FormatError(f"{member} has white space in its name, which separates the fields of a DALI index")
        if key != last_key:
            samples.append({})
            last_key = key
        if extension in samples[-1]:
            raise FormatError(f"{member} is a duplicate, and a DALI sample has each extension once")
        samples[-1][extension] = f"{extension} {member.data_offset} {member.size} {member.name}"
    if not samples:
        raise FormatError("holds no samples, and DALI refuses an empty index")
    lines = [f"v1.2 {len(samples)}", *(" ".join(sample.values()) for sample in samples)]
    return encode_name("\n".join(lines) + "\n")
