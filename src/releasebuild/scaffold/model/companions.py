"""The files that a model needs or is known by, wherever they lie: config, tokenizer, licence, scores."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Sequence
from itertools import chain

from releasebuild.api.errors import StepError
from releasebuild.api.files import InputFile
from releasebuild.api.patterns import Patterns
from releasebuild.api.wording import listing
from releasebuild.checkpoints.config import CONFIG_NAME, read_config
from releasebuild.checkpoints.layout import DESCRIBE_SUBFOLDERS
from releasebuild.checks.model.tokenizer import VOCABULARIES
from releasebuild.conventions.weight_files import ADAPTER, SINGLE_FILES
from releasebuild.scaffold.draft import Draft
from releasebuild.scaffold.folder import FileTree, folders_up_from
from releasebuild.scaffold.model.candidates import Candidate
from releasebuild.scaffold.sections import REQUIRED_DOCS, forbidden

SCORES = ("eval.json", "eval_results.json", "metrics.json")

_TOKENIZER = ("tokenizer_config.json", *VOCABULARIES)
_WITH_TOKENIZER = ("merges.txt", "bpe.codes", "dict.txt", "normalizer.json", "*_tokens*.json", "chat_template.*")
CHAT_TEMPLATES = "additional_chat_templates"
"""The folder beside a tokenizer or a processor that holds its named templates."""
_PROCESSOR = ("*processor_config.json",)
_DOCUMENTS = (*REQUIRED_DOCS.values(), ("NOTICE*",), SCORES)
_TRAINER_SCORES = ("all_results.json", "train_results.json", "test_results.json")
_BESIDE_WEIGHTS = ("*_config.json", "params.json")
_SAVED_KEYS = {"model_type", "architectures", "_diffusers_version"}
_CODE = ("modeling_*.py", "configuration_*.py", "tokenization_*.py", "*processing_*.py")
_CONFIGS = (CONFIG_NAME, "config_sentence_transformers.json", *DESCRIBE_SUBFOLDERS)

COMPANIONS = Patterns(
    chain(_CONFIGS, _TOKENIZER, _WITH_TOKENIZER, _BESIDE_WEIGHTS, _CODE, _TRAINER_SCORES, *_DOCUMENTS), ignore_case=True
)
"""What is no surprise in a model's folder."""


def find_companions(
    draft: Draft, top: FileTree, chosen: Candidate, candidates: Sequence[Candidate], stem: str | None
) -> dict[str, InputFile]:
    """By their names in the release. Each kind is from the nearest folder that has it, so no two tokenizers mix."""
    upwards = folders_up_from(chosen.home)
    found = [file for patterns in _DOCUMENTS for file in top.having(patterns, _first(top, patterns, upwards) or "")]
    templates: list[InputFile] = []
    for marks, others in _needs(top, chosen, stem):
        folders = _folders_to_search(top, chosen, candidates, marks)
        if (folder := _first(top, marks, folders)) is None:
            continue
        files = top.having((*marks, *others), folder)
        if any("auto_map" in read_config(file) for file in files if file.name.endswith("config.json")):
            files += (code := top.having(["*.py"], folder))
            if chosen.folder != folder and (
                unusual := [file.name for file in code if not COMPANIONS.matches(file.name)]
            ):
                draft.warn(f"released as the model's code, unless you remove them from the spec: {listing(unusual)}")
        if folder not in upwards:
            draft.warn(f"taken to belong to the model: {listing(file.name for file in files)}")
        found += files
        if "chat_template.*" in others:
            templates = templates or top.having(["*.jinja"], posixpath.join(folder, CHAT_TEMPLATES))
    found += top.having(_BESIDE_WEIGHTS, chosen.home)
    nearest_last = sorted(found, key=lambda file: posixpath.dirname(file.name) == chosen.home)
    return {
        **{posixpath.basename(file.name): file for file in nearest_last},
        **{f"{CHAT_TEMPLATES}/{posixpath.basename(file.name)}": file for file in templates},
    }


def refuse_model_without_weights(top: FileTree) -> None:
    """A library saved a model here, and no file could be its weights, in whatever format."""
    for folder in top.by_folder:
        for config in top.having((CONFIG_NAME, "adapter_config.json", "model_index.json"), folder):
            saved = top.enter(folder)
            is_saved = not read_config(config).keys().isdisjoint(("architectures", "peft_type", "_diffusers_version"))
            if is_saved and all(map(COMPANIONS.matches, saved.without(forbidden(saved)).files)):
                hint = "restore them, or save the model again"
                raise StepError("describes a model, but there are no weights beside it", file=config, hint=hint)


def _needs(top: FileTree, chosen: Candidate, stem: str | None) -> Iterator[tuple[Sequence[str], Sequence[str]]]:
    """The patterns that mark each kind of file, and those of the files that go with them."""
    if top.having(DESCRIBE_SUBFOLDERS, chosen.home) or (stem in SINGLE_FILES and stem != ADAPTER):
        return
    # With its base model's config beside it, an adapter would be taken for a whole model.
    yield (["adapter_config.json"], []) if stem == ADAPTER else ([CONFIG_NAME], ["generation_config.json"])
    if stem != "diffusion_pytorch_model":
        yield _TOKENIZER, _WITH_TOKENIZER
        yield _PROCESSOR, ["chat_template.*"]


def _first(top: FileTree, patterns: Sequence[str], folders: Sequence[str]) -> str | None:
    return next((folder for folder in folders if top.having(patterns, folder)), None)


def _folders_to_search(
    top: FileTree, chosen: Candidate, candidates: Sequence[Candidate], marks: Sequence[str]
) -> list[str]:
    """The nearest first. Off the way up, only what a library saved counts, and not for a model that has its own."""
    upwards = folders_up_from(chosen.home)
    models = {each.folder for each in candidates if chosen.folder is not None and "checkpoint-" not in each.home}

    def distance(folder: str) -> tuple[bool, bool, int, int]:
        way = folders_up_from(folder)
        down = next(steps for steps, above in enumerate(way) if above in upwards)
        return folder != chosen.home, not is_saved(folder), upwards.index(way[down]), down

    def is_saved(folder: str) -> bool:
        """Many programs have a config.json, and many a vocab.txt."""
        if CONFIG_NAME in marks:
            return any(read_config(file).keys() & _SAVED_KEYS for file in top.having(marks, folder))
        is_named = "tokenizer" in posixpath.basename(folder).lower()
        return is_named or bool(top.having(("*_config.json", "tokenizer.json", "tokenizer.model"), folder))

    having = [folder for folder in top.by_folder if top.having(marks, folder)]
    return sorted((each for each in having if each in upwards or (each not in models and is_saved(each))), key=distance)
