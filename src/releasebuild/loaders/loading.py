"""The work of `load-check`: each folder goes to the loader that its files ask for."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from releasebuild.loaders.models import check_adapter, check_companions, check_model, read_json, variants
from releasebuild.loaders.pipelines import check_pipeline, check_pipeline_adapter
from releasebuild.loaders.protocol import Check, Request, Result, attempt, describe

_EXPORTS = (".gguf", ".onnx")
"""Models for other runtimes."""
_ONLY_DATA = (".parquet", ".arrow", ".tar")


def examine(release: Path, request: Request) -> Iterator[Result]:
    """Load each model, pipeline and adapter below a folder, or else the folder as a dataset."""
    loaders = list(_find(release))
    suffixes = {path.suffix.lower() for path in release.rglob("*")}
    is_data = suffixes.isdisjoint(_EXPORTS) or suffixes.intersection(_ONLY_DATA) or _describes_data(release)
    if is_data and ".safetensors" not in suffixes and all(load is _export for _, load in loaders):
        loaders = [(release, _dataset)]
    if all(load is _unknown for _, load in loaders):
        yield Result(None, "has no config.json, model_index.json or adapter_config.json, so nothing could be loaded")
        return
    for folder, load in loaders:
        for result in attempt(load, folder, request, "load-error", "does not load"):
            message = result.message.replace(f"{folder}/", "").replace(str(folder), "the folder")
            yield result._replace(message=message, folder=str(folder.relative_to(release)))


def _describes_data(folder: Path) -> bool:
    card = folder / "README.md"
    return card.exists() and bool(re.search(rb"^(configs|dataset_info):", card.read_bytes(), re.MULTILINE))


def _find(folder: Path, *, in_model: bool = False) -> Iterator[tuple[Path, Check]]:
    if (folder / "model_index.json").exists():
        yield folder, check_pipeline
        return
    config, has_weights = read_json(folder / "config.json"), bool(variants(folder))
    is_known = not config.keys().isdisjoint(("model_type", "auto_map", "_class_name"))
    found: list[Check] = []
    if (folder / "adapter_config.json").exists():
        found.append(check_adapter)
    if (folder / "pytorch_lora_weights.safetensors").exists():
        found.append(check_pipeline_adapter)
    has_safetensors = any(folder.glob("*.safetensors"))
    if in_model or found:
        # Below a model lie its exports to other runtimes, and modules of sentence-transformers, each with a config.
        found += [check_model] if is_known and has_weights else []
    elif not (has_weights or has_safetensors) and _exports(folder.rglob("*") if is_known else folder.iterdir()):
        found.append(_export)
    elif is_known or (has_weights and (folder / "config.json").exists()):
        found.append(check_model)
    if not found and has_safetensors:
        found.append(_unknown)
    yield from ((folder, load) for load in found)
    is_model = check_model in found or (is_known and _export in found) or (folder / "modules.json").exists()
    for below in sorted(filter(Path.is_dir, folder.iterdir())):
        yield from _find(below, in_model=in_model or is_model)


def _exports(paths: Iterable[Path]) -> list[str]:
    return sorted({path.suffix[1:].upper() for path in paths if path.suffix.lower() in _EXPORTS})


def _export(folder: Path, request: Request) -> Iterator[Result]:
    formats = " and ".join(_exports(folder.rglob("*")))
    yield Result("note", f"not loaded: its {formats} files, which need other runtimes")
    if (folder / "config.json").exists() and (folder / "tokenizer_config.json").exists():
        import transformers

        # The tokenizer of any other architecture may be for transformers.js alone.
        if str(read_json(folder / "config.json").get("model_type")) in transformers.CONFIG_MAPPING:
            yield from check_companions(folder, request)


def _unknown(folder: Path, request: Request) -> Iterator[Result]:
    yield Result("note", "not checked: its weights, as no config says what loads them")


def _dataset(folder: Path, request: Request) -> Iterator[Result]:
    import datasets

    for config in datasets.get_dataset_config_names(str(folder)):
        counts = []
        for name, split in datasets.load_dataset(str(folder), config, streaming=request.streaming).items():
            count = sum(1 for _ in split.decode(False)) if request.streaming else len(split)
            counts.append(f"{name} {count:,}")
            try:
                if next(iter(split), None) is None:
                    raise ValueError(f"the split {name} has no rows")
            except ImportError as error:
                yield Result("note", f"not checked: whether {name} decodes: {describe(error):.200}")
        yield Result("note", f"loaded the rows of {config}: {', '.join(counts)}")
