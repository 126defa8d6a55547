"""The inputs of a model's release: which files go with the chosen checkpoint, and which stay behind."""

import posixpath
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from releasebuild.api.patterns import Patterns
from releasebuild.api.wording import listing
from releasebuild.checkpoints.discovery import Files
from releasebuild.conventions.model_files import PIPELINE_INDEX
from releasebuild.conventions.training_state import TRAINING_STATE
from releasebuild.conventions.weight_files import ADAPTER, MANIFEST_STEM, parse_name
from releasebuild.scaffold import sections
from releasebuild.scaffold.draft import Draft, entry
from releasebuild.scaffold.globs import globs
from releasebuild.scaffold.model.candidates import Candidate, save_within, saved_by_ranks
from releasebuild.scaffold.model.companions import COMPANIONS
from releasebuild.scaffold.tree import FileTree, common_folder, is_within

OUTDATED = ("SHA256SUMS", "model.sig")
"""They describe the files as they are now."""


class Contents(NamedTuple):
    """What the inputs of a model's release come to."""

    entries: list[str]
    files: Files
    """By their names in the release."""


class Neighbours(NamedTuple):
    """The other checkpoints in the chosen model's folder."""

    parts: list[Candidate]
    """Variants, and a pipeline's other components."""
    rivals: list[Candidate]


def add_lone_inputs(draft: Draft, top: FileTree, chosen: Candidate, companions: Files) -> Contents:
    """A checkpoint in a folder that may hold anything takes only what is known to belong to it."""
    add_checkpoint(draft, "model", top, chosen)
    return Contents(["@model", *_add_beside(draft, companions, awaits_licence=True)], companions)


def add_checkpoint(draft: Draft, name: str, top: FileTree, candidate: Candidate) -> None:
    folder = top.enter(common_folder(candidate.paths))
    paths = [path.removeprefix(f"{folder.path}/") for path in candidate.paths]
    visible = [path for path in paths if path in folder.files]
    include = [*globs(visible, folder.files), *sorted(set(paths).difference(visible))] if len(visible) > 1 else paths
    draft.table(f"inputs.{name}", root=folder.path or ".", include=list(map(entry, include)))
    draft.used.update(candidate.paths)


def _add_beside(draft: Draft, files: Files, *, awaits_licence: bool) -> list[str]:
    """The files from elsewhere that go beside the weights. Returns the entries that a step needs for them."""
    # A file keeps its subfolder only if the entry is that folder.
    paths = sorted({posixpath.dirname(file.spelled) if "/" in name else file.spelled for name, file in files.items()})
    optional = ["LICENSE"] if awaits_licence and not sections.has_licence(files) else []
    if not (paths or optional):
        return []
    draft.table("inputs.beside", "These go beside the weights.")
    draft.set_given(include=list(map(entry, paths)), optional=optional)
    draft.used.update(file.spelled for file in files.values())
    return ["@beside"]


def add_folder_inputs(
    draft: Draft, top: FileTree, chosen: Candidate, others: Neighbours, companions: Files, elsewhere: Collection[str]
) -> Contents:
    """A model's folder is taken whole, less what is unwanted and the paths that other steps take or write."""
    folder = top.enter(chosen.home)
    inside = {file.spelled: name for name, file in folder.files.items()}
    parts, rivals = others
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
    left_out = (unwanted | (folder.files.keys() & OUTDATED)) - converted - replaced - apart
    kept = sections.add_files(draft, "model", folder, left_out, apart | replaced)
    draft.used.update(path for part in parts for path in part.paths)
    models = sorted({part.home.removeprefix(f"{folder.path}/") for part in parts if part.home != folder.path})
    warn_of_unusual(draft, kept.files, models)
    return with_companions(draft, kept, companions)


def warn_of_unusual(draft: Draft, names: Iterable[str], models: Sequence[str] = ()) -> None:
    others = (name for name in names if not (COMPANIONS.matches(name) or parse_name(name)))
    if unusual := [*models, *(name for name in others if not name.endswith((".md", ".jinja")))]:
        draft.warn(f"released with the model, unless you exclude them: {listing(unusual)}")


def with_companions(draft: Draft, kept: FileTree, companions: Files) -> Contents:
    """The named input `model`, and the companions that it lacks."""
    brought = {name: file for name, file in companions.items() if name not in kept.files}
    beside = _add_beside(draft, brought, awaits_licence=bool(kept.path) and not sections.has_licence(kept.files))
    return Contents(["@model", *beside], {**kept.files, **brought})


def find_neighbours(top: FileTree, chosen: Candidate, candidates: Sequence[Candidate], *, is_cast: bool) -> Neighbours:
    if chosen.folder is None:
        return Neighbours([], [])
    folder = top.enter(chosen.home)
    state, is_pipeline = Patterns(TRAINING_STATE), PIPELINE_INDEX in folder.files
    slots: dict[tuple[str, str, str | None], Candidate] = {}
    parts, rivals = [], []
    for each in (chosen, *(each for each in candidates if each != chosen and each.lies_in(folder.path))):
        naming, name = each.source.naming, each.source.name.removeprefix(f"{folder.path}/")
        # Casting would make the variants equal, and their names untrue.
        slot = (naming.folder, naming.loader_prefix or "model", None if is_cast else naming.variant)
        is_beside = naming.folder == folder.path
        belongs = each.folder is not None if each.format is not chosen.format else not is_beside or not is_pipeline
        is_apart = state.matches(name) or _own_folder(top, chosen, each)
        if each is chosen:
            slots[slot] = each
        elif belongs and not is_apart and _fits(each, slots) and slots.setdefault(slot, each) is each:
            parts.append(each)
        else:
            rivals.append(each)
    return Neighbours(parts, rivals)


def _own_folder(top: FileTree, chosen: Candidate, other: Candidate) -> str | None:
    """Below the chosen model, that of an earlier save of it, or of the whole model that an adapter was merged into."""
    if save := save_within(chosen.home, other.source.naming.folder, top):
        return save
    is_merged = chosen.source.naming.loader_prefix == ADAPTER != other.source.naming.loader_prefix
    return other.folder if is_merged and other.folder != chosen.folder else None


def _fits(candidate: Candidate, slots: Mapping[tuple[str, str, str | None], Candidate]) -> bool:
    """A folder's weights come in one format, and a pickle is converted only for a loader that looks for it."""
    naming = candidate.source.naming
    if any(naming.folder == folder and other.format is not candidate.format for (folder, *_), other in slots.items()):
        return False
    return naming.loader_prefix is not None or candidate.source.name.lower().endswith("safetensors")


def _replaced(folder: FileTree, converted: set[str]) -> set[str]:
    """The same weights in other formats, and the manifests of an earlier sharding."""
    namings = {name: parsed.naming for name in folder.files if (parsed := parse_name(name))}
    models = {namings[name].model for name in converted & namings.keys()}
    twins = {name for name, each in namings.items() if each.loader_prefix and each.model in models}
    return (twins - converted) | set(filter(Patterns([f"{MANIFEST_STEM}*.json"]).matches, folder.files))
