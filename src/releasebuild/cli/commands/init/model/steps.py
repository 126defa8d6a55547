"""The spec for a model: weights as safetensors shards, both gates, and checksums."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence
from itertools import chain

from releasebuild.api.patterns import Patterns
from releasebuild.api.wording import listing
from releasebuild.cli.commands.init import sections
from releasebuild.cli.commands.init.draft import Draft, entry, pattern
from releasebuild.cli.commands.init.folder import Folder
from releasebuild.cli.commands.init.model.checkpoints import Candidate
from releasebuild.cli.commands.init.model.state_dict import StateDicts
from releasebuild.steps.model.weights.checkpoint import header_of
from releasebuild.steps.model.weights.naming import parse_name
from releasebuild.steps.model.weights.training_state import TRAINING_STATE

_COMPANIONS = (
    *("config.json", "*_config.json", "eval.json", "metrics.json"),
    *("tokenizer.json", "tokenizer.model", "spiece.model", "vocab.json", "vocab.txt", "merges.txt", "*_tokens*.json"),
)
"""What goes with a lone checkpoint, out of a folder that may hold anything."""

_USUAL = (*_COMPANIONS, "modules.json", "model_index.json", "*.md", "*.model", "*.jinja", "modeling_*.py", "NOTICE*")


def is_convertible(candidate: Candidate) -> bool:
    """Raises if it is damaged, since a spec that released it unconverted would hide that."""
    candidate.source.require_whole()
    first = next(iter(candidate.source.shards.values()))
    if candidate.is_torch:
        return StateDicts.of(first) is not None
    return bool(header_of(first).tensors)


def add_model(draft: Draft, top: Folder, chosen: Candidate, candidates: Sequence[Candidate]) -> None:
    output = top.free_path("dist")
    model = f"{output}/model"
    if others := list(dict.fromkeys(other.path for other in candidates if other.path != chosen.path)):
        taken = chosen.source.name if chosen.path == "." else chosen.path
        draft.doubt(f"the checkpoint to release is taken to be {taken}, and not {listing(others)}")
    pickles: list[str] = []
    if chosen.folder is None:
        home = top.enter(chosen.source.title.folder)
        released = home if home.path else None
        beside = home.having(chain(_COMPANIONS, *(sections.PAPERS.values() if released else ())))
        draft.table("inputs.model", include=[entry(file.spelled) for file in (chosen.source.file, *beside)])
    else:
        released = top.enter(chosen.folder)
        left_out, pickles = _sort_out(released, chosen, candidates)
        sections.add_files(draft, "model", released, left_out, output)
        if unusual := _unusual(released, left_out):
            draft.doubt(f"released with the model, unless you exclude them: {listing(unusual)}")
    entries, papers = sections.add_papers(draft, top, released)

    uses = "torch-zip-convert" if chosen.is_torch else "safetensors-reshard"
    comment = "The weights as safetensors shards, with the files that go with them."
    draft.table("steps.weights", comment, uses=uses, inputs=["@model", *entries])
    if chosen.is_torch and (state_dicts := StateDicts.of(next(iter(chosen.source.shards.values())))):
        state_dicts.add_options(draft, chosen.source.name)
    draft.set(max_shard_size="5GB", output=model)
    # The folder and not `@weights`, because a stray file in it would be uploaded too.
    draft.table("steps.whole", "Fails on a damaged shard, NaN or infinity.", uses="model-check", inputs=[model])
    sections.add_audit(draft, [model], papers, pickles=pickles)
    sections.add_sums(draft, [model], f"{model}/SHA256SUMS", needs=["whole", "audit"])


def _unusual(released: Folder, left_out: Sequence[str]) -> list[str]:
    """The files in a model's folder that no loader reads, such as data, logs and training code."""
    expected = Patterns(chain(_USUAL, *sections.PAPERS.values(), map(pattern, left_out)), ignore_case=True)
    return [name for name in released.files if not (expected.matches(name) or parse_name(name))]


def _sort_out(released: Folder, chosen: Candidate, candidates: Sequence[Candidate]) -> tuple[list[str], list[str]]:
    """What to exclude from a model's folder, and the pickles that must stay because a loader wants them."""
    names = {file.spelled: name for name, file in released.files.items()}
    state = Patterns(TRAINING_STATE)
    slots: dict[tuple[str, str | None], Candidate] = {}
    converted: set[str] = set()
    left_out = released.files.keys() & {"SHA256SUMS"}  # of the files as they are now
    for candidate in (chosen, *candidates):
        name = names.get(candidate.source.name)
        if name and candidate.is_torch == chosen.is_torch and not state.matches(name):
            # A folder has room for one checkpoint of each variant.
            first = slots.setdefault((posixpath.dirname(name), candidate.source.title.variant), candidate)
            files = {names[file.spelled] for file in candidate.source.files.values()}
            (converted if first is candidate else left_out).update(files)
    pickles = []
    for name in sections.forbidden(released):
        parsed = parse_name(name)
        if name in converted:
            continue
        if parsed is None or parsed.title.loader_prefix is None or state.matches(name):
            left_out.add(name)
        elif not any(folder == parsed.title.folder for folder, _ in slots):
            pickles.append(name)
    return sorted(left_out - converted), pickles
