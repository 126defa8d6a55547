"""What a verification found."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from releasebuild.api.errors import Message
from releasebuild.conventions.precedence import shadowing
from releasebuild.formats.errors import FormatError
from releasebuild.formats.listings.checksums import signature_names

_SPEC_FILES = ("release.toml", "release.lock", "release.schema.json")
"""They lie beside a release that is built in place, and no build lists them."""


@dataclass(frozen=True)
class Verification:
    """Names are relative to the checksum list or manifest."""

    listing: str
    """The checksum list, manifest or archive that says what should be there."""
    verified: Sequence[str] = ()
    changed: Sequence[str] = ()
    missing: Sequence[str] = ()
    extra: Sequence[str] = ()
    errors: Sequence[Message] = ()
    """Failures that no option excuses, other than changed files."""


def reported(listing: str, verify: Callable[[], Verification]) -> Verification:
    """A list or an archive that cannot be read is a finding like the others."""
    try:
        return verify()
    except FormatError as error:
        return Verification(listing, errors=[Message(str(error), listing, hint=error.hint)])


def check_pinned_digest(report: Verification, sha256: str, actual: str) -> Verification:
    """The report of a list or an archive that must have a certain digest itself."""
    if actual == sha256:
        return report
    mismatch = Message(f"has the SHA-256 {actual}, not {sha256}", report.listing, hint="download it again")
    verified = [name for name in report.verified if name != report.listing]
    return replace(report, verified=verified, errors=[mismatch, *report.errors])


def is_never_extra(name: str, listing: str) -> bool:
    """Whether a file that is not listed is none the less not extra."""
    return "/." in f"/{name}" or name in (listing, *signature_names(listing), *_SPEC_FILES)


def compare(
    listing: str,
    expected: Mapping[str, object],
    found: Mapping[str, object],
    unlisted: Iterable[str],
    errors: Sequence[Message] = (),
) -> Verification:
    """Sort names by whether what was found under them equals what is listed."""
    common = sorted(expected.keys() & found.keys())
    extra = sorted(unlisted)
    shadows = [
        Message(f"is not listed, and a loader would take it for {listed}", name, hint="delete it")
        for name, listed in shadowing(expected.keys() - extra, extra).items()
    ]
    return Verification(
        listing,
        verified=[name for name in common if found[name] == expected[name]],
        changed=[name for name in common if found[name] != expected[name]],
        missing=sorted(expected.keys() - found.keys()),
        extra=extra,
        errors=[*errors, *shadows],
    )
