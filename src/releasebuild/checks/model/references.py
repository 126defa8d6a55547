"""What configs send a loader to: weights, code, components and other models."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Mapping
from typing import Any

from releasebuild.api.wording import listing
from releasebuild.checks.model import rules
from releasebuild.checks.model.adapters import ADAPTER_CONFIG
from releasebuild.checks.model.folder import CONFIG, MAX_CONFIG_SIZE, Folder, as_list, as_table
from releasebuild.checks.model.layouts import layout_of
from releasebuild.conventions.weight_files import ADAPTER, SAFETENSORS, parse_name
from releasebuild.formats.findings import Finding

PIPELINE = "model_index.json"

_RELATIVE_IMPORT = re.compile(rb"^[ \t]*from\s+\.(\w[\w.]*)\s+import", re.MULTILINE)
_FOLLOWED = re.compile(r"base_model_name_or_path|backbone|\w+_tower|(audio|text|vision)_model_id")
"""Keys whose value is loaded as another model. Others, such as `_name_or_path`, only say where a file once was."""
_LOCAL = re.compile(r"[/~]|\.\.?(/|$)|[A-Za-z]:[/\\]|[^:]*\\|[\w.-]+/[\w.-]+/")
"""A repository's id has at most one slash."""

_SETTINGS = {
    "Scheduler": ("scheduler_config.json",),
    "Tokenizer": ("tokenizer_config.json", "tokenizer.json", "vocab.json", "vocab.txt", "spiece.model"),
    "Processor": ("preprocessor_config.json", "processor_config.json"),
    "FeatureExtractor": ("preprocessor_config.json", "processor_config.json"),
}
"""From a word in a component's class to its files, of which it needs one."""
_MODULE_WITH_WEIGHTS = re.compile(r"sentence_transformers\..*\.(Transformer|CLIPModel|Dense|StaticEmbedding)")
_STEMS = {"diffusers": "diffusion_pytorch_model", "transformers": "model"}


def missing_code(folder: Folder) -> Iterator[Finding]:
    pending = [(folder.file(name), module) for name in folder.documents for module in _modules(folder.table(name))]
    seen = set()
    while pending:
        needed_by, module = pending.pop()
        if module in seen:
            continue
        seen.add(module)
        if not (path := _find_module(folder, module)):
            yield rules.MISSING_CODE(f"needs the code in {module}.py, which is not among the inputs", needed_by)
        elif path.endswith(f"{module}.py") and "/" not in module:
            with (file := folder.inputs[path]).open() as code:
                imports = _RELATIVE_IMPORT.findall(code.read(MAX_CONFIG_SIZE))
            pending += ((file.spelled, name.decode().replace(".", "/")) for name in imports)


def _modules(document: Mapping[str, Any]) -> Iterator[str]:
    """The modules that a config names, but for those of another repository."""
    code = document.get("auto_map")
    for value in code.values() if isinstance(code, dict) else [code]:
        for target in value if isinstance(value, list) else [value]:
            if isinstance(target, str) and "--" not in target and "." in target:
                yield target.rpartition(".")[0].replace(".", "/")
    match document.get("_class_name"):
        case [str(module), str()]:
            yield module


def _find_module(folder: Folder, module: str) -> str | None:
    """A model in a subfolder takes its code from the top of the repository."""
    parts = folder.path.split("/")
    for depth in range(len(parts), -1, -1):
        for name in (f"{module}.py", f"{module}/__init__.py"):
            if (path := posixpath.join("/".join(parts[:depth]), name)) in folder.inputs:
                return path
    return None


