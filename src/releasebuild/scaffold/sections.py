"""The parts that every kind of spec has: a set of files, a card, the audit, checksums, and a target."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence, Set
from importlib.resources import files as package_files

from releasebuild.api.files import InputFile
from releasebuild.api.patterns import Patterns
from releasebuild.api.wording import counted, listing
from releasebuild.checks.release import policy, rules
from releasebuild.conventions.training_state import TRAINING_STATE, outermost_folder
from releasebuild.scaffold.draft import Draft, WithVariables, Value, pattern
from releasebuild.scaffold.folder import FileTree, folders_up_from

CARD = "README.md"
REQUIRED_DOCS = {CARD: policy.README, "LICENSE": policy.LICENCE}
"""The usual name of each document that a release needs, and the patterns of all its names."""

PICK = "For another choice, delete the spec and give `init` its path."

_TEMPLATES = ("card.jinja", "card-[0-9]*.jinja")
_MOST_NAMED_IN_A_FOLDER = 20


def forbidden(folder: FileTree) -> list[str]:
    """What `release-check` would refuse by name. A folder of training state is one name, however much it holds."""
    if not (files := list(folder.files.values())):
        return []
    names = {file.spelled: file.name for file in files}
    findings = policy.forbidden(policy.Release(files), files, None)
    state = Patterns(TRAINING_STATE)
    refused = (names[finding.file or ""] for finding in findings)
    return sorted({outermost_folder(name, state) or name for name in refused})


def by_folder(paths: Collection[str], kept: Collection[str], most: int = _MOST_NAMED_IN_A_FOLDER) -> list[str]:
    """The paths, with one name for a folder that holds more than so many of them and nothing that is kept."""
    in_use = {above for path in {path.rpartition("/")[0] for path in kept} for above in folders_up_from(path)} | {""}
    groups = defaultdict(list)
    for path in sorted(paths):
        groups[next(above for above in reversed(folders_up_from(path)) if above not in in_use)].append(path)
    return [
        name
        for folder, held in groups.items()
        for name in (held if len(held) <= most else [f"{folder}/ ({counted(len(held), 'file')})"])
    ]


def add_files(
    draft: Draft, name: str, folder: FileTree, left_out: Collection[str], replaced: Collection[str] = ()
) -> FileTree:
    """A named input of what the folder holds, which is returned. What is `replaced` is excluded with no warning."""
    draft.table(f"inputs.{name}", root=folder.path or ".")
    left_out = _outermost({*left_out, *folder.skipped})
    if left_out:
        draft.warn(f"left out of the release: {listing(left_out, 100)}")
    templates = [] if folder.path else [*draft.templates, *(file.name for file in folder.having(_TEMPLATES))]
    if left_out := _outermost({*left_out, *replaced, *templates}):
        draft.set(exclude=[pattern(name) for name in left_out])
    kept = folder.without(left_out)
    draft.used.update(file.spelled for file in kept.files.values())
    return kept


def _outermost(paths: Set[str]) -> list[str]:
    return sorted(path for path in paths if paths.isdisjoint(folders_up_from(path)[1:]))


def card_template(draft: Draft, top: FileTree, kind: str) -> str:
    """The name of the template for a card. One that an earlier `init` wrote is used again."""
    text = (package_files(__package__) / "cards" / f"{kind}.jinja").read_bytes()
    name = next((file.name for file in top.having(_TEMPLATES) if file.path.read_bytes() == text), None)
    if name is None:
        draft.templates[name := top.free_path(_TEMPLATES[0])] = text.decode()
    draft.used.add(name)
    return name


def add_card(draft: Draft, template: str, values: Mapping[str, Value], **options: Value) -> None:
    comment = f"There is no {CARD}, so this writes one. Edit {template}, or release your own in place of this step."
    values = {"name": WithVariables("${name}"), "version": WithVariables("${version}"), **values}
    draft.table("steps.card", comment, uses="template", template=template, values=values)
    draft.set(**{key: value for key, value in options.items() if value})


def add_audit(
    draft: Draft, inputs: Sequence[str], documents: Sequence[InputFile], *, writes_card: bool = False, at_top: bool = False
) -> None:
    """The `release-check` gate. It waits for a README or licence that only the user can write, and says so."""
    comment = "Fails on secrets, pickles, Git LFS pointers, missing shards and the like."
    draft.table("steps.audit", comment, uses="release-check", inputs=inputs)
    if at_top:
        draft.comment("Dot files beside the spec are not part of the release.")
        draft.set(exclude=["/.*"])
    missing = [rules.NO_README.name, rules.NO_LICENCE.name]
    if documents:
        missing = [finding.name for finding in policy.lacking(policy.Release(documents), None) if finding.name]
    if ignored := [name for name in missing if not (writes_card and name == rules.NO_README.name)]:
        lacking = " and no ".join(CARD if name == rules.NO_README.name else "LICENSE" for name in missing)
        remedy = "Add a licence" if ignored == [rules.NO_LICENCE.name] else "Add what is missing"
        draft.warn(f"there is no {lacking}. {remedy}, then delete the `ignore` line so that the gate insists.")
        draft.set(ignore=ignored)


def add_sums(draft: Draft, inputs: Sequence[str], output: str, **more: Sequence[str]) -> None:
    comment = "What a downloader checks, with `releasebuild verify` or `sha256sum -c`."
    draft.table("steps.sums", comment, uses="sha256sums", inputs=inputs, **more, output=output)


def offer_target(draft: Draft, folder: str, hub: str = "hf://") -> None:
    comment = (
        "Uncomment this, and `releasebuild publish` sends the release there. `to` may also be "
        f'"{hub}ACCOUNT/${{name}}" or "s3://BUCKET/${{name}}/${{version}}".'
    )
    draft.offer_table("publish.copy", comment, folder=folder, to=WithVariables("../published/${name}-${version}"))
