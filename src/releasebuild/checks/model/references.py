"""What configs send a loader to: weights, code, components and other models."""

import posixpath
import re
from collections.abc import Iterable, Iterator

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.checks.model.release import Findings, ModelFolder, ModelRule
from releasebuild.conventions.architectures.layouts import layout_of
from releasebuild.conventions.model_config import Config, as_list, as_table
from releasebuild.conventions.model_files import ADAPTER_CONFIG, CONFIG, GENERATION_CONFIG, PIPELINE_INDEX
from releasebuild.conventions.weight_files import ADAPTER, SAFETENSORS, parse_name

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


class MissingCode(ModelRule):
    """A Python module is missing that `auto_map` names, or that such a module imports."""

    name = "missing-code"

    def check_folder(self, folder: ModelFolder) -> Findings:
        pending = [(folder.files[name], module) for name in folder.configs for module in _modules(folder.table(name))]
        seen = set()
        while pending:
            needed_by, module = pending.pop()
            if module in seen:
                continue
            seen.add(module)
            if not (file := _find_module(folder, module)):
                yield rb.Finding(f"needs the code in {module}.py, which is not among the inputs", needed_by)
            elif file.name.endswith(f"{module}.py") and "/" not in module:
                imports = _RELATIVE_IMPORT.findall(file.path.read_bytes())
                pending += ((file, name.decode().replace(".", "/")) for name in imports)


def _modules(document: Config) -> Iterator[str]:
    """The modules that a config names, except those of another repository."""
    code = document.get("auto_map")
    for value in code.values() if isinstance(code, dict) else [code]:
        for target in value if isinstance(value, list) else [value]:
            if isinstance(target, str) and "--" not in target and "." in target:
                yield target.rpartition(".")[0].replace(".", "/")
    match document.get("_class_name"):
        case [str(module), str()]:
            yield module


def _find_module(folder: ModelFolder, module: str) -> rb.InputFile | None:
    """A model in a subfolder takes its code from the top of the repository."""
    parts = folder.path.split("/")
    parents = ("/".join(parts[:depth]) for depth in range(len(parts), -1, -1))
    paths = (posixpath.join(parent, module + ending) for parent in parents for ending in (".py", "/__init__.py"))
    return next(filter(None, map(folder.inputs.get, paths)), None)


class MissingComponent(ModelRule):
    """A model or adapter lacks its config or its weights, or a part that `model_index.json` or `modules.json` names."""

    name = "missing-component"

    def check_folder(self, folder: ModelFolder) -> Findings:
        files, adapter = folder.files, f"{ADAPTER}.{SAFETENSORS}"
        # Only a model's save_pretrained writes this file.
        if GENERATION_CONFIG in files and CONFIG not in files and folder.models:
            yield rb.Finding(f"has no {CONFIG} beside it, which transformers needs", folder.models[0].file)
        if isinstance(named := folder.config.get("transformers_weights"), str) and named not in folder.below():
            yield rb.Finding(f"names the weights {named}, which are missing")
        if "peft_type" in folder.table(ADAPTER_CONFIG) and files.keys().isdisjoint((adapter, f"{ADAPTER}.bin")):
            message = f"has no {adapter} beside it, and PEFT reads no other name, shard or variant"
            yield rb.Finding(message, files[ADAPTER_CONFIG])
        # If it is the only input of its folder, the step was not asked about the rest.
        if adapter in files and ADAPTER_CONFIG not in files and len(files) > 1:
            yield rb.Finding(f"has no {ADAPTER_CONFIG} beside it, which PEFT needs", files[adapter])
        yield from (rb.Finding(message, files[PIPELINE_INDEX]) for message in _pipeline_faults(folder))
        yield from (rb.Finding(message, files["modules.json"]) for message in _module_faults(folder))


def _pipeline_faults(folder: ModelFolder) -> Iterator[str]:
    for name, value in folder.table(PIPELINE_INDEX).items():
        match value:
            case [str(library), str(kind)] if not name.startswith("_") and kind[:1].isupper():
                # diffusers looks at the top for a component that has no folder.
                held = folder.below(name)
                if lacking := _lacking(library, kind, held or list(folder.files), is_own_folder=bool(held)):
                    yield f"names the component {name}, which " + (f"lacks {lacking}" if held else "is missing")


def _module_faults(folder: ModelFolder) -> Iterator[str]:
    for module in map(as_table, as_list(folder.configs.get("modules.json"))):
        # Normalize has no settings, and an empty folder does not survive an upload.
        path, kind = module.get("path"), str(module.get("type"))
        if not isinstance(path, str) or kind.endswith("Normalize"):
            continue
        held = folder.below(path)
        has_weights = _stems(held) or any(name.endswith((".onnx", ".xml")) for name in held)
        if not held:
            yield f"names the module {path}, which is missing"
        elif _MODULE_WITH_WEIGHTS.fullmatch(kind) and not has_weights:
            yield f"names the module {path or kind.rpartition('.')[2]}, which has no weights"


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


def _stems(names: Iterable[str]) -> set[str | None]:
    """Of the safetensors files among these, and None for weights in any other format."""
    parsed = filter(None, map(parse_name, names))
    return {name.naming.stem if name.suffix == SAFETENSORS else None for name in parsed if not name.naming.folder}


class MisplacedWeights(ModelRule):
    """The weights have a name or a folder where transformers or diffusers will not look."""

    name = "misplaced-weights"
    severity = "warning"
    hint = "move or rename the weights"

    def check_folder(self, folder: ModelFolder) -> Findings:
        config, stems = folder.config, _stems(folder.files)
        if isinstance(config.get("transformers_weights"), str):
            return
        is_found = stems & {None, "model", "consolidated", ADAPTER}
        if "transformers_version" in config and layout_of(config) and not is_found:
            below = folder.below()
            found = [name for name in below if name.endswith(SAFETENSORS)]
            strays = [name for name in found if f"{posixpath.dirname(name)}/{CONFIG}" not in below]
            if strays and PIPELINE_INDEX not in folder.files:
                message = f"has no model.{SAFETENSORS} beside it, and transformers will not find {listing(strays, 3)}"
                yield rb.Finding(message)
        elif "_diffusers_version" in config and "model_type" not in config and stems == {"model"}:
            message = f"is for diffusers, which will not find model.{SAFETENSORS}"
            yield rb.Finding(message, hint=f'set prefix = "{_STEMS["diffusers"]}"')


class LocalPath(ModelRule):
    """An adapter's base model, a vision tower or a backbone is a local path, which downloaders do not have."""

    name = "local-path"
    severity = "warning"
    hint = "give the id of a repository on the Hub"

    def check_folder(self, folder: ModelFolder) -> Findings:
        for name in (CONFIG, ADAPTER_CONFIG):
            for key, path in folder.table(name).items():
                if _FOLLOWED.fullmatch(key) and isinstance(path, str) and _LOCAL.match(path) and not folder.below(path):
                    # The message goes into the lock, so it leaves the path out.
                    yield rb.Finding(f"its {key} is a local path, which downloaders do not have", folder.files[name])
