"""Groups files into folders, and reads the configs, chat templates and tokenizer of each."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import releasebuild.api as rb
from releasebuild.checkpoints.discovery import Source, find_safetensors
from releasebuild.checks.model.release import ModelFolder, Vocabulary
from releasebuild.conventions.chat_templates import DEFAULT, find_chat_templates, try_template
from releasebuild.conventions.model_config import parse_config
from releasebuild.conventions.model_files import CONFIG, TOKENIZER_CONFIG
from releasebuild.conventions.tokenizers import added_token_ids, listed_special_tokens, special_tokens, token_ids
from releasebuild.formats.errors import FormatError

MAX_CONFIG_SIZE = 100_000_000

_CONFIGS = {
    *(CONFIG, "generation_config.json", "adapter_config.json", "model_index.json", "scheduler_config.json"),
    *(TOKENIZER_CONFIG, "special_tokens_map.json", "added_tokens.json", "chat_template.json", "modules.json"),
    *("preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json"),
}
"""The JSON files that loaders open, except vocabularies."""
_MARKER = re.compile(r"<.+>|\[.+\]")


def discover(files: Iterable[rb.InputFile]) -> tuple[dict[str, ModelFolder], list[Source]]:
    """The folders by path, and the checkpoints. Names do not count: what matters is which files are side by side."""
    inputs = {posixpath.normpath(file.spelled): file for file in files}
    folders: dict[str, ModelFolder] = {}
    for path, file in sorted(inputs.items()):
        parent, name = posixpath.split(path)
        folders.setdefault(parent, ModelFolder(parent, {}, inputs)).files[name] = file
    return folders, find_safetensors(inputs)


def is_model_folder(folder: ModelFolder) -> bool:
    return bool(folder.checkpoints or folder.files.keys() & {*_CONFIGS, "tokenizer.json", "chat_template.jinja"})


def read_configs(folder: ModelFolder) -> Iterator[rb.Finding]:
    """Fill in its configs and templates, and yield what cannot be read."""
    for name in sorted(_CONFIGS.intersection(folder.files)):
        if (file := folder.files[name]).size > MAX_CONFIG_SIZE:
            yield _too_large(file)
            continue
        try:
            folder.configs[name] = parse_config(file.path.read_bytes(), is_object=name != "modules.json")
        except FormatError as error:
            yield rb.Finding(str(error), file, hint=error.hint)
    names = {name for name in folder.below() if folder.file(name).size <= MAX_CONFIG_SIZE}
    folder.templates = find_chat_templates(names, lambda name: folder.file(name).path.read_bytes())


def _too_large(file: rb.InputFile) -> rb.Finding:
    return rb.Finding(f"not checked: it is larger than {rb.format_size(MAX_CONFIG_SIZE)}", file, severity="note")


def read_tokenizer(ctx: rb.Context, folder: ModelFolder) -> Iterator[rb.Finding]:
    """Try its templates, fill in its vocabulary, and yield what cannot be read."""
    settings = folder.table(TOKENIZER_CONFIG), folder.table("special_tokens_map.json")
    named = special_tokens(*settings)
    # A reranker's template, or one for tools, needs more than a plain chat. Such a template is only parsed.
    is_for_chat = folder.generates_text or CONFIG not in folder.files
    folder.trials = [
        (folder.file(each.file), try_template(each.text, named, render=is_for_chat and each.name == DEFAULT))
        for each in folder.templates
    ]
    if "tokenizer.json" in folder.files:
        names = ["tokenizer.json", TOKENIZER_CONFIG]
    elif TOKENIZER_CONFIG in folder.configs:
        names = [TOKENIZER_CONFIG, "vocab.json", "vocab.txt", "added_tokens.json"]
    else:
        return
    files = {name: folder.files[name] for name in names if name in folder.files}
    if large := [file for file in files.values() if file.size > MAX_CONFIG_SIZE]:
        yield from map(_too_large, large)
        return
    item = {
        "files": files,
        "named": named,
        "listed": listed_special_tokens(*settings),
        "ending": folder.trials[0][1].turn_ending if folder.trials else "",
    }
    # A vocabulary can be tens of megabytes, so the lock keeps the few answers that rules need.
    [facts] = ctx.learn("vocabulary", [item], partial(map, _read_vocabulary))
    if "error" in facts:
        yield rb.Finding(facts["error"], files[facts["file"]], hint=facts["hint"])
    else:
        is_whole = not folder.files.keys().isdisjoint(("tokenizer.json", "vocab.txt", "merges.txt"))
        folder.vocabulary = Vocabulary(files[names[0]], is_whole and facts["size"] > 0, **facts)


def _read_vocabulary(item: dict[str, Any]) -> dict[str, Any]:
    documents, lines = {}, []
    for name, file in item["files"].items():
        try:
            if name == "vocab.txt":
                lines = file.path.read_text("utf-8", "replace").split("\n")
            else:
                documents[name] = parse_config(file.path.read_bytes(), is_object=name != "vocab.json")
        except FormatError as error:
            return {"file": name, "error": str(error), "hint": error.hint}
    own = token_ids(documents, lines)
    ids, special = added_token_ids(documents.get(TOKENIZER_CONFIG, {})) | own, list(item["named"].values())
    # Generation must stop before the line ends. Some templates write the end of the whole text on a line after it.
    line = item["ending"].lstrip().partition("\n")[0]
    ending = [token for token in ids if token in line and (token in special or _MARKER.fullmatch(token))]
    return {
        "size": max(own.values(), default=-1) + 1,
        "ids": [(token, ids[token]) for token in sorted({*special, "<mask>"}) if token in ids],
        "unknown": sorted({*special, *item["listed"]} - ids.keys())[:20],
        "turn_ending": [(token, ids[token]) for token in sorted(ending, key=line.index)],
    }
