"""The spec for a model: weights as safetensors shards, a card, both gates, and checksums."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from releasebuild.api.files import InputFile
from releasebuild.api.patterns import Patterns
from releasebuild.api.wording import listing
from releasebuild.checkpoints.config import CONFIG_NAME, read_config
from releasebuild.conventions.training_state import TRAINING_STATE
from releasebuild.conventions.weight_files import ADAPTER, MANIFEST_STEM, parse_name
from releasebuild.scaffold import sections
from releasebuild.scaffold.draft import Draft, entry
from releasebuild.scaffold.folder import FileTree, common_folder, folders_up_from, is_within
from releasebuild.scaffold.globs import globs
from releasebuild.scaffold.model import lightning, names, tensors, trainer
from releasebuild.scaffold.model.candidates import STEPS, Candidate, save_within, saved_by_ranks
from releasebuild.scaffold.model.companions import COMPANIONS, SCORES, find_companions
from releasebuild.scaffold.model.modules import other_modules
from releasebuild.scaffold.model.tensors import OpenCheckpoint

_OUTDATED = ("SHA256SUMS", "model.sig")
"""They describe the files as they are now."""
_FOR_LOADERS = (CONFIG_NAME, "model_index.json", "adapter_config.json")
_LOAD_CHECK = (
    "model-check knows only some of an architecture's tensors. To have transformers, diffusers or PEFT judge them all, "
    'install the plugin releasebuild-load, uncomment this, and add "loads" to `needs` below.'
)


class _Contents(NamedTuple):
    """What the inputs of a model's release come to."""

    entries: list[str]
    files: Mapping[str, InputFile]
    """By their names in the release."""
    parts: Sequence[Candidate] = ()
    """The checkpoints in its folder beside the chosen one: variants, and a pipeline's other components."""


def add_model(
    draft: Draft, top: FileTree, in_scope: Sequence[Candidate], everywhere: Sequence[Candidate], dtype: str | None
) -> None:
    model = tensors.choose(lightning.best_first(draft, in_scope))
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
    writes_card = sections.CARD.lower() not in map(str.lower, companions)
    template = sections.card_template(draft, top, "model") if writes_card else None
    if chosen.folder is None:
        contents = _add_lone_inputs(draft, top, chosen, companions)
    else:
        elsewhere = [path for each in apart for path in each.paths] + [dist]
        contents = _add_folder_inputs(draft, top, chosen, candidates, companions, elsewhere, is_cast=bool(dtype))
    config = read_config(contents.files[CONFIG_NAME]) if CONFIG_NAME in contents.files else {}

    comment = "The weights as safetensors shards, with the files that go with them."
    draft.table("steps.weights", comment, uses=STEPS[chosen.format], inputs=contents.entries)
    tensors.add_selection(draft, model)
    alike = [tensors.read(part) for part in contents.parts if part.format is chosen.format]
    names.add_plain_names(draft, [model, *alike], config)
    tensors.add_dtype(draft, model, config, dtype)
    if dtype and chosen.source.title.variant:
        draft.set(variant="")
    is_for_diffusers = "_diffusers_version" in config and model.stem in (None, "model") and not alike
    stem = "diffusion_pytorch_model" if is_for_diffusers else model.stem
    if modules and not stem and "model_type" not in config:
        stem = chosen.source.title.stem
    if stem != chosen.source.title.loader_prefix:
        draft.set(prefix=str(stem))
    draft.set(max_shard_size="5GB", **({"card": False} if template else {}), output=output)
    others = [*modules, *(tensors.read(part) for part in contents.parts if part.format is not chosen.format)]
    steps = ["@weights", *(_add_part(draft, top, n, part, output, dtype) for n, part in enumerate(others, 2))]
    if template:
        scores = _scores(draft, contents.files)
        sections.add_card(draft, template, {}, data=scores, inputs=steps, output=f"{output}/{sections.CARD}")

    # The folder and not `@weights`, because a stray file in it would be uploaded too.
    comment = "Fails on a damaged shard, NaN or infinity, and on weights, config and tokenizer that do not fit."
    draft.table("steps.whole", comment, uses="model-check", inputs=[output])
    is_document = Patterns((f"/{name}" for name in chain(*sections.REQUIRED_DOCS.values())), ignore_case=True).matches
    documents = [replace(file, name=name) for name, file in contents.files.items() if is_document(name)]
    sections.add_audit(draft, [output], documents, writes_card=writes_card)
    if not contents.files.keys().isdisjoint(_FOR_LOADERS):
        draft.offer_table("steps.loads", _LOAD_CHECK, uses="load-check", inputs=[output])
        draft.tips.append("to have the real loader judge every tensor, see load-check in the spec")
    sections.add_sums(draft, [output], f"{output}/SHA256SUMS", needs=["whole", "audit"])
    sections.offer_target(draft, output)


