"""The rules for how one tar file is laid out. They get an `Archive`, which in `webdataset-stats` is a `Summary`."""

from collections.abc import Iterator

import releasebuild.api as rb
from releasebuild.checks.catalogue import built_in_rules
from releasebuild.checks.gate import Found, find
from releasebuild.data.shards.problems import at_most
from releasebuild.formats.compression.decompress import ZSTD
from releasebuild.formats.errors import COPY_AGAIN
from releasebuild.formats.tar.header import FILES
from releasebuild.formats.tar.samples import DUPLICATE
from releasebuild.formats.tar.scanner import CONCATENATE
from releasebuild.formats.tar.suffixes import is_misnamed
from releasebuild.formats.tar.summary import Archive, Summary

_BOTH = ("tar-index", "webdataset-stats")
_SORT = "write each sample's members together, for example with tar --sort=name"
_ONE_PIECE = "decompress it, and compress it again in one piece"


def check_archive(archive: Archive, gate: str = "webdataset-stats") -> list[Found]:
    """Each kind of finding once, with a count."""
    rules = [rule for rule in built_in_rules(gate) if rule.__module__ == __name__]
    return at_most((found._replace(file=archive.path) for found in find(rules, archive)), 1)


class WrongSuffix(rb.Rule):
    """The suffix does not match the compression."""

    name = "wrong-suffix"
    gate = _BOTH
    severity = "warning"

    def check(self, shard: Archive) -> Iterator[rb.Finding]:
        if is_misnamed(shard.path, codec := shard.codec):
            content, end = (f"compressed with {codec.name}", codec.tar_suffixes[0]) if codec else ("plain tar", ".tar")
            yield rb.Finding(f"is {content}, which its suffix does not say", hint=f"rename it to end in {end}")


class NoEndMarker(rb.Rule):
    """The shard has no end marker, or ends in too many zeros. It may be truncated."""

    name = "no-end-marker"
    gate = _BOTH
    severity = "warning"
    hint = f"close the tar writer, or {COPY_AGAIN}"

    def check(self, shard: Archive) -> Iterator[rb.Finding]:
        if not shard.cut_sample and (message := shard.ending.sign_of_truncation()):
            yield rb.Finding(message)


class CutSample(rb.Rule):
    """The shard has no end marker, and its last sample lacks a member that the others have."""

    name = "cut-sample"
    gate = "webdataset-stats"
    hint = COPY_AGAIN

    def check(self, shard: Archive) -> Iterator[rb.Finding]:
        if shard.cut_sample:
            yield rb.Finding(shard.cut_sample)


class TrailingData(rb.Rule):
    """Data follows the end marker. It is an error if that data holds members, which no reader sees."""

    name = "trailing-data"
    gate = _BOTH
    severity = "warning"

    def check(self, shard: Archive) -> Iterator[rb.Finding]:
        if message := shard.ending.unread_members():
            yield rb.Finding(message, hint=CONCATENATE, severity="error")
        elif shard.ending.trailing_data:
            yield rb.Finding(f"has trailing data after the end-of-archive marker at offset {shard.ending.offset}")


class SeveralStreams(rb.Rule):
    """The shard is several gzip, xz or bzip2 streams. The loader reads only the first."""

    name = "several-streams"
    gate = "webdataset-stats"
    hint = _ONE_PIECE

    def check(self, shard: Archive) -> Iterator[rb.Finding]:
        if shard.codec and shard.codec is not ZSTD and (end := shard.ending.first_stream_end) is not None:
            yield rb.Finding(f"is several concatenated {shard.codec.name} streams; the loader stops at offset {end}")


class ZstdFrames(rb.Rule):
    """The shard is several zstd frames. On Python 3.14 the loader reads only the first.

    Before 3.14 the loader uses the zstd program, which reads every frame.
    """

    name = "zstd-frames"
    gate = "webdataset-stats"
    severity = "warning"
    hint = _ONE_PIECE

    def check(self, shard: Archive) -> Iterator[rb.Finding]:
        if shard.codec is ZSTD and (end := shard.ending.first_stream_end) is not None:
            yield rb.Finding(f"is several zstd frames, and on Python 3.14 the loader stops at offset {end}")


class EmptyShard(rb.Rule):
    """The shard holds no samples. In `tar-index` it is a warning, for a shard with no file to index."""

    name = "empty-shard"
    gate = _BOTH

    def check(self, shard: Archive) -> Iterator[rb.Finding]:
        if isinstance(shard, Summary) and not shard.samples:
            yield rb.Finding("is empty: it holds no samples")
        elif not (isinstance(shard, Summary) or shard.files):
            yield rb.Finding("is empty: it holds no files, or none that matches members", severity="warning")


class SkippedMember(rb.Rule):
    """Readers skip a member, such as a link. The `webdataset` loader also skips a file without an extension."""

    name = "skipped-member"
    gate = _BOTH
    severity = "warning"

    def check(self, shard: Archive) -> Iterator[rb.Finding]:
        for member in shard.skipped:
            if member.kind in FILES:
                yield rb.Finding(f"{member} has no extension, so the loader skips it", hint="rename or remove it")
            else:
                hint = "pack with tar --dereference --hard-dereference" if member.kind.endswith("link") else None
                yield rb.Finding(f"{member} is a {member.kind}, not a regular file, so readers skip it", hint=hint)


class HiddenFile(rb.Rule):
    """A member is a hidden file. A macOS `._` file inside a folder is an error: the loader takes it for a sample."""

    name = "hidden-file"
    gate = "webdataset-stats"
    severity = "warning"
    hint = "on macOS, pack with COPYFILE_DISABLE=1 and --exclude .DS_Store"

    def check(self, shard: Summary) -> Iterator[rb.Finding]:
        for member, is_loaded in shard.hidden:
            outcome = "which the loader takes for a sample" if is_loaded else "which the loader skips"
            if is_loaded and member.name.rpartition("/")[2].startswith("._"):
                yield rb.Finding(f"{member} is a macOS AppleDouble file, {outcome}", severity="error")
            else:
                yield rb.Finding(f"{member} is a hidden file, {outcome}")


class DuplicateMember(rb.Rule):
    """A sample has one extension twice, so the loader fails. In `tar-index` it is a warning, for a repeated name."""

    name = "duplicate-member"
    gate = _BOTH

    def check(self, shard: Archive) -> Iterator[rb.Finding]:
        for member in shard.duplicates:
            if isinstance(shard, Summary):
                yield rb.Finding(f"{member} {DUPLICATE}")
            else:
                yield rb.Finding(f"{member} is a duplicate; a look-up by name finds the last", severity="warning")


class MembersApart(rb.Rule):
    """The members of a sample are not next to each other. The loader yields the sample in parts."""

    name = "members-apart"
    gate = "webdataset-stats"
    hint = _SORT

    def check(self, shard: Summary) -> Iterator[rb.Finding]:
        for member, earlier, later in shard.repeats:
            if earlier.isdisjoint(later):
                yield rb.Finding(f"{member} lies apart from the rest of its sample, which the loader yields in parts")


class RepeatedKey(rb.Rule):
    """Two samples of a shard have the same key."""

    name = "repeated-key"
    gate = "webdataset-stats"
    severity = "warning"
    hint = _SORT

    def check(self, shard: Summary) -> Iterator[rb.Finding]:
        for member, earlier, later in shard.repeats:
            if not earlier.isdisjoint(later):
                yield rb.Finding(f"{member} has the key of an earlier sample, so the loader yields that key twice")
