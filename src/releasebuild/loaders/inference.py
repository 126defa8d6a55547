"""The work of `inference-check`: finds the model among the inputs, and has it compared."""

from collections.abc import Iterator
from pathlib import Path

from releasebuild.loaders.protocol import Request, Result, attempt

_CONFIGS = ("config.json", "adapter_config.json")


def examine(release: Path, request: Request) -> Iterator[Result]:
    found = {"inputs": _models(release)}
    if request.reference:
        found["reference"] = _models(Path(request.reference))
    for option, folders in found.items():
        if len(folders) != 1 or (folders[0].parent / "model_index.json").exists():
            hint = "give one folder that transformers loads, or one PEFT adapter"
            yield Result(None, f"{option} must hold one model, not {len(folders)}", hint=hint)
            return
        if (folders[0] / "adapter_config.json").exists() and not request.base_model:
            yield Result(None, f"{option} holds an adapter, which cannot run alone", hint="set base_model")
            return
    if request.reference:
        request = request._replace(reference=str(found["reference"][0]))
    [folder] = found["inputs"]
    for result in attempt(_compare, folder, request, None, "cannot be run and compared"):
        yield result._replace(folder=str(folder.relative_to(release)))


def _models(top: Path) -> list[Path]:
    """The outermost folders that have a config."""
    folders = {path.parent for name in _CONFIGS for path in top.rglob(name)}
    return sorted(folder for folder in folders if folders.isdisjoint(folder.parents))


def _compare(folder: Path, request: Request) -> Iterator[Result]:
    import torch

    from releasebuild.loaders.comparing import compare

    with torch.no_grad():
        yield from compare(folder, request)
