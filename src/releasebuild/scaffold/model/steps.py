"""The spec for a model: weights as safetensors shards, a card, both gates, and checksums."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping, Sequence

from releasebuild.api.files import InputFile
from releasebuild.api.wording import listing
from releasebuild.checkpoints.config import read_config
from releasebuild.conventions.cards import CARD
from releasebuild.conventions.model_files import ADAPTER_CONFIG, CONFIG, PIPELINE_INDEX
from releasebuild.conventions.weight_files import MANIFEST_STEM
from releasebuild.scaffold import sections
from releasebuild.scaffold.draft import Draft
from releasebuild.scaffold.model import inputs, names, tensors, trainers
from releasebuild.scaffold.model.candidates import STEPS, Candidate
from releasebuild.scaffold.model.companions import COMPANIONS, SCORES, find_companions
from releasebuild.scaffold.model.modules import other_modules
from releasebuild.scaffold.model.tensors import OpenCheckpoint
from releasebuild.scaffold.tree import FileTree, folders_up_from, is_within

_FOR_LOADERS = (CONFIG, PIPELINE_INDEX, ADAPTER_CONFIG)
_LOAD_CHECK = (
    "model-check knows only some of an architecture's tensors. To have transformers, diffusers or PEFT judge them all, "
    'install the plugin releasebuild-load, uncomment this, and add "loads" to `needs` below.'
)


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
    writes_card = CARD.lower() not in map(str.lower, companions)
    template = sections.card_template(draft, top, "model") if writes_card else None
    if chosen.folder is None:
        contents = inputs.add_lone_inputs(draft, top, chosen, companions)
    else:
        elsewhere = [path for each in apart for path in each.paths] + [dist]
        contents = inputs.add_folder_inputs(draft, top, chosen, candidates, companions, elsewhere, is_cast=bool(dtype))
    config = read_config(contents.files[CONFIG]) if CONFIG in contents.files else {}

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
    draft.set(max_shard_size="5GB", **({"card": False} if template else {}), output=output)
    others = [*modules, *(tensors.read(part) for part in contents.parts if part.format is not chosen.format)]
    steps = ["@weights", *(_add_part(draft, top, n, part, output, dtype) for n, part in enumerate(others, 2))]
    if template:
        scores = _scores(draft, contents.files)
        sections.add_card(draft, template, {}, data=scores, inputs=steps, output=f"{output}/{CARD}")

    # The folder and not `@weights`, because a stray file in it would be uploaded too.
    comment = "Fails on a damaged shard, NaN or infinity, and on weights, config and tokenizer that do not fit."
    draft.table("steps.whole", comment, uses="model-check", inputs=[output])
    sections.add_audit(draft, [output], contents.files, writes_card=writes_card)
    if not contents.files.keys().isdisjoint(_FOR_LOADERS):
        draft.offer_table("steps.loads", _LOAD_CHECK, uses="load-check", inputs=[output])
        draft.tips.append("to have the real loader judge every tensor, see load-check in the spec")
    sections.add_ending(draft, [output], output, ["whole", "audit"])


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


def _scores(draft: Draft, files: Mapping[str, InputFile]) -> dict[str, str]:
    """The card's `data`."""
    for file in filter(None, map(files.get, SCORES)):
        if read_config(file):
            return {"scores": file.spelled}
        draft.warn(f"the card takes no scores from {file.spelled}, which is not one JSON object")
    return {}