def _is_near(path: str, chosen: Candidate) -> bool:
    is_inside = chosen.folder is not None and is_within(path, chosen.folder)
    return is_inside or posixpath.dirname(path) in folders_up_from(chosen.home)


def _explain_choice(draft: Draft, top: FileTree, chosen: Candidate, candidates: Sequence[Candidate]) -> None:
    parts = _sort_checkpoints(top, chosen, candidates, is_cast=False)[0] if chosen.folder is not None else []
    others = list(dict.fromkeys(each.path for each in candidates if each.path != chosen.path and each not in parts))
    if others:
        taken = chosen.source.name if chosen.path == "." else chosen.path
        draft.warn(f"the checkpoint to release is taken to be {taken}, and not {listing(others)}. {sections.PICK}")
    for run, state in trainer.last_states(top).items():
        if chosen.lies_in(run) and not read_config(state):
            draft.warn(f"{state.spelled} cannot be read, so the Trainer's best_model_checkpoint is not known")
    best = trainer.best_saves(top)
    for run, save in {**trainer.last_saves(top), **best}.items():
        title = f"the Trainer's {'best_model_checkpoint' if run in best else 'last checkpoint'}, {save},"
        if chosen.lies_in(save):
            draft.comment(f"The weights are those of {title[:-1]}.")
        elif not chosen.lies_in(run):
            continue
        elif not any(candidate.lies_in(save) for candidate in candidates):
            draft.warn(f"{title} {'holds no weights' if save in top.by_folder else 'is gone'}")
        elif run in best:
            unless = "" if trainer.SAVE.match(chosen.source.name) else ", unless training ended by loading it"
            draft.warn(f"{title} is not what this spec releases{unless}")


def _add_lone_inputs(draft: Draft, top: FileTree, chosen: Candidate, companions: Mapping[str, InputFile]) -> _Contents:
    """A checkpoint in a folder that may hold anything takes only what is known to belong to it."""
    _add_checkpoint(draft, "model", top, chosen)
    return _Contents(["@model", *_add_beside(draft, companions, awaits_licence=True)], companions)


def _add_checkpoint(draft: Draft, name: str, top: FileTree, candidate: Candidate) -> None:
    folder = top.enter(common_folder(candidate.paths))
    paths = [path.removeprefix(f"{folder.path}/") for path in candidate.paths]
    visible = [path for path in paths if path in folder.files]
    include = [*globs(visible, folder.files), *sorted(set(paths).difference(visible))] if len(visible) > 1 else paths
    draft.table(f"inputs.{name}", root=folder.path or ".", include=list(map(entry, include)))
    draft.used.update(candidate.paths)


def _add_beside(draft: Draft, files: Mapping[str, InputFile], *, awaits_licence: bool) -> list[str]:
    """The files from elsewhere that go beside the weights. Returns the entries that a step needs for them."""
    # A file keeps its subfolder only if the entry is that folder.
    paths = sorted({posixpath.dirname(file.spelled) if "/" in name else file.spelled for name, file in files.items()})
    optional = ["LICENSE"] if awaits_licence and not _has_licence(files) else []
    if not (paths or optional):
        return []
    entries = {"include": list(map(entry, paths)), "optional": optional}
    draft.table("inputs.beside", "These go beside the weights.", **{key: each for key, each in entries.items() if each})
    draft.used.update(file.spelled for file in files.values())
    return ["@beside"]


def _add_folder_inputs(
    draft: Draft,
    top: FileTree,
    chosen: Candidate,
    candidates: Sequence[Candidate],
    companions: Mapping[str, InputFile],
    elsewhere: Collection[str],
    *,
    is_cast: bool,
) -> _Contents:
    """A model's folder is taken whole, less what is unwanted and the paths that other steps take or write."""
    folder = top.enter(chosen.home)
    inside = {file.spelled: name for name, file in folder.files.items()}
    parts, rivals = _sort_checkpoints(top, chosen, candidates, is_cast=is_cast)
    converted = {inside[path] for part in (chosen, *parts) for path in part.paths}
    apart = {inside[path] for part in parts if part.format is not chosen.format for path in part.paths}
    apart |= {path.removeprefix(f"{folder.path}/") for path in elsewhere if is_within(path, folder.path)}
    replaced = _replaced(folder, converted)
    unwanted = {
        *sections.forbidden(folder),
        *saved_by_ranks(folder.files),
        *(inside[path] for rival in rivals for path in rival.paths if path in inside),
        *(own.removeprefix(f"{folder.path}/") for rival in rivals if (own := _own_folder(top, chosen, rival))),
    }
    left_out = (unwanted | (folder.files.keys() & _OUTDATED)) - converted - replaced - apart
    kept = sections.add_files(draft, "model", folder, left_out, apart | replaced)
    draft.used.update(path for part in parts for path in part.paths)
    others = (name for name in kept.files if not (COMPANIONS.matches(name) or parse_name(name)))
    models = sorted({part.home.removeprefix(f"{folder.path}/") for part in parts if part.home != folder.path})
    if unusual := [*models, *(name for name in others if not name.endswith((".md", ".jinja")))]:
        draft.warn(f"released with the model, unless you exclude them: {listing(unusual)}")

    brought = {name: file for name, file in companions.items() if name not in kept.files}
    beside = _add_beside(draft, brought, awaits_licence=bool(folder.path) and not _has_licence(kept.files))
    return _Contents(["@model", *beside], {**kept.files, **brought}, parts)


