"""Decides what a folder is a release of: a model, a dataset, or other files, which go into an archive."""

import os
import re
from collections.abc import Mapping

from releasebuild.api.errors import InvalidError, Message, ReleaseError
from releasebuild.api.rules import RULESETS
from releasebuild.api.wording import listing
from releasebuild.formats.listings.manifest import NAME as MANIFEST_NAME
from releasebuild.scaffold import sections
from releasebuild.scaffold.dataset.layout import find_data, is_mostly_data, is_shard_or_table
from releasebuild.scaffold.dataset.steps import add_dataset
from releasebuild.scaffold.draft import Draft, WithVariables, pattern
from releasebuild.scaffold.model.candidates import find_candidates, is_named_as_model, is_named_as_weights
from releasebuild.scaffold.model.companions import reject_model_without_weights
from releasebuild.scaffold.model.steps import add_exported, add_model, find_exported
from releasebuild.scaffold.tree import FileTree, is_within


def draft_release(top: FileTree, scope: str, dtype: str | None, variables: Mapping[str, str]) -> tuple[str, Draft]:
    """The kind of release, and its spec. `scope` is the path that the user gave, if any."""
    draft = Draft()
    draft.comment("`releasebuild` builds what is out of date. Commit this file, and the lock that the build writes.")
    draft.comment("Warnings that a later version adds stay notes until you raise `ruleset`.")
    draft.set(ruleset=RULESETS[-1])
    name = re.sub(r"[^\w.-]+", "-", os.path.basename(top.root)).strip("-.") or "release"
    draft.table("release", **{"name": name, "version": "0.1.0", **variables})

    everywhere = find_candidates(top)
    candidates = [candidate for candidate in everywhere if candidate.lies_in(scope)]
    data = find_data(top, scope, everywhere)
    if candidates or not data:
        top.require_readable(lambda path: is_within(path, scope) and is_named_as_weights(path))
    if candidates and not (data and data.outweighs(candidates)):
        if data:
            draft.warn(f"this spec releases the model, and not data such as {data.files[0]}. {sections.PICK}")
        add_model(draft, top, candidates, everywhere, dtype)
        return "model", draft
    if dtype:
        raise InvalidError(Message("--dtype is for a model's checkpoint, and there is none to release here"))
    exported = find_exported(top, scope)
    if exported and not (data and data.size > sum(top.files[path].size for path in exported)):
        if data:
            draft.warn(f"this spec releases the model, and not data such as {data.files[0]}. {sections.PICK}")
        add_exported(draft, top, exported, everywhere, data.files if data else ())
        return "model", draft
    if data:
        if candidates:
            draft.warn(f"this spec releases the data, and not the checkpoint {candidates[0].path}. {sections.PICK}")
        add_dataset(draft, top, data, [candidate for candidate in everywhere if candidate.is_model])
        return "dataset", draft
    if scope:
        raise ReleaseError(Message("holds neither a checkpoint nor a dataset that init knows", scope))
    top.require_readable(is_shard_or_table)
    if not top.files:
        hint = "run it in the folder that holds the checkpoint, the data or the files"
        raise ReleaseError(Message("there is no file here to release", hint=hint))
    reject_model_without_weights(top)
    _add_archive(draft, top)
    return "archive", draft


def _add_archive(draft: Draft, top: FileTree) -> None:
    output = top.free_path("dist")
    forbidden = sections.forbidden(top)
    models = [path for path in forbidden if path.lower().endswith((".pkl", ".pickle")) and is_named_as_model(path)]
    released = sections.add_files(draft, "files", top, set(forbidden).difference(models), [output])
    if is_mostly_data(released.files):
        sections.add_data_check(draft, inputs=["@files"])
    sections.add_audit(draft, ["@files"], top.files, at_top=True)
    if models:
        draft.warn(f"loading a pickle can run code, so the audit will fail unless you allow {listing(models)}")
        draft.offer("allow", list(map(pattern, models)))
    draft.table("steps.bundle", "The same files give the same bytes.", uses="tar-pack", inputs=["@files"])
    if top.having([MANIFEST_NAME]):
        draft.comment(f"The folder has a {MANIFEST_NAME} of its own.")
        draft.set(manifest=False)
    draft.set(needs=draft.gates, output=WithVariables(f"{output}/${{name}}-${{version}}.tar.gz"))
    sections.add_ending(draft, ["@bundle"], output)
