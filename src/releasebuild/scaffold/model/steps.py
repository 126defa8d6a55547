"""The spec for a model: its weights, a card, the gates, and checksums."""

import posixpath
from collections.abc import Sequence

from releasebuild.api.wording import listing
from releasebuild.checkpoints.config import read_config
from releasebuild.conventions.model_files import ADAPTER_CONFIG, CONFIG
from releasebuild.conventions.weight_files import MANIFEST_STEM, parse_name
from releasebuild.scaffold import loaders, sections
from releasebuild.scaffold.draft import Draft, Value, entry
from releasebuild.scaffold.model import gates, inputs, options, tensors
from releasebuild.scaffold.model.base import find_base, offer_merge
from releasebuild.scaffold.model.candidates import STEPS, Candidate, compare_with_trainer, lightning_best_first
from releasebuild.scaffold.model.card import ModelCard
from releasebuild.scaffold.model.companions import COMPANIONS, find_companions, find_documents
from releasebuild.scaffold.model.tensors import OpenCheckpoint
from releasebuild.scaffold.tree import FileTree, common_folder, folders_up_from, is_within


def add_model(
    draft: Draft, top: FileTree, in_scope: Sequence[Candidate], everywhere: Sequence[Candidate], dtype: str | None
) -> None:
    model = tensors.choose(lightning_best_first(draft, in_scope))
    modules = tensors.other_modules(model, in_scope)
    apart = [module.candidate for module in modules]
    candidates = [candidate for candidate in everywhere if candidate not in apart]
    chosen, dist = model.candidate, top.free_path("dist")
    output = f"{dist}/model"
    top.require_readable(lambda path: COMPANIONS.matches(path) and _is_near(path, chosen))
    _explain_choice(draft, top, chosen, candidates)
    if apart:
        draft.warn(f"taken for modules of the same model, with a step each: {listing(each.path for each in apart)}")

    companions = find_companions(draft, top, chosen, candidates, model.stem)
    card = ModelCard(draft, top, companions, output)
    neighbours = inputs.find_neighbours(top, chosen, candidates, is_cast=bool(dtype))
    if chosen.folder is None:
        entries, files = inputs.add_lone_inputs(draft, top, chosen, companions)
    else:
        elsewhere = [dist, *card.paths, *(path for each in apart for path in each.paths)]
        entries, files = inputs.add_folder_inputs(draft, top, chosen, neighbours, companions, elsewhere)
    config, adapter = read_config(files.get(CONFIG)), read_config(files.get(ADAPTER_CONFIG))

    comment = "The weights as safetensors shards, with the files that go with them."
    draft.table("steps.weights", comment, uses=STEPS[chosen.format], inputs=entries)
    alike = [tensors.read(part) for part in neighbours.parts if part.format is chosen.format]
    options.add_selection(draft, model)
    options.add_plain_names(draft, [model, *alike], config)
    options.add_dtype(draft, model, config, dtype)
    options.add_prefix(draft, model, config, has_parts=bool(alike), has_modules=bool(modules))
    draft.set(max_shard_size="5GB", card=False, output=output)
    others = [*modules, *(tensors.read(part) for part in neighbours.parts if part.format is not chosen.format)]
    steps = ["@weights", *(_add_part(draft, top, n, part, output, dtype) for n, part in enumerate(others, 2))]
    unreleased = [each for each in candidates if each != chosen and each not in neighbours.parts]
    base = find_base(draft, top, unreleased, config, adapter)
    card.add_step(files, steps, base.hub_id)

    # The gates take the folder, and not the steps, since a stray file there would be uploaded too.
    gate: dict[str, Value] = {"inputs": [output], "exclude": [card.name], **base.option}
    gates.add_model_check(draft, gate)
    held = () if chosen.folder is None else model.checkpoint.weights
    gate |= loaders.python_option(gates.add_load_check(draft, files, held, gate))
    card.add_audit(files)
    # transformers cannot load what a lone checkpoint or a model's ranks hold.
    reference = None if chosen.folder is None else entry(chosen.folder) or "@model"
    if adapter:
        offer_merge(draft, base, dist)
        merged = {**gate, "inputs": ["@merged"], "base_model": "@base", **base.option}
        gates.offer_inference_check(draft, reference or "@weights", merged)
    elif "model_type" in config:
        gates.offer_inference_check(draft, reference, gate)
    sections.add_ending(draft, [output], output)


