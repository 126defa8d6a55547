"""What a verification found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from releasebuild.api.errors import Message
from releasebuild.formats.listings.checksums import signature_names
from releasebuild.formats.listings.precedence import shadowing

_SPEC_FILES = ("release.toml", "release.schema.json")
"""They lie beside a release that is built in place, and no build lists them."""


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


def is_uncovered(name: str, listing: str) -> bool:
    """Whether a file that is not listed is none the less not extra."""
    return "/." in f"/{name}" or name in (listing, *signature_names(listing), *_SPEC_FILES)


def compare(
    listing: str, expected: Mapping[str, object], found: Mapping[str, object], errors: Sequence[Message] = ()
) -> Report:
    """Sort names by whether what was found under them equals what is listed."""
    common = sorted(expected.keys() & found.keys())
    extra = sorted(found.keys() - expected.keys())
    shadows = [
        Message(f"is not listed, and a loader would take it for {listed}", name, hint="delete it")
        for name, listed in shadowing(expected, extra).items()
    ]
    return Report(
        listing,
        verified=[name for name in common if found[name] == expected[name]],
        changed=[name for name in common if found[name] != expected[name]],
        missing=sorted(expected.keys() - found.keys()),
        extra=extra,
        errors=[*errors, *shadows],
    )
