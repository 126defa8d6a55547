"""Mistakes inside one file."""

import codecs
import re
from collections.abc import Iterator, Mapping
from typing import Any

import releasebuild.api as rb
from releasebuild.checks.release import rules
from releasebuild.checks.release.endings import judge_container
from releasebuild.checks.release.policy import PICKLED_WEIGHTS
from releasebuild.formats.errors import FormatError, LimitError
from releasebuild.formats.findings import Finding
from releasebuild.formats.impostors import FETCH_FROM_LFS, LFS_POINTER, is_lfs_pointer
from releasebuild.formats.text import json_syntax
from releasebuild.formats.text.credentials import find_credentials

_HEAD_SIZE = 8192
_CHUNK_SIZE = 1024**2
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
# A ZIP whose first member is data.pkl, or the magic number that starts the older format, as pickle stores it.
_TORCH_SAVE = re.compile(
    rb"PK\x03\x04.{26}[^/]{1,255}/data\.pkl|\x80.{1,10}\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20", re.DOTALL
)
_ONE_DOCUMENT = re.compile(r"(?:.*[-_.])?(?:config|index|tokenizer|vocab|tokens|tokens_map|dataset_infos?)\.json")
"""What loaders read with `json.load`, so that JSON Lines will not do."""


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
            rules.CREDENTIAL(f"holds {kind} on line {line}") for kind, line in find_credentials(_text_of(task, file))
        ]
    if is_lfs_pointer(head):
        findings.append(rules.LFS_POINTER(LFS_POINTER, hint=FETCH_FROM_LFS))
    else:
        findings += [*_judge_json(task, file, item["name"]), *judge_container(task, file, item["name"], head)]
    task.progress(file.size)
    return findings


def _judge_json(task: rb.Task, file: rb.InputFile, name: str) -> Iterator[Finding]:
    if not name.endswith((".json", ".jsonl", ".ndjson")):
        return
    try:
        lines = not name.endswith(".json") or (
            not _ONE_DOCUMENT.fullmatch(name) and json_syntax.is_json_lines(_text_of(task, file))
        )
        (json_syntax.check_lines if lines else json_syntax.check_document)(_text_of(task, file))
    except LimitError as error:
        yield rules.UNCHECKED(str(error))
    except FormatError as error:
        yield rules.INVALID_JSON(str(error))


def _text_of(task: rb.Task, file: rb.InputFile) -> Iterator[bytes]:
    """The file in chunks, as UTF-8 with no byte order mark."""
    with file.open() as source:
        chunk = source.read(_CHUNK_SIZE).removeprefix(codecs.BOM_UTF8)
        utf16 = codecs.getincrementaldecoder("utf-16")("replace") if chunk.startswith(_UTF16_MARKS) else None
        while chunk:
            task.progress()
            yield utf16.decode(chunk).encode() if utf16 else chunk
            chunk = source.read(_CHUNK_SIZE)