def missing_components(folder: Folder) -> Iterator[Finding]:
    # Only a model's save_pretrained writes this file.
    if "generation_config.json" in folder.names and CONFIG not in folder.names:
        for weights in folder.models:
            yield rules.MISSING_COMPONENT(f"has no {CONFIG} beside it, which transformers needs", weights.file)
    for name, value in folder.table(PIPELINE).items():
        match value:
            case [str(library), str(kind)] if not name.startswith("_") and kind[:1].isupper():
                # diffusers looks at the top for a component that has no folder.
                held = folder.below(name)
                if lacking := _lacking(library, kind, held or list(folder.names), is_own_folder=bool(held)):
                    message = f"names the component {name}, " + (
                        f"which lacks {lacking}" if held else "which is missing"
                    )
                    yield rules.MISSING_COMPONENT(message, folder.file(PIPELINE))
    for module in map(as_table, as_list(folder.documents.get("modules.json"))):
        # Normalize has no settings, and an empty folder does not survive an upload.
        path, kind = module.get("path"), str(module.get("type"))
        if not isinstance(path, str) or kind.endswith("Normalize"):
            continue
        if not (held := folder.below(path)):
            yield rules.MISSING_COMPONENT(f"names the module {path}, which is missing", folder.file("modules.json"))
        elif _MODULE_WITH_WEIGHTS.fullmatch(kind) and not _has_weights(held):
            message = f"names the module {path or kind.rpartition('.')[2]}, which has no weights"
            yield rules.MISSING_COMPONENT(message, folder.file("modules.json"))


def _has_weights(names: list[str]) -> bool:
    """Its own, or an export for another runtime in a subfolder."""
    return bool(_stems(names)) or any(name.endswith((".onnx", ".xml")) for name in names)


def _lacking(library: str, kind: str, names: list[str], *, is_own_folder: bool) -> str | None:
    for word, files in _SETTINGS.items():
        if re.search(f"{word}(Fast|Pil|sBackend)?$", kind) and not _stems(names):
            return None if set(files).intersection(names) else files[0]
    if not is_own_folder and any(file in names for word in _SETTINGS if word in kind for file in _SETTINGS[word]):
        return None
    stems = _stems(names)
    if None in stems or (is_own_folder and not stems and CONFIG not in names):
        return None  # weights for another runtime, or no model at all
    if not stems or (library in _STEMS and _STEMS[library] not in stems):
        return f"{_STEMS.get(library, 'model')}.{SAFETENSORS}"
    return None if CONFIG in names else CONFIG


def _stems(names: list[str]) -> set[str | None]:
    """Of the safetensors files among these, and None for weights in any other format."""
    parsed = filter(None, map(parse_name, names))
    return {name.title.stem if name.suffix == SAFETENSORS else None for name in parsed if not name.title.folder}


def misplaced_weights(folder: Folder) -> Iterator[Finding]:
    config, stems = folder.table(CONFIG), _stems(list(folder.names))
    if isinstance(named := config.get("transformers_weights"), str):
        if named not in folder.below():
            yield rules.MISSING_COMPONENT(f"names the weights {named}, which are missing", folder.file(CONFIG))
    elif (
        "transformers_version" in config and layout_of(config) and not stems & {None, "model", "consolidated", ADAPTER}
    ):
        below = folder.below()
        strays = [
            name
            for name in below
            if name.endswith(SAFETENSORS) and ("/" not in name or f"{posixpath.dirname(name)}/{CONFIG}" not in below)
        ]
        if strays and PIPELINE not in folder.names:
            message = f"has no model.{SAFETENSORS} beside it, and transformers will not find {listing(strays, 3)}"
            yield rules.MISPLACED_WEIGHTS(message, folder.file(CONFIG), "move or rename the weights")
    elif "_diffusers_version" in config and "model_type" not in config and stems == {"model"}:
        message = f"is for diffusers, which will not find model.{SAFETENSORS}"
        yield rules.MISPLACED_WEIGHTS(message, folder.file(CONFIG), f'set prefix = "{_STEMS["diffusers"]}"')


def local_paths(folder: Folder) -> Iterator[Finding]:
    """The message leaves the path out, as it goes into the lock."""
    for name in (CONFIG, ADAPTER_CONFIG):
        config = folder.table(name)
        for key, value in config.items():
            if _FOLLOWED.fullmatch(key) and isinstance(value, str) and _LOCAL.match(value) and not folder.below(value):
                yield rules.LOCAL_PATH(f"its {key} is a local path, which downloaders do not have", folder.file(name))
