"""What rules need to know of the base model. It is learnt in one piece, so a later run needs none of its files."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import releasebuild.api as rb
from releasebuild.checkpoints.discovery import find_safetensors
from releasebuild.checks.model.reading.checkpoints import files_of, read_headers, tensor_types
from releasebuild.checks.model.reading.folders import by_path, find_folders, read_configs
from releasebuild.checks.model.release import BasePart, Weights
from releasebuild.conventions.model_config import is_quantised, positional_settings
from releasebuild.conventions.model_files import CONFIG, PIPELINE_INDEX


def read_base(ctx: rb.Context, files: Sequence[rb.InputFile]) -> dict[str, BasePart]:
    """Its parts by subfolder, as a pipeline has them. The model itself is `""`."""
    [parts] = ctx.learn("base model", [files], partial(map, lambda files: dict(_describe(files))))
    if "" not in parts:
        hint = f"give the base model's folder, with its {CONFIG} and its safetensors files"
        raise rb.StepError("base_model has neither a config nor a safetensors checkpoint", hint=hint)
    if not any(part["shards"] for part in parts.values()):
        ctx.info("not checked: the tensors against the base model's, as it has no safetensors checkpoint")
    return {
        name: BasePart(
            **part | {"shards": [files[at] for at in part["shards"]], "tensors": tensor_types(part["tensors"])}
        )
        for name, part in parts.items()
    }


def _describe(files: Sequence[rb.InputFile]) -> Iterator[tuple[str, dict[str, Any]]]:
    inputs = by_path(files)
    folders, sources = find_folders(inputs), find_safetensors(inputs)
    paths = {source.naming.folder for source in sources}
    paths |= {path for path, folder in folders.items() if folder.files.keys() & {CONFIG, PIPELINE_INDEX}}
    top = min(sorted(paths), key=len, default=None)
    for path in sorted(paths):
        if path != top and not (posixpath.dirname(path) == top and folders[path].part_name):
            continue
        folder, shards, rows = folders[path], [], []
        for finding in read_configs(folder):
            if not finding.severity:
                raise rb.StepError(finding.message, file=finding.file, hint=finding.hint)
        here = [source for source in sources if source.naming.folder == path]
        # The one that transformers loads comes before a variant, and before Mistral's `consolidated`.
        if source := min(here, key=lambda each: (each.naming.stem != "model", bool(each.naming.variant)), default=None):
            source.require_whole()
            headers = read_headers(files_of(source))
            for shard, message, hint in headers["damage"]:
                raise rb.StepError(message, file=source.shards.get(shard, source.file), hint=hint)
            shards, rows = [files.index(file) for file in source.shards.values()], headers["tensors"]
            folder.checkpoints.append(Weights(source, folder, tensor_types(rows), ()))
        facts = {
            "shards": shards,
            "tensors": rows,
            "class_name": folder.class_name,
            "is_quantised": is_quantised(folder.table(CONFIG)),
            "positions": positional_settings(folder.table(CONFIG)),
            "template": folder.template_digest,
            "stop_ids": folder.stop_ids,
            "embedding_rows": folder.embedding_rows,
        }
        yield "" if path == top else folder.part_name, facts
