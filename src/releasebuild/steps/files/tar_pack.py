"""The `tar-pack` step."""

import os
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timezone
from typing import Any, NamedTuple

import releasebuild.api as rb
from releasebuild.api.chunks import chunks_of
from releasebuild.formats.compression import compress
from releasebuild.formats.errors import FormatError
from releasebuild.formats.listings import manifest
from releasebuild.formats.listings.names import inner_name
from releasebuild.formats.tar import writer as tar
from releasebuild.formats.text import shell


class Codec(NamedTuple):
    name: str
    levels: range
    default_level: int


GZIP = Codec("gzip", range(10), 7)
ZSTD = Codec("zstd", range(1, 20), 3)
CODECS = {".tar": None, ".tar.gz": GZIP, ".tgz": GZIP, ".tar.zst": ZSTD}
HINT_FIELDS = ("host", "path", "relpath", "file")


class TarPack(rb.Step):
    """Pack the inputs into a reproducible .tar, .tar.gz or .tar.zst archive."""

    name = "tar-pack"
    produces = "file"
    unique_names = True
    options: Mapping[str, Any] = {
        "properties": {
            "manifest": {
                "type": "boolean",
                "default": True,
                "description": "Start with `manifest.json`, which gives every member's size and SHA-256.",
            },
            "prefix": {"type": "string", "description": "A top folder for every member, the manifest included."},
            "level": {
                "type": "integer",
                "description": "The compression level: 0 to 9 for gzip (7 by default), 1 to 19 for zstd (3).",
            },
            "mtime": {
                "type": ["string", "integer"],
                "default": "2000-01-01T00:00:00Z",
                "description": "Every member's time: a date, a date and time (UTC unless it says), or Unix seconds.",
            },
            "copy_hint": {
                "type": "string",
                "default": "scp {host}:{path} .",
                "description": "A line to print, with `{host}`, `{path}`, `{relpath}` and `{file}` filled in.",
            },
        },
    }

    def configure(self, setup: rb.Setup) -> None:
        if setup.output is not None:
            self._codec = _codec(setup.output)
            self._level = _level(self._codec, setup.options)
        self._prefix, self._mtime = _prefix(setup.options), _mtime(setup.options)
        for field in shell.fields(setup.options["copy_hint"]):
            if field not in HINT_FIELDS:
                hint = "it can have " + ", ".join(f"{{{known}}}" for known in HINT_FIELDS)
                raise rb.OptionError("copy_hint", f"has the unknown field {{{field}}}", hint=hint)

    def run(self, ctx: rb.Context) -> None:
        if ctx.options["manifest"]:
            _keep_manifest_name_free(ctx.inputs)
        ctx.fetch(ctx.inputs)
        if self._codec is None:
            ctx.output.reserve(sum(file.size for file in ctx.inputs))
        archive = tar.pack(_members(ctx, self._prefix), self._mtime)
        with ctx.output.open() as writer:
            if self._codec is None:
                _write_behind(ctx, writer, compress.in_chunks(archive))
            elif self._codec is GZIP:
                writer.writelines(compress.gzip(archive, self._level, ctx.stream))
            else:
                writer.writelines(compress.zstd(archive, self._level, ctx.jobs))
        _announce(ctx, writer.sha256)


def _codec(output: str) -> Codec | None:
    for suffix, codec in CODECS.items():
        if output.lower().endswith(suffix):
            return codec
    raise rb.OptionError("output", f"must end in one of {', '.join(CODECS)}")


def _level(codec: Codec | None, options: Mapping[str, Any]) -> int:
    if codec is None:
        if "level" in options:
            raise rb.OptionError("level", "has no effect on a plain .tar", hint="remove it, or write a .tar.gz")
        return 0
    level = int(options.get("level", codec.default_level))
    if level not in codec.levels:
        raise rb.OptionError("level", f"must be from {codec.levels[0]} to {codec.levels[-1]} for {codec.name}")
    return level


def _prefix(options: Mapping[str, Any]) -> str:
    try:
        return inner_name(options["prefix"]) + "/" if options.get("prefix") else ""
    except FormatError as error:
        raise rb.OptionError("prefix", f"must be a folder inside the archive: {error}") from None


def _mtime(options: Mapping[str, Any]) -> int:
    value = options["mtime"]
    try:
        if not isinstance(value, str) or value.isdecimal():
            seconds = int(value)
        else:
            moment = datetime.fromisoformat(value.upper().replace("Z", "+00:00"))  # Python 3.10 does not read the Z
            seconds = int(moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp())
    except ValueError:
        raise rb.OptionError("mtime", f"is not a time: {value!r}", hint="write it like 2024-05-31T12:00:00Z") from None
    if not 0 <= seconds <= tar.MAX_NUMBER:
        raise rb.OptionError("mtime", "must lie between the years 1970 and 2242")
    return seconds


def _keep_manifest_name_free(files: Iterable[rb.InputFile]) -> None:
    for file in files:
        if file.name.partition("/")[0] == manifest.NAME:
            hint = "exclude it, pack the folder that holds it, or set manifest = false"
            raise rb.StepError(f"would take the name of the archive's own {manifest.NAME}", file=file, hint=hint)


def _members(ctx: rb.Context, prefix: str) -> Iterator[tar.Member]:
    if ctx.options["manifest"]:
        with rb.blame(manifest.NAME, FormatError):
            listing = manifest.render(manifest.Entry(file.name, file.size, ctx.digest(file)) for file in ctx.inputs)
        yield tar.Member(prefix + manifest.NAME, len(listing), [listing])
    unreported = 0
    for file in ctx.inputs:
        if file.size > compress.CHUNK_SIZE:
            yield tar.Member(prefix + file.name, file.size, chunks_of(ctx, file), file.executable)
            continue
        yield tar.Member(prefix + file.name, file.size, [ctx.read(file)], file.executable)
        if (unreported := unreported + file.size) >= compress.CHUNK_SIZE:
            ctx.progress(unreported)
            unreported = 0
    ctx.progress(unreported)


def _write_behind(ctx: rb.Context, writer: rb.Writer, chunks: Iterable[bytes]) -> None:
    """Hash and write on another core while this one reads. Whichever thread comes next writes the oldest chunk."""
    waiting, turn = deque[bytes](), threading.Lock()

    def write_oldest(_: None) -> None:
        with turn:
            writer.write(waiting.popleft())

    for _ in ctx.stream(write_oldest, map(waiting.append, chunks)):
        pass


def _announce(ctx: rb.Context, sha256: str) -> None:
    from platform import node

    path = ctx.output.destination
    values = {"host": node(), "path": str(path), "relpath": os.path.relpath(path, ctx.root), "file": path.name}
    ctx.info(f"sha256: {sha256}")
    if ctx.options["copy_hint"]:
        ctx.info("copy:   " + shell.fill(ctx.options["copy_hint"], values))
    ctx.info("verify: " + shell.fill(f"releasebuild verify {{file}} --sha256 {sha256}", values))


@rb.hookimpl
def releasebuild_steps() -> list[type[rb.Step]]:
    return [TarPack]
