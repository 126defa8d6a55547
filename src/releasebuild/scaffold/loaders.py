"""The step `load-check`, which is on if this machine has the library that loads the release."""

import glob
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from releasebuild.api.files import InputFile
from releasebuild.scaffold.draft import Draft, Value

_TIMEOUT_SECONDS = 20
_MOST_NAMES = 20
_NUMBER = re.compile(r"(?<=\.)[0-9]+(?=\.)")
# A folder of the project that is named `datasets` has no origin, and no file of the project may be imported.
_HAS_MODULES = """import sys
sys.path = [folder for folder in sys.path if folder]
from importlib.util import find_spec
sys.exit(not all(getattr(find_spec(name), "origin", None) for name in sys.argv[1:]))"""


def find_python(modules: Sequence[str]) -> str | None:
    """The interpreter that has all these modules: this one, or else `python` on PATH. None of them is imported."""
    if all(getattr(find_spec(name), "origin", None) for name in modules):
        return sys.executable
    if shutil.which("python"):
        with suppress(OSError, subprocess.SubprocessError):
            command = ["python", "-c", _HAS_MODULES, *modules]
            subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_SECONDS, check=True)
            return "python"
    return None


def python_option(python: str | None) -> dict[str, str]:
    return {} if python in (None, sys.executable) else {"python": str(python)}


def add_load_check(draft: Draft, modules: Sequence[str], obstacle: str, **options: Value) -> str | None:
    """Returns the interpreter if the step is on. An `obstacle` says what the user must do before it can be."""
    python = find_python(modules)
    comment = f"Fails unless {modules[0]} loads the release."
    options = {"uses": "load-check", **options, **python_option(python)}
    if python and not obstacle:
        draft.gate("loads", comment, **options)
        return python
    first = obstacle or f"Install {', '.join(modules)}."
    draft.offer_table("steps.loads", f'{comment} {first} Then uncomment this, and add "loads" to `needs`.', **options)
    draft.tips.append(f"load-check is off, so {modules[0]} has not tried the release: see the spec")
    return None


def spare_weights(python: str, files: Mapping[str, InputFile], names: Collection[str]) -> list[str]:
    """Patterns for the tensors that the loader does not use, among the `names` in a model's folder.

    Nothing is spare in a model that does not load as it is. Nor is one more of its layers: the config is wrong then.
    """
    from releasebuild.checks.loading.child import child_command, child_results

    with tempfile.TemporaryDirectory(prefix="init-") as folder:
        scratch = Path(folder)
        for name, file in files.items():
            (link := scratch / "release" / name).parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(file.location)
        command, env = child_command("loading", scratch, {"python": python})
        try:
            subprocess.run(command, env=os.environ | env, stdin=subprocess.DEVNULL, capture_output=True, check=True)
            results = [result for result in child_results(scratch) if result.name != "note"]
        except (OSError, subprocess.SubprocessError):
            return []  # the step says why
    if any(result.name != "unexpected-weights" for result in results):
        return []
    spare = {name for result in results for name in result.weights}
    used = {_NUMBER.sub("*", name) for name in names if name not in spare}
    patterns = sorted(glob.escape(name) for name in spare if _NUMBER.sub("*", name) not in used)
    return patterns if len(patterns) <= _MOST_NAMES else sorted({_NUMBER.sub("*", name) for name in patterns})
