"""The `load-check` step: the release's real loader is the judge."""

import fnmatch
import json
import os
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import releasebuild as rb

LOADERS = Path(__file__).with_name("loaders.py")
NAMES = ["load-error", "mismatched-weights", "missing-vocabulary", "missing-weights", "unexpected-weights"]
_SHOWN = 10


class LoadCheck(rb.Step):
    """Fail unless transformers, diffusers, PEFT or datasets loads the inputs, with every weight in its place."""

    name = "load-check"
    options: Mapping[str, Any] = {
        "properties": {
            "base_model": {
                "type": "string",
                "minLength": 1,
                "x-paths": "start",
                "description": "The folder of the model or pipeline onto which an adapter is loaded.",
            },
            "trust_remote_code": {
                "type": "boolean",
                "default": False,
                "description": "Run the model's own code, as a downloader would have to.",
            },
            "streaming": {
                "type": "boolean",
                "default": False,
                "description": "Stream a dataset. Otherwise it needs room for a copy in the temporary folder.",
            },
            "python": {
                "type": "string",
                "minLength": 1,
                "x-paths": "start",
                "description": "The interpreter that has the libraries. By default, the one that runs the build.",
            },
            "allow_weights": {
                "type": "array",
                "items": {"type": "string", "format": "pattern"},
                "default": [],
                "description": "Patterns of weights that may be missing or unexpected.",
            },
            "ignore": {
                "type": "array",
                "items": {"type": "string", "enum": NAMES},
                "default": [],
                "description": "Names of findings to accept.",
            },
        }
    }

    def configure(self, setup: rb.Setup) -> None:
        if "base_model" in setup.options:
            setup.track(setup.options["base_model"])

    def run(self, ctx: rb.Context) -> None:
        top = os.path.commonpath([os.path.dirname(file.location) for file in ctx.inputs])
        spelled = os.path.dirname(ctx.inputs[0].spelled)
        spelled = os.path.join(spelled, os.path.relpath(top, os.path.dirname(ctx.inputs[0].location)))
        with tempfile.TemporaryDirectory(prefix="load-check-") as scratch:
            release = Path(scratch, "release")
            _link(ctx.inputs, top, release)
            for result in _load(ctx, release):
                _report(ctx, result, os.path.normpath(os.path.join(spelled, result["folder"])))


def _link(inputs: Sequence[rb.InputFile], top: str, release: Path) -> None:
    """The loader must see the inputs alone: a file that only lies beside them would not be released."""
    for location in {file.location for file in inputs}:
        link = release / os.path.relpath(location, top)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(location)


def _load(ctx: rb.Context, release: Path) -> list[dict[str, Any]]:
    request = {key: ctx.options[key] for key in ("trust_remote_code", "streaming")}
    if "base_model" in ctx.options:
        if not (base := ctx.root / ctx.options["base_model"]).is_dir():
            raise rb.StepError("base_model is not a folder", hint="download the base model, and give its folder")
        request["base_model"] = str(base)
    results, python = release.with_name("results.json"), ctx.options.get("python", sys.executable)
    env = {
        "HF_HUB_OFFLINE": "1",
        "HF_DATASETS_OFFLINE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        # What an earlier load left in the user's caches could stand in for a file that is missing now.
        "HF_MODULES_CACHE": str(release.with_name("modules")),
        "HF_DATASETS_CACHE": str(release.with_name("datasets")),
    }
    with rb.blame(python, OSError):
        ended = ctx.execute([python, str(LOADERS), str(release), json.dumps(request), str(results)], env)
    if ended.returncode or not results.exists():
        raise rb.StepError(f"the loader ended early, with code {ended.returncode}\n{ended.stdout}".rstrip())
    return list(json.loads(results.read_bytes()))


def _report(ctx: rb.Context, result: Mapping[str, Any], folder: str) -> None:
    name, message, weights = result["name"], result["message"], result["weights"]
    if name == "note":
        ctx.info(f"{folder}: {message}")
        return
    if name in ("missing-weights", "unexpected-weights"):
        allowed = ctx.options["allow_weights"]
        weights = [weight for weight in weights if not any(fnmatch.fnmatchcase(weight, each) for each in allowed)]
    if name in ctx.options["ignore"] or (result["weights"] and not weights):
        return
    if weights:
        more = f" and {len(weights) - _SHOWN:,} more" if len(weights) > _SHOWN else ""
        message += f": {', '.join(weights[:_SHOWN])}{more}"
    ctx.check(False, f"{message} [{name}]" if name else message, file=folder, hint=result["hint"])


@rb.hookimpl
def releasebuild_steps() -> list[type[rb.Step]]:
    return [LoadCheck]
