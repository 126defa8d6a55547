"""The `model-sign` step: the OpenSSF model signature."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import releasebuild as rb

from .keys import KEY_VARIABLE, PUBLIC_KEY, refuse_inline_keys

_LIST = "SHA256SUMS"
_LIST_SIGNATURES = tuple(_LIST + suffix for suffix in (".sig", ".asc", ".gpg", ".minisig"))
_GIT_PATHS = (".git", ".gitattributes", ".github", ".gitignore")
"""The verifier skips these, and would miss them if they were signed."""
_ENTRY = re.compile(r"(\\?)([0-9a-f]{64}) [ *](?:\./)?(.+)")
_ESCAPES = {"\\\\": "\\", "\\n": "\n", "\\r": "\r"}


class ModelSign(rb.Step):
    """Sign the inputs, and all that a SHA256SUMS among them lists, for `model_signing verify`."""

    name = "model-sign"
    produces = "file"
    options: Mapping[str, Any] = {
        "properties": {
            "public_key": PUBLIC_KEY,
            "key": {"type": "string", "description": f"The private key's path. By default `{KEY_VARIABLE}` gives it."},
        },
        "required": ["public_key"],
    }

    def configure(self, setup: rb.Setup) -> None:
        refuse_inline_keys(setup)

    def run(self, ctx: rb.Context) -> None:
        from . import bundle  # cryptography is slow to import, and only signing needs it

        key = bundle.load_key(ctx)
        digests = _digests(ctx)
        unsigned = [name for name in (_LIST, *_LIST_SIGNATURES) if name not in digests]
        statement = _statement(digests, [*_GIT_PATHS, *unsigned, ctx.output.destination.name])
        with ctx.output.open() as signature:
            signature.write(bundle.sign(json.dumps(statement).encode(), key))


def _digests(ctx: rb.Context) -> dict[str, str]:
    """What to sign, by its name in the signature's folder."""
    folder = ctx.output.destination.parent
    inputs = {_name_in(folder, file): file for file in ctx.inputs}
    digests = {name: ctx.digest(file) for name, file in inputs.items()}
    for name, digest in _entries(inputs[_LIST]) if _LIST in inputs else ():
        if digests.setdefault(name, digest) != digest:
            raise rb.StepError(f"lists {name} with a digest that it does not have", file=inputs[_LIST])
    if ctx.output.destination.name in digests:
        raise rb.StepError("lists the signature itself", file=inputs[_LIST], hint="write it with a sha256sums step")
    digests = {name: digest for name, digest in digests.items() if name.partition("/")[0] not in _GIT_PATHS}
    if not digests:
        raise rb.StepError("has no file to sign", hint="give it the checksum list")
    return digests


def _name_in(folder: Path, file: rb.InputFile) -> str:
    spelled = Path(os.path.normpath(file.path))
    if spelled.is_relative_to(top := os.path.normpath(folder)):
        return spelled.relative_to(top).as_posix()
    if (real := spelled.parent.resolve() / spelled.name).is_relative_to(folder.resolve()):
        return real.relative_to(folder.resolve()).as_posix()
    raise rb.StepError("is outside the folder of the signature, so a download would not have it", file=file)


def _entries(listing: rb.InputFile) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(listing.path.read_text("utf-8-sig", "surrogateescape").split("\n"), 1):
        if entry := _ENTRY.fullmatch(line):
            escaped, digest, name = entry.groups()
            yield re.sub(r"\\[\\nr]", lambda escape: _ESCAPES[escape[0]], name) if escaped else name, digest
        elif line:
            hint = 'write the list with a step that has uses = "sha256sums"'
            raise rb.StepError(f"line {number} is not as sha256sum writes it", file=listing, hint=hint)


def _statement(digests: Mapping[str, str], ignored: list[str]) -> dict[str, Any]:
    names = sorted(digests, key=lambda name: name.split("/"))
    root = hashlib.sha256(b"".join(bytes.fromhex(digests[name]) for name in names)).hexdigest()
    return {
        "_type": "https://in-toto.io/Statement/v1",
        # The usual name is the folder's, which may be that of a checkout. Verifying does not compare it.
        "subject": [{"name": "model", "digest": {"sha256": root}}],
        "predicateType": "https://model_signing/signature/v1.0",
        "predicate": {
            "serialization": {
                "method": "files",
                "hash_type": "sha256",
                "allow_symlinks": False,
                "ignore_paths": ignored,
            },
            "resources": [{"name": name, "algorithm": "sha256", "digest": digests[name]} for name in names],
        },
    }