def _sort_checkpoints(
    top: FileTree, chosen: Candidate, candidates: Sequence[Candidate], *, is_cast: bool
) -> tuple[list[Candidate], list[Candidate]]:
    """Of the other checkpoints in a model's folder, those that belong to it, and those that do not."""
    folder = top.enter(chosen.home)
    state, is_pipeline = Patterns(TRAINING_STATE), "model_index.json" in folder.files
    slots: dict[tuple[str, str, str | None], Candidate] = {}
    parts, rivals = [], []
    for each in (chosen, *(each for each in candidates if each != chosen and each.lies_in(folder.path))):
        title, name = each.source.title, each.source.name.removeprefix(f"{folder.path}/")
        # Casting would make the variants equal, and their names untrue.
        slot = (title.folder, title.loader_prefix or "model", None if is_cast else title.variant)
        is_beside = title.folder == folder.path
        belongs = each.folder is not None if each.format is not chosen.format else not is_beside or not is_pipeline
        if each is chosen:
            slots[slot] = each
        elif _own_folder(top, chosen, each):
            rivals.append(each)
        elif belongs and not state.matches(name) and _fits(each, slots) and slots.setdefault(slot, each) is each:
            parts.append(each)
        else:
            rivals.append(each)
    return parts, rivals


def _own_folder(top: FileTree, chosen: Candidate, other: Candidate) -> str | None:
    """Below the chosen model, that of an earlier save of it, or of the whole model that an adapter was merged into."""
    if save := save_within(chosen.home, other.source.title.folder, top):
        return save
    is_merged = chosen.source.title.loader_prefix == ADAPTER != other.source.title.loader_prefix
    return other.folder if is_merged and other.folder != chosen.folder else None


def _fits(candidate: Candidate, slots: Mapping[tuple[str, str, str | None], Candidate]) -> bool:
    """A folder's weights come in one format, and a pickle is converted only for a loader that looks for it."""
    title = candidate.source.title
    if any(title.folder == folder and other.format is not candidate.format for (folder, *_), other in slots.items()):
        return False
    return title.loader_prefix is not None or candidate.source.name.lower().endswith("safetensors")


def _replaced(folder: FileTree, converted: set[str]) -> set[str]:
    """The same weights in other formats, and the manifests of an earlier sharding."""
    titles = {name: parsed.title for name in folder.files if (parsed := parse_name(name))}
    models = {(titles[name].folder, titles[name].loader_prefix) for name in converted & titles.keys()}
    twins = {
        name for name, title in titles.items() if title.loader_prefix and (title.folder, title.loader_prefix) in models
    }
    return (twins - converted) | set(filter(Patterns([f"{MANIFEST_STEM}*.json"]).matches, folder.files))


def _add_part(draft: Draft, top: FileTree, number: int, model: OpenCheckpoint, output: str, dtype: str | None) -> str:
    """A step for a module in its own file, or a component in another format. Returns the entry for what it writes."""
    part, name = model.candidate, f"weights-{number}"
    _add_checkpoint(draft, f"model-{number}", top, part)
    inputs = [f"@model-{number}"]
    draft.table(f"steps.{name}", "Another part of the model.", uses=STEPS[part.format], inputs=inputs)
    tensors.add_selection(draft, model)
    names.add_plain_names(draft, [model], {})
    if part.folder is None:
        stem = part.source.title.stem
        draft.set(prefix=stem, manifest=f"{MANIFEST_STEM}.{stem}.json")
    below = posixpath.relpath(part.source.title.folder or ".", part.home or ".")
    draft.set(**({"dtype": dtype} if dtype else {}), card=False, output=posixpath.normpath(f"{output}/{below}"))
    return f"@{name}"


def _scores(draft: Draft, files: Mapping[str, InputFile]) -> dict[str, str]:
    """The card's `data`."""
    for file in filter(None, map(files.get, SCORES)):
        if read_config(file):
            return {"scores": file.spelled}
        draft.warn(f"the card takes no scores from {file.spelled}, which is not one JSON object")
    return {}


def _has_licence(files: Mapping[str, InputFile]) -> bool:
    return any(map(Patterns(sections.REQUIRED_DOCS["LICENSE"], ignore_case=True).matches, files))
