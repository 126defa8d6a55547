"""Mistakes inside one file."""

import codecs
import re
from collections.abc import Iterator, Mapping
from typing import Any

import releasebuild.api as rb
from releasebuild.formats.errors import FormatError
from releasebuild.formats.findings import Finding
from releasebuild.formats.impostors import is_lfs_pointer, refuse_impostor
from releasebuild.formats.text import json_syntax
from releasebuild.formats.text.credentials import find_credentials
from releasebuild.steps.audit.checks.policy import PICKLED_WEIGHTS

_HEAD_SIZE = 8192
_CHUNK_SIZE = 1024**2
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
# A ZIP whose first member is data.pkl, or the magic number that starts the older format, as pickle stores it.
_TORCH_SAVE = re.compile(
    rb"PK\x03\x04.{26}[^/]{1,255}/data\.pkl|\x80.{1,10}\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20", re.DOTALL
)
_JSON_CHECKS = {"json": json_syntax.check_document, "jsonl": json_syntax.check_lines, "ndjson": json_syntax.check_lines}


def inspect_file(task: rb.Task, item: Mapping[str, Any]) -> list[Finding]:
    """The findings, without the file's path, which may change while they are remembered."""
    file: rb.InputFile = item["file"]
    with file.open() as source:
        head = source.read(_HEAD_SIZE)
    findings = []
    if item["forbid_pickles"] and _TORCH_SAVE.match(head):
        findings.append(PICKLED_WEIGHTS.finding)
    if head.startswith(_UTF16_MARKS) or b"\0" not in head:
        findings += [
            Finding(f"holds {kind} on line {line}", "revoke it, and take it out of the file", True)
            for kind, line in find_credentials(_text_of(task, file))
        ]
    try:
        if is_lfs_pointer(head):
            refuse_impostor(head)
        if check := _JSON_CHECKS.get(file.path.suffix[1:].lower()):
            check(_text_of(task, file))
    except FormatError as error:
        findings.append(Finding(str(error), error.hint, not isinstance(error, json_syntax.TooLargeError)))
    task.progress(file.size)
    return findings


def _text_of(task: rb.Task, file: rb.InputFile) -> Iterator[bytes]:
    """The file in chunks, as UTF-8 with no byte order mark."""
    with file.open() as source:
        chunk = source.read(_CHUNK_SIZE).removeprefix(codecs.BOM_UTF8)
        utf16 = codecs.getincrementaldecoder("utf-16")("replace") if chunk.startswith(_UTF16_MARKS) else None
        while chunk:
            task.progress()
            yield utf16.decode(chunk).encode() if utf16 else chunk
            chunk = source.read(_CHUNK_SIZE)
