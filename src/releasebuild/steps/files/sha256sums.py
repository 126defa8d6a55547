"""The `sha256sums` step."""

import os
from collections.abc import Callable, Sequence
from functools import cache

import releasebuild.api as rb
from releasebuild.formats.listings import checksums


class Sha256Sums(rb.Step):
    """List the inputs' SHA-256 digests, for `sha256sum -c` in the output's folder."""

    name = "sha256sums"
    produces = "file"

    def configure(self, setup: rb.Setup) -> None:
        self._output, self._mounts = setup.output or "", [f"${{{name}}}" for name in setup.paths]

    def run(self, ctx: rb.Context) -> None:
        folder = os.path.normpath(ctx.output.destination.parent)
        resolve = cache(os.path.realpath)
        files = {_path_from(folder, file, resolve): file for file in ctx.inputs}
        self._require_one_mount(ctx.inputs)
        with ctx.output.open() as writer:
            writer.write(checksums.render({path: ctx.digest(file) for path, file in files.items()}))

    def _require_one_mount(self, files: Sequence[rb.InputFile]) -> None:
        """The step is up to date wherever its files are mounted, so its names must not depend on that."""
        own = self._output.partition("/")[0]
        for file in files if self._mounts else ():
            top = file.spelled.partition("/")[0]
            if top != own and (mounts := [name for name in (own, top) if name in self._mounts]):
                hint = f"start both the output and the inputs with {mounts[0]}, or neither"
                raise rb.StepError(f"has a name in the list that depends on where {mounts[0]} is", file=file, hint=hint)


def _path_from(folder: str, file: rb.InputFile, resolve: Callable[[str], str]) -> str:
    location = os.path.normpath(file.place)
    if path := _below(folder, location):
        return path
    # One of the two may be spelled through a link to the other's folder.
    parent, base = os.path.split(location)
    if path := _below(resolve(folder), os.path.join(resolve(parent), base)):
        return path
    raise rb.StepError(
        "is outside the folder of the checksum file, so a download would not have it",
        file=file,
        hint='bring it into that folder with a step that has uses = "copy", or move the output up',
    )


def _below(folder: str, location: str) -> str | None:
    start = folder.rstrip(os.sep) + os.sep
    return location[len(start) :] if location.startswith(start) else None


@rb.hookimpl
def releasebuild_steps() -> list[type[rb.Step]]:
    return [Sha256Sums]
