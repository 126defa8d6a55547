"""The files that a model needs or is known by, wherever they lie: config, tokenizer, licence, scores."""

import posixpath
from collections.abc import Iterator, Sequence
from itertools import chain

from releasebuild.api.errors import StepError
from releasebuild.api.files import InputFile
from releasebuild.api.patterns import Patterns
from releasebuild.api.wording import listing
from releasebuild.checkpoints.config import read_config
from releasebuild.conventions import model_files as known
from releasebuild.conventions.cards import LICENCE, README
from releasebuild.conventions.model_files import ADAPTER_CONFIG, CONFIG
from releasebuild.conventions.weight_files import ADAPTER, SINGLE_FILES
from releasebuild.scaffold.draft import Draft
from releasebuild.scaffold.model.candidates import Candidate
from releasebuild.scaffold.sections import forbidden
from releasebuild.scaffold.tree import FileTree, folders_up_from

SCORES = ("eval.json", "eval_results.json", "metrics.json")

_DOCUMENTS = (README, LICENCE, ("NOTICE*",), SCORES)
_WITH_TOKENIZER = (*known.TOKENIZER_EXTRAS, *known.CHAT_TEMPLATE_FILES)
_TRAINER_SCORES = ("all_results.json", "train_results.json", "test_results.json")
_BESIDE_WEIGHTS = ("*_config.json", "params.json")
_SAVED_KEYS = {"model_type", "architectures", "_diffusers_version"}
_USUAL = (CONFIG, "config_sentence_transformers.json", *known.SUBFOLDER_INDEXES, *known.TOKENIZER_FILES)
COMPANIONS = Patterns(
    chain(_USUAL, _WITH_TOKENIZER, _BESIDE_WEIGHTS, known.MODEL_CODE, _TRAINER_SCORES, *_DOCUMENTS), ignore_case=True
)
"""What is no surprise in a model's folder."""


def find_companions(
    draft: Draft, top: FileTree, chosen: Candidate, candidates: Sequence[Candidate], stem: str | None
) -> dict[str, InputFile]:
    """By their names in the release. Each kind is from the nearest folder that has it, so no two tokenizers mix."""
    upwards = folders_up_from(chosen.home)
    found = find_documents(top, chosen.home)
    templates: list[InputFile] = []
    for marks, others in _needs(top, chosen, stem):
        folders = _folders_to_search(top, chosen, candidates, marks)
        if (folder := _first(top, marks, folders)) is None:
            continue
        files = top.having((*marks, *others), folder)
        if any("auto_map" in read_config(file) for file in files if file.name.endswith("config.json")):
            files += (code := top.having(["*.py"], folder))
            unusual = [file.name for file in code if not COMPANIONS.matches(file.name)]
            if unusual and chosen.folder != folder:
                draft.warn(f"released as the model's code, unless you remove them from the spec: {listing(unusual)}")
        if folder not in upwards:
            draft.warn(f"taken to belong to the model: {listing(file.name for file in files)}")
        found += files
        if known.CHAT_TEMPLATE_FILES[0] in others:
            templates = templates or top.having(["*.jinja"], posixpath.join(folder, known.CHAT_TEMPLATE_FOLDER))
    found += top.having(_BESIDE_WEIGHTS, chosen.home)
    nearest_last = sorted(found, key=lambda file: posixpath.dirname(file.name) == chosen.home)
    return {
        **{posixpath.basename(file.name): file for file in nearest_last},
        **{f"{known.CHAT_TEMPLATE_FOLDER}/{posixpath.basename(file.name)}": file for file in templates},
    }


def find_documents(top: FileTree, home: str) -> list[InputFile]:
    """README, licence, notice and scores, each from this folder or the nearest above."""
    upwards = folders_up_from(home)
    return [file for patterns in _DOCUMENTS for file in top.having(patterns, _first(top, patterns, upwards) or "")]


def reject_model_without_weights(top: FileTree) -> None:
    """A library saved a model here, and no file could be its weights, in whatever format."""
    for folder in top.by_folder:
        for config in top.having((CONFIG, ADAPTER_CONFIG, known.PIPELINE_INDEX), folder):
            saved = top.enter(folder)
            is_saved = not read_config(config).keys().isdisjoint(("architectures", "peft_type", "_diffusers_version"))
            if is_saved and all(map(COMPANIONS.matches, saved.without(forbidden(saved)).files)):
                hint = "restore them, or save the model again"
                raise StepError("describes a model, but there are no weights beside it", file=config, hint=hint)


def _needs(top: FileTree, chosen: Candidate, stem: str | None) -> Iterator[tuple[Sequence[str], Sequence[str]]]:
    """The patterns that mark each kind of file, and those of the files that go with them."""
    if top.having(known.SUBFOLDER_INDEXES, chosen.home) or (stem in SINGLE_FILES and stem != ADAPTER):
        return
    # With its base model's config beside it, an adapter would be taken for a whole model.
    yield ([ADAPTER_CONFIG], []) if stem == ADAPTER else ([CONFIG], [known.GENERATION_CONFIG])
    if stem != "diffusion_pytorch_model":
        yield known.TOKENIZER_FILES, _WITH_TOKENIZER
        yield known.PROCESSOR_FILES, known.CHAT_TEMPLATE_FILES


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
        if CONFIG in marks:
            return any(read_config(file).keys() & _SAVED_KEYS for file in top.having(marks, folder))
        is_named = "tokenizer" in posixpath.basename(folder).lower()
        return is_named or bool(top.having(("*_config.json", "tokenizer.json", "tokenizer.model"), folder))

    having = [folder for folder in top.by_folder if top.having(marks, folder)]
    return sorted((each for each in having if each in upwards or (each not in models and is_saved(each))), key=distance)
