"""What a verification found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from releasebuild.api.errors import Message


@dataclass(frozen=True)
class Report:
    """Names are relative to the checksum list or manifest."""

    listing: str
    """The checksum list, manifest or archive that says what should be there."""
    verified: Sequence[str] = ()
    changed: Sequence[str] = ()
    missing: Sequence[str] = ()
    extra: Sequence[str] = ()
    errors: Sequence[Message] = ()
    """Failures that no option excuses, other than changed files."""


def compare(
    listing: str, expected: Mapping[str, object], found: Mapping[str, object], errors: Sequence[Message] = ()
) -> Report:
    """Sort names by whether what was found under them equals what is listed."""
    common = sorted(expected.keys() & found.keys())
    return Report(
        listing,
        verified=[name for name in common if found[name] == expected[name]],
        changed=[name for name in common if found[name] != expected[name]],
        missing=sorted(expected.keys() - found.keys()),
        extra=sorted(found.keys() - expected.keys()),
        errors=errors,
    )
