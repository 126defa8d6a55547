"""The model that training started from: where it lies, and what the Hub calls it."""

import posixpath
import re
from collections.abc import Sequence
from typing import NamedTuple

from releasebuild.checkpoints.config import read_config
from releasebuild.conventions.cards import REPOSITORY_ID
from releasebuild.conventions.model_config import Config
from releasebuild.conventions.model_files import CONFIG
from releasebuild.scaffold.draft import Draft, entry
from releasebuild.scaffold.model.candidates import Candidate, is_starting_point
from releasebuild.scaffold.tree import FileTree, is_within

_IN_HUB_CACHE = re.compile(r"models--([^/]+?)--([^/]+)")


class BaseModel(NamedTuple):
    folder: str | None
    hub_id: str | None

    @property
    def option(self) -> dict[str, str]:
        """For a gate."""
        return {"base_model": entry(self.folder)} if self.folder else {}


def find_base(draft: Draft, top: FileTree, others: Sequence[Candidate], config: Config, adapter: Config) -> BaseModel:
    """`others` are the checkpoints that are not released. One of `config` and `adapter` is the release's."""
    stated = str(adapter.get("base_model_name_or_path") or config.get("_name_or_path") or "").rstrip("/")
    named = {posixpath.basename(stated)}
    folders = {
        each.home
        for each in others
        if is_starting_point(each, top, named) and "teacher" not in each.home.lower()
        for file in top.having([CONFIG], each.home)
        if (kind := read_config(file).get("model_type")) and (adapter or kind == config.get("model_type"))
    }
    certain = {folder for folder in folders if posixpath.basename(folder) in named}
    folder = min(certain or folders) if len(certain or folders) == 1 else None
    if folder and not certain:
        draft.warn(f"{folder} is taken to be the model that training started from. If it is not, delete `base_model`.")
    if cached := _IN_HUB_CACHE.search(f"{stated}/{folder}"):
        return BaseModel(folder, "/".join(cached.groups()))
    is_path = "checkpoint-" in stated or any(is_within(path, stated.partition("/")[0]) for path in top.by_folder)
    return BaseModel(folder, stated if "/" in stated and REPOSITORY_ID.fullmatch(stated) and not is_path else None)


def offer_merge(draft: Draft, base: BaseModel, dist: str) -> None:
    """The base goes into `dist`. Anywhere else, it might lie in the adapter's folder and be released with it."""
    comment = "To release a whole model too, uncomment the next two steps. This one downloads the base model."
    if base.folder:
        comment += f' It lies in {base.folder} already, so you need it only with base_model = "@base".'
    url, include = f"hf://{base.hub_id or 'ACCOUNT/MODEL'}", ["*.json", "*.safetensors", "*.model", "*.txt", "*.jinja"]
    draft.offer_table("steps.base", comment, uses="download", url=url, include=include, output=f"{dist}/base")
    options = {"base_model": "@base", **base.option, **({"base_model_id": base.hub_id} if base.hub_id else {})}
    comment = "Adds the adapter to the base model."
    draft.offer_table(
        "steps.merged", comment, uses="lora-merge", inputs=["@weights"], **options, output=f"{dist}/merged"
    )
