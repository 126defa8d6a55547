"""Where in the output folder each input belongs."""

from __future__ import annotations

import posixpath

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.checkpoints.checkpoint import SourceFormat
from releasebuild.checkpoints.discovery import Files, below_common_folder
from releasebuild.conventions.model_files import SUBFOLDER_INDEXES
from releasebuild.formats.errors import FormatError
from releasebuild.formats.listings.names import refuse_clashes


def lay_out(ctx: rb.Context, source_format: SourceFormat) -> Files:
    """The inputs by their names, less the folder that they share. Loose files beside one folder move into it."""
    mirrored = below_common_folder(ctx.inputs)
    loose = {file.name: file for file in ctx.inputs if "/" not in file.name}
    folders = {file.name.partition("/")[0] for file in ctx.inputs} - loose.keys()
    if not loose or len(folders) != 1 or loose.keys() & SUBFOLDER_INDEXES:
        return mirrored
    if not all(source.naming.folder for source in source_format.sources_in(mirrored)):
        return mirrored
    inner = below_common_folder(file for file in ctx.inputs if file.name not in loose)
    if not (homes := {source.naming.folder for source in source_format.sources_in(inner)}):
        return mirrored
    home = homes.pop() if len(homes) == 1 and inner.keys().isdisjoint(SUBFOLDER_INDEXES) else ""
    moved = {posixpath.join(home, name): file for name, file in loose.items()}
    taken = set(map(str.lower, moved))
    try:
        if twice := [name for name in inner if name.lower() in taken]:
            raise FormatError(f"it has its own {listing(twice)}")
        refuse_clashes([*inner, *moved])
    except FormatError as error:
        ctx.info(f"{folders.pop()}/ stays a subfolder of the output, since the loose files cannot join it: {error}")
        return mirrored
    return {**inner, **moved}
