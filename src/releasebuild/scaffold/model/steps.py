"""The spec for a model: weights as safetensors shards, a card, the gates, and checksums."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence

from releasebuild.api.wording import listing
from releasebuild.checkpoints.config import read_config
from releasebuild.conventions.model_config import Config
from releasebuild.conventions.model_files import ADAPTER_CONFIG, CONFIG
from releasebuild.conventions.weight_files import MANIFEST_STEM
from releasebuild.scaffold import loaders, sections
from releasebuild.scaffold.draft import Draft, entry
from releasebuild.scaffold.model import gates, inputs, names, tensors, trainers
from releasebuild.scaffold.model.base import find_base, offer_merge
from releasebuild.scaffold.model.candidates import STEPS, Candidate
from releasebuild.scaffold.model.card import add_model_card
from releasebuild.scaffold.model.companions import COMPANIONS, find_companions, pop_card
from releasebuild.scaffold.model.modules import other_modules
from releasebuild.scaffold.model.tensors import OpenCheckpoint
from releasebuild.scaffold.tree import FileTree, folders_up_from, is_within


def add_model(
    draft: Draft, top: FileTree, in_scope: Sequence[Candidate], everywhere: Sequence[Candidate], dtype: str | None
) -> None:
    model = tensors.choose(trainers.lightning_best_first(draft, in_scope))
    modules = other_modules(model, in_scope)
    apart = [module.candidate for module in modules]
    candidates = [candidate for candidate in everywhere if candidate not in apart]
    chosen, dist = model.candidate, top.free_path("dist")
    output = f"{dist}/model"
    top.require_readable(lambda path: COMPANIONS.matches(path) and _is_near(path, chosen))
    _explain_choice(draft, top, chosen, candidates)
    if apart:
        draft.warn(f"taken for modules of the same model, with a step each: {listing(each.path for each in apart)}")
    companions = find_companions(draft, top, chosen, candidates, model.stem)
    card = pop_card(companions)
    template = None if card else sections.card_template(draft, top, "model")
    if chosen.folder is None:
        contents = inputs.add_lone_inputs(draft, top, chosen, companions)
    else:
        elsewhere = [path for each in apart for path in each.paths] + [dist, *([card.spelled] if card else ())]
        contents = inputs.add_folder_inputs(draft, top, chosen, candidates, companions, elsewhere, is_cast=bool(dtype))
    files = contents.files
    config, adapter = (read_config(files[name]) if name in files else {} for name in (CONFIG, ADAPTER_CONFIG))
    steps = _add_weights(draft, top, [model, *modules], contents, config, output, dtype)
    base = find_base(
        draft, top, [each for each in candidates if each not in (chosen, *contents.parts)], config, adapter
    )
    if card:
        sections.copy_card(draft, card, output)
    elif template:
        add_model_card(draft, template, files, steps, output, base.hub_id)

    options = {**gates.without_card(output, card), **base.option}
    gates.add_model_check(draft, options)
    held = () if chosen.folder is None else model.checkpoint.weights
    options |= loaders.python_option(gates.add_load_check(draft, files, held, options))
    gates.add_audit(draft, output, files, card)
    # transformers cannot load what a lone checkpoint or a model's ranks hold.
    reference = None if chosen.folder is None else entry(chosen.folder) or "@model"
    if adapter:
        offer_merge(draft, base, f"{dist}/merged")
        merged = {**options, "inputs": ["@merged"], "base_model": "@base", **base.option}
        gates.offer_inference_check(draft, reference or "@weights", merged)
    elif "model_type" in config:
        gates.offer_inference_check(draft, reference, options)
    sections.add_ending(draft, [output], output)


def _add_weights(
    draft: Draft,
    top: FileTree,
    models: Sequence[OpenCheckpoint],
    contents: inputs.Contents,
    config: Config,
    output: str,
    dtype: str | None,
) -> list[str]:
    """`models` are the chosen one and its other modules. Returns the entries for what the steps write."""
    model, *modules = models
    chosen = model.candidate
    comment = "The weights as safetensors shards, with the files that go with them."
    draft.table("steps.weights", comment, uses=STEPS[chosen.format], inputs=contents.entries)
    tensors.add_selection(draft, model)
    alike = [tensors.read(part) for part in contents.parts if part.format is chosen.format]
    names.add_plain_names(draft, [model, *alike], config)
    tensors.add_dtype(draft, model, config, dtype)
    if dtype and chosen.source.naming.variant:
        draft.set(variant="")
    is_for_diffusers = "_diffusers_version" in config and model.stem in (None, "model") and not alike
    stem = "diffusion_pytorch_model" if is_for_diffusers else model.stem
    if modules and not stem and "model_type" not in config:
        stem = chosen.source.naming.stem
    if stem != chosen.source.naming.loader_prefix:
        draft.set(prefix=str(stem))
    draft.set(max_shard_size="5GB", card=False, output=output)
    others = [*modules, *(tensors.read(part) for part in contents.parts if part.format is not chosen.format)]
    return ["@weights", *(_add_part(draft, top, n, part, output, dtype) for n, part in enumerate(others, 2))]


def _is_near(path: str, chosen: Candidate) -> bool:
    is_inside = chosen.folder is not None and is_within(path, chosen.folder)
    return is_inside or posixpath.dirname(path) in folders_up_from(chosen.home)


def _explain_choice(draft: Draft, top: FileTree, chosen: Candidate, candidates: Sequence[Candidate]) -> None:
    parts = inputs.sort_checkpoints(top, chosen, candidates, is_cast=False)[0] if chosen.folder is not None else []
    others = list(dict.fromkeys(each.path for each in candidates if each.path != chosen.path and each not in parts))
    if others:
        taken = chosen.source.name if chosen.path == "." else chosen.path
        draft.warn(f"the checkpoint to release is taken to be {taken}, and not {listing(others)}. {sections.PICK}")
    trainers.compare_with_trainer(draft, top, chosen, candidates)


def _add_part(draft: Draft, top: FileTree, number: int, model: OpenCheckpoint, output: str, dtype: str | None) -> str:
    """A step for a module in its own file, or a component in another format. Returns the entry for what it writes."""
    part, name = model.candidate, f"weights-{number}"
    inputs.add_checkpoint(draft, f"model-{number}", top, part)
    draft.table(f"steps.{name}", "Another part of the model.", uses=STEPS[part.format], inputs=[f"@model-{number}"])
    tensors.add_selection(draft, model)
    names.add_plain_names(draft, [model], {})
    if part.folder is None:
        stem = part.source.naming.stem
        draft.set(prefix=stem, manifest=f"{MANIFEST_STEM}.{stem}.json")
    below = posixpath.relpath(part.source.naming.folder or ".", part.home or ".")
    draft.set(**({"dtype": dtype} if dtype else {}), card=False, output=posixpath.normpath(f"{output}/{below}"))
    return f"@{name}"
