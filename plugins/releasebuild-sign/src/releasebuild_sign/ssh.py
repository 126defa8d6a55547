"""The `sign` step: a detached SSH signature."""

import os
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import releasebuild as rb

from .keys import KEY_VARIABLE, PUBLIC_KEY, private_key_path, refuse_inline_keys


class Sign(rb.Step):
    """Sign one file, usually the checksum list, with `ssh-keygen -Y sign`."""

    name = "sign"
    produces = "file"
    options: Mapping[str, Any] = {
        "properties": {
            "public_key": PUBLIC_KEY,
            "key": {
                "type": "string",
                "description": f"The private key's path. By default `{KEY_VARIABLE}` gives it, or ssh-agent signs.",
            },
            "namespace": {
                "type": "string",
                "minLength": 1,
                "default": "file",
                "description": "What the signature is for. Verifying needs the same word.",
            },
        },
        "required": ["public_key"],
    }

    def configure(self, setup: rb.Setup) -> None:
        refuse_inline_keys(setup)

    def run(self, ctx: rb.Context) -> None:
        if len(ctx.inputs) != 1:
            raise rb.StepError(f"signs one file, but has {len(ctx.inputs)} inputs", hint="give it the checksum list")
        [file], namespace = ctx.inputs, ctx.options["namespace"]
        public_key = _read_public_key(ctx.options["public_key"])
        signed = _ssh_keygen(
            file, "-Y", "sign", "-n", namespace, "-f", private_key_path(ctx) or ctx.options["public_key"].path
        )
        if signed.returncode:
            hint = f"set key or {KEY_VARIABLE}; for a key with a passphrase, set neither and load it with ssh-add"
            raise rb.StepError(f"ssh-keygen cannot sign: {signed.stderr.decode(errors='replace').strip()}", hint=hint)
        with ctx.output.open() as signature:
            signature.write(signed.stdout)
        if not _verifies(file, signature.path, public_key, namespace):
            raise rb.StepError("does not belong to the private key that signed", file=ctx.options["public_key"])


def _read_public_key(file: rb.InputFile) -> str:
    text = file.path.read_text(encoding="utf-8-sig", errors="replace")
    if not text.lstrip().startswith(("ssh-", "ecdsa-", "sk-")):
        raise rb.StepError("is not an SSH public key", file=file, hint="give the .pub file")
    return " ".join(text.split()[:2])


def _verifies(file: rb.InputFile, signature: Path, public_key: str, namespace: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        signers = Path(folder, "allowed_signers")
        signers.write_text(f"release {public_key}\n", encoding="utf-8")
        checked = _ssh_keygen(file, "-Y", "verify", "-n", namespace, "-f", signers, "-I", "release", "-s", signature)
    return checked.returncode == 0


def _ssh_keygen(message: rb.InputFile, *arguments: str | Path) -> "subprocess.CompletedProcess[bytes]":
    """With no terminal and no dialog, a key that needs a passphrase fails instead of blocking the build."""
    env = {**os.environ, "SSH_ASKPASS_REQUIRE": "never"}
    with message.open() as stdin:
        try:
            return subprocess.run(
                ["ssh-keygen", *arguments], stdin=stdin, capture_output=True, env=env, start_new_session=True
            )
        except FileNotFoundError:
            raise rb.StepError("ssh-keygen is not installed", hint="install OpenSSH 8.1 or newer") from None
