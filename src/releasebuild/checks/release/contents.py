"""Mistakes inside one file."""

import releasebuild.api as rb
from releasebuild.checks.release.reading.audit import ContentRule, Findings
from releasebuild.checks.release.reading.content import Content
from releasebuild.formats import impostors
from releasebuild.formats.errors import COPY_AGAIN, LimitError
from releasebuild.formats.text.credentials import find_credentials


class Credential(ContentRule):
    """A file holds a private key or an access token. The message gives the place, never the secret.

    It knows the tokens of Hugging Face, GitHub, GitLab, AWS, Google, OpenAI, Anthropic, Slack, PyPI and Weights &
    Biases. Placeholders such as `hf_xxx…` pass.
    """

    name = "credential"
    hint = "revoke it, and take it out of the file"

    def inspect(self, content: Content) -> Findings:
        for kind, line in find_credentials(content.text()) if content.is_text else ():
            yield rb.Finding(f"holds {kind} on line {line}")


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
    """A file is cut short or damaged: Parquet, Arrow, ZIP, tar, gzip, zstd, xz, bzip2, JPEG, PNG or WebP."""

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


class Unchecked(ContentRule):
    """A JSON document, a shard's member or a compressed file is beyond the limits, so it is not checked."""

    name = "unchecked"
    severity = "warning"

    def inspect(self, content: Content) -> Findings:
        for error in (content.json_error, content.container.error):
            if isinstance(error, LimitError):
                yield rb.Finding(str(error), hint=error.hint)
