"""Mistakes inside one file."""

from collections import defaultdict

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.checks.release.reading.audit import Audit, ContentRule, Findings
from releasebuild.checks.release.reading.content import Content
from releasebuild.checks.release.reading.secrets import is_text
from releasebuild.formats import impostors
from releasebuild.formats.errors import COPY_AGAIN, LimitError


class Credential(ContentRule):
    """A file holds a private key or an access token. The message gives the place, never the secret.

    It searches text files, compressed text, the members of tar and ZIP archives, and the strings in Parquet.
    It knows the tokens of Hugging Face, GitHub, GitLab, AWS, Google, OpenAI, Anthropic, Slack, PyPI and Weights &
    Biases. Placeholders such as `hf_xxx…` pass.
    """

    name = "credential"
    hint = "revoke it, and take it out of the file"

    def inspect(self, content: Content) -> Findings:
        if is_text(content.head):
            content.container.secrets.add("", content.text())
        return (rb.Finding(f"holds {secret}") for secret in content.container.secrets.results())


class LfsPointer(ContentRule):
    """A file is a Git LFS pointer. The real file was never fetched."""

    name = "lfs-pointer"
    hint = impostors.FETCH_FROM_LFS

    def inspect(self, content: Content) -> Findings:
        if impostors.is_lfs_pointer(content.head):
            yield rb.Finding(impostors.LFS_POINTER)


class InvalidJson(ContentRule):
    """A `.json` file, or a line of a `.jsonl` or `.ndjson` file, does not parse.

    `NaN` and `Infinity` pass. So do JSON Lines in a `.json` file, unless it is a config, an index or a tokenizer.
    """

    name = "invalid-json"

    def inspect(self, content: Content) -> Findings:
        if (error := content.json_error) and not isinstance(error, LimitError):
            yield rb.Finding(str(error))


class Truncated(ContentRule):
    """A file is cut or damaged: Parquet, Arrow, ZIP, tar, gzip, zstd, xz, bzip2, GGUF, ONNX, JPEG, PNG or WebP."""

    name = "truncated"
    hint = COPY_AGAIN

    def inspect(self, content: Content) -> Findings:
        if (error := content.container.error) and not isinstance(error, LimitError):
            yield rb.Finding(str(error), hint=error.hint)


class NoEndMarker(ContentRule):
    """A tar archive ends between two members, or in too many zeros. It may be cut short."""

    name = "no-end-marker"
    severity = "warning"

    def inspect(self, content: Content) -> Findings:
        if (ending := content.container.ending) and not ending.trailing_data and (sign := ending.sign_of_truncation()):
            yield rb.Finding(sign, hint="close the tar writer, or copy the file again")


class Misnamed(ContentRule):
    """A file is not what its suffix says, such as a `.gz` file that is not compressed."""

    name = "misnamed"
    severity = "warning"
    hint = f"rename it, or {COPY_AGAIN}"

    def inspect(self, content: Content) -> Findings:
        if content.container.misnamed:
            yield rb.Finding(content.container.misnamed)


class JunkMembers(ContentRule):
    """An archive holds files that macOS or Windows made for itself, such as `__MACOSX/`, `._a.jpg` or `Thumbs.db`.

    Loaders that pick files by their suffix take `._a.jpg` for an image, and fail on it.
    """

    name = "junk-members"
    severity = "warning"
    since = "0.3"
    hint = "pack it again without them; on macOS, set COPYFILE_DISABLE=1"

    def inspect(self, content: Content) -> Findings:
        if first := content.container.first_junk:
            yield rb.Finding(f"holds system junk: {listing([first], total=content.container.junk_count)}")


class Unchecked(ContentRule):
    """A JSON document, a shard's member or a compressed file is beyond the limits, so it is not checked.

    A part that only cannot be searched for secrets, such as an encrypted member, gets a note.
    """

    name = "unchecked"
    severity = "warning"

    def inspect(self, content: Content) -> Findings:
        for error in (content.json_error, content.container.error):
            if isinstance(error, LimitError):
                yield rb.Finding(str(error), hint=error.hint)
        for part in sorted(content.container.skipped):
            yield rb.Finding(f"not searched for secrets: {part}", severity="note")

    def check(self, release: Audit) -> Findings:
        notes = defaultdict(list)
        for item, finding in release.inside.get(self.name, ()):
            if finding.severity == "note":
                notes[finding.message].append(item["file"].spelled)
            else:
                yield finding
        yield from (rb.Finding(message, listing(files, 3), severity="note") for message, files in notes.items())