def _is_near(path: str, chosen: Candidate) -> bool:
    is_inside = chosen.folder is not None and is_within(path, chosen.folder)
    return is_inside or posixpath.dirname(path) in folders_up_from(chosen.home)


def _explain_choice(draft: Draft, top: FileTree, chosen: Candidate, candidates: Sequence[Candidate]) -> None:
    parts = inputs.find_neighbours(top, chosen, candidates, is_cast=False).parts
    others = list(dict.fromkeys(each.path for each in candidates if each.path != chosen.path and each not in parts))
    if others:
        taken = chosen.source.name if chosen.path == "." else chosen.path
        draft.warn(f"the checkpoint to release is taken to be {taken}, and not {listing(others)}. {sections.PICK}")
    compare_with_trainer(draft, top, chosen, candidates)


def _add_part(draft: Draft, top: FileTree, number: int, model: OpenCheckpoint, output: str, dtype: str | None) -> str:
    """A step for a module in its own file, or a component in another format. Returns the entry for what it writes."""
    part, name = model.candidate, f"weights-{number}"
    inputs.add_checkpoint(draft, f"model-{number}", top, part)
    draft.table(f"steps.{name}", "Another part of the model.", uses=STEPS[part.format], inputs=[f"@model-{number}"])
    options.add_selection(draft, model)
    options.add_plain_names(draft, [model], {})
    if part.folder is None:
        stem = part.source.naming.stem
        draft.set(prefix=stem, manifest=f"{MANIFEST_STEM}.{stem}.json")
    below = posixpath.relpath(part.source.naming.folder or ".", part.home or ".")
    draft.set(**({"dtype": dtype} if dtype else {}), card=False, output=posixpath.normpath(f"{output}/{below}"))
    return f"@{name}"


def find_exported(top: FileTree, scope: str) -> list[str]:
    """One part of a split GGUF file stands for all its parts."""
    found = {
        path: name for path in top.files if path.lower().endswith((".gguf", ".onnx")) and (name := parse_name(path))
    }
    wanted = {name for path, name in found.items() if is_within(path, scope)}
    return [path for path, name in found.items() if name in wanted]


def add_exported(
    draft: Draft, top: FileTree, paths: Sequence[str], checkpoints: Sequence[Candidate], data: Sequence[str]
) -> None:
    """GGUF and ONNX files are released unchanged."""
    home, dist = common_folder(paths), top.free_path("dist")
    # optimum and transformers.js keep the graphs in `onnx/`, below the config and the tokenizer.
    above = top.having([CONFIG], posixpath.dirname(home))
    if posixpath.basename(home) == "onnx" and above and "model_type" in read_config(above[0]):
        home = posixpath.dirname(home)
    folder, output = top.enter(home), f"{dist}/model"
    companions = {posixpath.basename(file.name): file for file in find_documents(top, home)}
    card = ModelCard(draft, top, companions, output)

    rivals = {*find_exported(top, ""), *data, *(path for each in checkpoints for path in each.paths)}.difference(paths)
    left_out = [name for name, file in folder.files.items() if file.spelled in rivals or name in inputs.OUTDATED]
    elsewhere = [path.removeprefix(f"{home}/") for path in (dist, *card.paths) if is_within(path, home)]
    kept = sections.add_files(draft, "model", folder, [*left_out, *sections.forbidden(folder)], elsewhere)
    inputs.warn_of_unusual(draft, [name for name in kept.files if ".onnx" not in name.lower()])
    entries, files = inputs.with_companions(draft, kept, companions)

    draft.table("steps.weights", "The files, unchanged.", uses="copy", inputs=entries, output=output)
    card.add_step(files, ["@weights"])
    if any(path.lower().endswith(".gguf") for path in paths):
        gates.add_model_check(draft, {"inputs": [output], "exclude": [card.name]})
    card.add_audit(files)
    sections.add_ending(draft, [output], output)
