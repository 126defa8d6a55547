"""Verifying a published copy, which is read and not stored."""

from releasebuild.engine.report.events import Progress, Reporter
from releasebuild.publishing.source import Source
from releasebuild.publishing.transfer import Transfer, stream
from releasebuild.verify.report import Report, compare, is_uncovered


def verify_source(source: Source, title: str, reporter: Reporter) -> Report:
    """`title` is what messages call the list."""

    def digest(name: str, progress: Progress) -> str | None:
        hashed = source.checksums[name].start()
        try:
            for chunk in stream(source.store, name, progress):
                hashed.update(chunk)
        except FileNotFoundError:
            return None
        return hashed.hexdigest()

    sizes = source.sizes or {}
    names = sorted(source.checksums, key=lambda name: -sizes.get(name, 0))
    digests = Transfer("verify", reporter).each("hashing", digest, names, sum(sizes.get(name, 0) for name in names))
    found = {name: value for name, value in zip(names, digests, strict=True) if value}
    unlisted = [name for name in sizes.keys() - source.checksums.keys() if not is_uncovered(name, source.listing)]
    expected = {name: checksum.digest for name, checksum in source.checksums.items()}
    return compare(title, expected, {**dict.fromkeys(unlisted), **found})
