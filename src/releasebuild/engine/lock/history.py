"""Locks and other files in git's history."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from releasebuild.api.errors import InvalidError, Message
from releasebuild.engine.lock.reader import parse_lock
from releasebuild.engine.lock.record import Lock
from releasebuild.spec.model import Spec

if TYPE_CHECKING:
    from subprocess import CompletedProcess


class UnknownRevisionError(InvalidError):
    """Git cannot find the revision, or there is no repository or no git."""


def lock_at(revision: str, location: str) -> Lock | None:
    """The lock as that revision has it, or None if the revision is from before there was one."""
    folder, name = os.path.split(location)
    commit = _git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
    if commit.returncode:
        cause = commit.stderr.decode(errors="replace").strip().partition("\n")[0].removeprefix("fatal: ")
        hint = f"git says: {cause}" if commit.returncode != 1 else "a shallow clone may lack it: fetch it first"
        raise UnknownRevisionError(Message(f"{revision} is not a git revision here", hint=hint))
    commit_id = commit.stdout.decode().strip()
    if not _output(folder, "--literal-pathspecs", "ls-tree", commit_id, "--", name):
        return None
    return parse_lock(_output(folder, "cat-file", "blob", f"{commit_id}:./{name}"), f"{revision}:{name}")


def file_at(revision: str, root: str, location: str) -> bytes | None:
    """A file's bytes in that revision of the repository around `root`, or None if it is not committed there."""
    done = _git(root, "cat-file", "blob", f"{revision}:./{os.path.relpath(location, root)}")
    return None if done.returncode else done.stdout


def unversioned_changes(spec: Spec, lock: Lock, revision: str) -> tuple[Message, ...]:
    """An error for each output that differs from that revision's, if the version is the same."""
    old = lock_at(revision, spec.file.lock)
    if old is None or old.release is None or old.release.version != spec.release.version:
        return ()
    was, now, modes = old.outputs, lock.outputs, old.modes
    flipped = {path for path, executable in lock.modes.items() if modes.get(path, executable) != executable}
    version = f"the version is still {spec.release.version}" if spec.release.version else "the release has no version"
    return tuple(
        Message(f"differs from {revision}, but {version}", path, hint="give the release a new version")
        for path in sorted(was.keys() | now.keys())
        if was.get(path) != now.get(path) or path in flipped
    )


def _output(folder: str, *arguments: str) -> bytes:
    done = _git(folder, *arguments)
    if done.returncode:
        raise InvalidError(Message(f"git fails: {done.stderr.decode(errors='replace').strip()}"))
    return done.stdout


def _git(folder: str, *arguments: str) -> CompletedProcess[bytes]:
    import subprocess

    try:
        return subprocess.run(["git", "-C", folder, *arguments], capture_output=True, stdin=subprocess.DEVNULL)
    except FileNotFoundError:
        raise UnknownRevisionError(Message("git is not installed", hint="a revision's lock is read with git")) from None
