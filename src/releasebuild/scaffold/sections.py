"""The parts that every kind of spec has: a set of files, a card, the audit, checksums, and a target."""

from collections.abc import Collection, Mapping, Sequence, Set
from importlib.resources import files as package_files

from releasebuild.api.files import InputFile
from releasebuild.api.patterns import Patterns
from releasebuild.api.wording import listing
from releasebuild.checks.release import policy
from releasebuild.conventions.cards import CARD, LICENCE, README
from releasebuild.conventions.training_state import TRAINING_STATE, outermost_folder
from releasebuild.scaffold.draft import Draft, Value, WithVariables, entry, pattern
from releasebuild.scaffold.tree import FileTree, folders_up_from

PICK = "For another choice, delete the spec and give `init` its path."

_TEMPLATES = ("card.jinja", "card-[0-9]*.jinja")
_DOCUMENTS = Patterns((*README, *LICENCE), ignore_case=True)


def forbidden(folder: FileTree) -> list[str]:
    """What `release-check` would refuse by name. A folder of training state is one name, however much it holds."""
    state = Patterns(TRAINING_STATE)
    refused = policy.forbidden_by_default([file.name for file in folder.files.values()])
    return sorted({outermost_folder(name, state) or name for name in refused})


def documents(files: Mapping[str, InputFile]) -> list[str]:
    """The names of the README and the licence."""
    return [name for name in files if "/" not in name and _DOCUMENTS.matches(name)]


def has_licence(files: Mapping[str, InputFile]) -> bool:
    return any(map(Patterns(LICENCE, ignore_case=True).matches, files))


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
    draft.set_given(**options)


def copy_card(draft: Draft, card: InputFile, output: str) -> None:
    comment = "The card has its own step, so you can fix its text without the big files."
    draft.table("steps.card", comment, uses="copy", inputs=[entry(card.spelled)], output=output)
    draft.used.add(card.spelled)


def add_data_check(draft: Draft, suffix: str = "", **options: Value) -> None:
    comment = "Reads every row and media file. It finds broken files, and rows that leak between splits."
    draft.gate(f"rows{suffix}", comment, uses="data-check", **options)


def add_audit(
    draft: Draft,
    inputs: Sequence[str],
    files: Mapping[str, InputFile],
    *,
    writes_card: bool = False,
    at_top: bool = False,
) -> None:
    """The `release-check` gate. It waits for a README or licence that only the user can write, and says so."""
    comment = "Fails on secrets, pickles, Git LFS pointers, missing shards and the like."
    draft.gate("audit", comment, uses="release-check", inputs=inputs)
    if at_top:
        draft.comment("Dot files beside the spec are not part of the release.")
        draft.set(exclude=["/.*"])
    missing = [rule.name for rule in policy.missing_docs([files[name].renamed(name) for name in documents(files)])]
    if ignored := [name for name in missing if not (writes_card and name == policy.NoReadme.name)]:
        lacking = " and no ".join(CARD if name == policy.NoReadme.name else "LICENSE" for name in missing)
        remedy = "Add a licence" if ignored == [policy.NoLicence.name] else "Add what is missing"
        draft.warn(f"there is no {lacking}. {remedy}, then delete the `ignore` line so that the gate insists.")
        draft.set(ignore=ignored)


def add_ending(draft: Draft, inputs: Sequence[str], folder: str, *, sums: str = "", hub: str = "hf://") -> None:
    """The checksums, which wait for the gates, and a target that is commented out."""
    comment = "What a downloader checks, with `releasebuild verify` or `sha256sum -c`."
    draft.table("steps.sums", comment, uses="sha256sums", inputs=inputs)
    draft.set_given(needs=draft.gates, output=sums or f"{folder}/SHA256SUMS")
    comment = (
        "Uncomment this, and `releasebuild publish` sends the release there. `to` may also be "
        f'"{hub}ACCOUNT/${{name}}" or "s3://BUCKET/${{name}}/${{version}}".'
    )
    draft.offer_table("publish.copy", comment, folder=folder, to=WithVariables("../published/${name}-${version}"))
