"""The spec for any other files: the audit, an archive, and its checksum."""

from itertools import chain

from releasebuild.api.wording import listing
from releasebuild.formats.listings.manifest import NAME as MANIFEST_NAME
from releasebuild.scaffold import sections
from releasebuild.scaffold.draft import Draft, WithVariables, pattern
from releasebuild.scaffold.folder import FileTree
from releasebuild.scaffold.model.candidates import is_named_as_model


def add_archive(draft: Draft, top: FileTree) -> None:
    output = top.free_path("dist")
    forbidden = sections.forbidden(top)
    models = [path for path in forbidden if path.lower().endswith((".pkl", ".pickle")) and is_named_as_model(path)]
    sections.add_files(draft, "files", top, set(forbidden).difference(models), [output])
    sections.add_audit(draft, ["@files"], top.having(chain(*sections.REQUIRED_DOCS.values())), at_top=True)
    if models:
        draft.warn(
            f"a pickle can run code when it is loaded, so the audit will fail unless you allow {listing(models)}"
        )
        draft.offer("allow", list(map(pattern, models)))
    draft.table("steps.bundle", "The same files give the same bytes.", uses="tar-pack", inputs=["@files"])
    if top.having([MANIFEST_NAME]):
        draft.comment(f"The folder has a {MANIFEST_NAME} of its own.")
        draft.set(manifest=False)
    draft.set(needs=["audit"], output=WithVariables(f"{output}/${{name}}-${{version}}.tar.gz"))
    sections.add_sums(draft, ["@bundle"], f"{output}/SHA256SUMS")
    sections.offer_target(draft, output)
