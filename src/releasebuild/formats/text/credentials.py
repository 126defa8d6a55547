"""Access tokens and private keys in text. What is found is described, never returned."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

# Each pattern starts with a literal, which `re` finds many times faster than it tries a list of alternatives.
_TOKENS = (
    ("a Hugging Face access token", r"hf_[A-Za-z0-9]{30,64}"),
    ("a Hugging Face access token", r"api_org_[A-Za-z0-9]{30,64}"),
    ("a GitHub access token", r"gh[pousr]_[A-Za-z0-9]{36,251}"),
    ("a GitHub access token", r"github_pat_\w{50,244}"),
    ("a GitLab access token", r"glpat-[\w-]{20,250}"),
    ("an AWS access key", r"A[KS]IA[A-Z0-9]{16}"),
    ("a Google API key", r"AIza[\w-]{35}"),
    ("an OpenAI or Anthropic API key", r"sk-(?:(?:proj|svcacct|admin|ant)-[\w-]{40,250}|[A-Za-z0-9]{48})"),
    ("a Slack access token", r"xox[abeprs]-\d[\w-]{20,250}"),
    ("a PyPI access token", r"pypi-AgE[\w-]{50,500}"),
    ("a Weights & Biases API key", r"wandb_v1_(?=[a-z_]{0,39}[A-Z0-9])[\w-]{40,250}"),
    ("a Weights & Biases API key", r"local-[0-9a-f]{40}"),
    # Forty hex digits are usually a commit, so only their place tells. In a notebook, quotes are escaped.
    ("a Weights & Biases API key", r"""WANDB_API_KEY[]"'\\\s:=,]{1,24}[0-9a-f]{40}"""),
    ("a Weights & Biases API key", r"""wandb(?:\.login\([^()]{0,200}?["']| login (?:--\w+ )?["']?)[0-9a-f]{40}"""),
)
# These can be longer than a window's context, so they are known by how they start.
_STARTS = (
    ("a Hugging Face access token", r"hf_(?:oauth|jwt)_(?:(?=[a-z0-9_.-]{0,29}[A-Z])[\w.-]{30}|[a-z0-9]{30})"),
    ("a GitHub access token", r"ghs_[A-Za-z0-9]{1,36}_eyJ[\w.-]{20}"),
    # The line break sets a key apart from prose that mentions its first line. In JSON, the break is an escape.
    ("a private key", r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?:[\r\n]|\\[rn])"),
)
_PATTERNS = [
    *((kind, re.compile(pattern.encode() + rb"(?![A-Za-z0-9])")) for kind, pattern in _TOKENS),
    *((kind, re.compile(pattern.encode())) for kind, pattern in _STARTS),
]
_PLACEHOLDER = re.compile(rb"x{12}|0{16}|example|your_?(?:access|api|key|token)", re.IGNORECASE)
_INSIDE_A_WORD = re.compile(rb"(?<=[A-Za-z0-9])(?<!\\[nrt])(?<!%[0-9A-F]{2})")
_REST_OF_TOKEN = re.compile(rb"[\w.-]*[\w-]")
_REST_OF_KEY = re.compile(rb".*?(?:-----END [A-Z0-9 ]{0,40}-----|\Z)", re.DOTALL)
_CONTEXT = 1024
"""More bytes than any pattern looks at, on either side of where it starts."""


class Credential(NamedTuple):
    kind: str
    line: int


def find_credentials(chunks: Iterable[bytes]) -> list[Credential]:
    """The first of each kind in UTF-8 text, wherever the chunks happen to be cut."""
    lines: dict[str, int] = {}
    for window, start, end, first_line in _windows(chunks):
        for kind, pattern in _PATTERNS:
            for match in pattern.finditer(window, start) if kind not in lines else ():
                if match.start() < end and _is_secret(match):
                    lines[kind] = first_line + window.count(b"\n", 0, match.start())
                    break
    return [Credential(kind, line) for kind, line in sorted(lines.items(), key=lambda found: found[::-1])]


def mask_credentials(text: str) -> str:
    """The text with `[secret]` in place of each access token and private key."""
    data = text.encode(errors="surrogatepass")
    for _, pattern in _PATTERNS:
        for match in reversed(list(pattern.finditer(data))):
            if _is_secret(match):
                rest = (_REST_OF_KEY if match[0].startswith(b"-----") else _REST_OF_TOKEN).match(data, match.end())
                data = data[: match.start()] + b"[secret]" + data[rest.end() if rest else match.end() :]
    return data.decode(errors="surrogatepass")


def _is_secret(match: re.Match[bytes]) -> bool:
    return not (_INSIDE_A_WORD.match(match.string, match.start()) or _PLACEHOLDER.search(match[0]))


def _windows(chunks: Iterable[bytes]) -> Iterator[tuple[bytes, int, int, int]]:
    """Overlapping windows, each with the range in which a match is its own to report, and its first line's number."""
    window, start, line = b"", 0, 1
    for chunk in chunks:
        if (done := len(window) - 2 * _CONTEXT) > 0:
            yield window, start, done + _CONTEXT, line
            line += window.count(b"\n", 0, done)
            window, start = window[done:], _CONTEXT
        window += chunk
    yield window, start, len(window), line
