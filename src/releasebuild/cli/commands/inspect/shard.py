"""What `inspect` says of a tar shard."""

from __future__ import annotations

import os

from releasebuild.api.errors import Message
from releasebuild.api.files import InputFile
from releasebuild.api.sizes import format_size
from releasebuild.api.wording import columns, counted
from releasebuild.checks.shards.archives import check_archive
from releasebuild.cli.answer import Answer
from releasebuild.cli.commands.inspect.table import first_rows, sample_lines
from releasebuild.formats.tar.scanner import Scanner
from releasebuild.formats.tar.summary import summarise


def describe(path: str) -> Answer:
    """Its samples and extensions, and what the loader would trip over. Raises `FormatError` if it cannot be read."""
    with open(path, "rb") as file:
        scanner = Scanner(file)
        result = summarise(scanner, path=path)
    findings = check_archive(result)
    errors = [Message(found.message, path, hint=found.hint) for found in findings if found.severity == "error"]
    warnings = [Message(found.message, path, hint=found.hint) for found in findings if found.severity != "error"]
    compression = scanner.codec.name if scanner.codec else None
    extensions = sorted(result.extensions.items())

    sample = [] if errors else first_rows(InputFile("shard.tar", path, os.path.abspath(path), 0, False))
    fields = {
        "format": "tar",
        "compression": compression,
        "samples": result.samples,
        "members": result.files,
        "first_key": result.first_key,
        "sample": sample,
        "extensions": {name: {"count": total.count, "bytes": total.size} for name, total in extensions},
    }
    kind = f"tar shard, compressed with {compression}" if compression else "tar shard"
    lines = [f"{path}: {kind}, {counted(result.samples, 'sample')} in {counted(result.files, 'member')}"]
    if extensions:
        rows = [[name, f"{total.count:,}", format_size(total.size)] for name, total in extensions]
        lines += [f"  {line}" for line in columns([["extension", "members", "size"], *rows])]
        lines.append(f"  first sample: {result.first_key}")
    return Answer(fields, [*lines, *sample_lines(sample, "sample")], "failed" if errors else "ok", errors, warnings)
