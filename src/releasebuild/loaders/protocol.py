"""What the child process is asked, and what it answers."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

LIBRARIES = ("accelerate", "datasets", "diffusers", "peft", "torch", "transformers")
_NEEDS_EXTRA = re.compile(r"requires the (?!PyTorch|transformers|accelerate|peft)(\S+) library", re.IGNORECASE)
_MOST_TEXT = 600


class Request(NamedTuple):
    """A step's options. Folders are paths, and `expected` is the content of its file."""

    trust_remote_code: bool = False
    streaming: bool = False
    base_model: str | None = None
    reference: str | None = None
    expected: Mapping[str, Any] | None = None
    prompts: Sequence[str] = ()
    tolerance: float | None = None
    device: str = "cpu"
    max_new_tokens: int = 0


class Result(NamedTuple):
    name: str | None
    """A finding's name, `"note"`, or None for a failure that cannot be ignored, since nothing was checked."""
    message: str
    weights: Sequence[str] = ()
    hint: str | None = None
    folder: str = "."


Check = Callable[[Path, Request], Iterator[Result]]


def attempt(check: Check, folder: Path, request: Request, name: str | None, problem: str) -> Iterator[Result]:
    """The check's results. What a library raises is one more, with this name."""
    try:
        yield from check(folder, request)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name in LIBRARIES:
            way_out = f"pip install {error.name}, or set python to an interpreter that has it"
            yield Result(None, f"needs {error.name}, which is not installed", hint=way_out)
            return
        # One architecture may need a package of its own, such as timm. That is no fault of the release.
        if name and isinstance(error, ImportError) and (extra := _NEEDS_EXTRA.search(str(error))):
            yield Result("note", f"not checked: it needs {extra[1]}, which is not installed")
            return
        needs_trust = "trust_remote_code" in str(error) and not request.trust_remote_code
        hint = "if you trust its code, set trust_remote_code = true" if needs_trust else None
        yield Result(name, f"{problem}: {describe(error)}", hint=hint)


def describe(error: BaseException) -> str:
    """With its cause, since datasets gives one message for every fault in the data."""
    text = f"{type(error).__name__}: {' '.join(str(error).split())}"[:_MOST_TEXT]
    return f"{text} ({describe(error.__cause__)})" if error.__cause__ else text
