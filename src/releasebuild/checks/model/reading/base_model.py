"""What rules need to know of the base model. It is learnt in one piece, so a later run needs none of its files."""

import posixpath
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import releasebuild.api as rb
from releasebuild.checks.model.reading.checkpoints import files_of, read_headers, tensor_types, weights_of
from releasebuild.checks.model.reading.folders import discover, read_configs
from releasebuild.checks.model.release import BasePart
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
    for part in parts.values():
        part |= {"shards": [files[at] for at in part["shards"]], "tensors": tensor_types(part["tensors"])}
    return {name: BasePart(**part) for name, part in parts.items()}


def _describe(files: Sequence[rb.InputFile]) -> Iterator[tuple[str, dict[str, Any]]]:
    folders, sources = discover(files)
    paths = {source.naming.folder for source in sources}
    paths |= {path for path, folder in folders.items() if folder.files.keys() & {CONFIG, PIPELINE_INDEX}}
    top = min(sorted(paths), key=len, default=None)
    for path in sorted(paths):
        if path != top and not (posixpath.dirname(path) == top and folders[path].part_name):
            continue
        folder, shards, rows = folders[path], [], []
        faults = [finding for finding in read_configs(folder) if not finding.severity]
        here = [source for source in sources if source.naming.folder == path]
        # The one that transformers loads comes before a variant, and before Mistral's `consolidated`.
        if source := min(here, key=lambda each: (each.naming.stem != "model", bool(each.naming.variant)), default=None):
            headers = read_headers(files_of(source))
            faults += weights_of(source, folder, headers).damage
            shards, rows = [files.index(file) for file in source.shards.values()], headers["tensors"]
        if faults:
            raise rb.StepError(faults[0].message, file=faults[0].file, hint=faults[0].hint)
        facts = {
            "shards": shards,
            "tensors": rows,
            "class_name": folder.class_name,
            "is_quantised": is_quantised(folder.config),
            "positions": positional_settings(folder.config),
            "template": folder.template_digest,
            "stop_ids": folder.stop_ids,
            "embedding_rows": folder.embedding_rows,
        }
        yield "" if path == top else folder.part_name, facts
