"""A model's card: the user's own, or a template that is given the scores, the base model and the task."""

import re
from collections.abc import Sequence

from releasebuild.api.files import InputFile
from releasebuild.checkpoints.config import read_config
from releasebuild.checkpoints.discovery import Files
from releasebuild.conventions.cards import CARD
from releasebuild.conventions.model_config import Config
from releasebuild.conventions.model_files import ADAPTER_CONFIG, CONFIG
from releasebuild.conventions.splits import split_word
from releasebuild.scaffold import sections
from releasebuild.scaffold.draft import Draft
from releasebuild.scaffold.model.companions import SCORES
from releasebuild.scaffold.tree import FileTree

_TASKS = {
    "CausalLM|LMHeadModel|CAUSAL_LM": "text-generation",
    "MaskedLM": "fill-mask",
    "SequenceClassification|SEQ_CLS": "text-classification",
    "TokenClassification|TOKEN_CLS": "token-classification",
    "QuestionAnswering|QUESTION_ANS": "question-answering",
    "ImageClassification": "image-classification",
    "ForCTC|WhisperFor": "automatic-speech-recognition",
}
"""The Hub's task, by the model's class or the adapter's `task_type`."""


class ModelCard:
    def __init__(self, draft: Draft, top: FileTree, companions: dict[str, InputFile], output: str) -> None:
        """Takes the user's card out of `companions`. As no input of the weights step, it can be fixed without them."""
        self._draft, self._output = draft, output
        self.name = next((name for name in companions if name.lower() == CARD.lower()), CARD)
        self._file = companions.pop(self.name, None)
        self.paths = [self._file.spelled] if self._file else []
        self._template = "" if self._file else sections.card_template(draft, top, "model")

    def add_step(self, files: Files, steps: Sequence[str], base_id: str | None = None) -> None:
        """`files` go with the weights, and `steps` write those."""
        draft = self._draft
        if self._file:
            sections.copy_card(draft, self._file, self._output)
            return
        found = [files[name] for name in SCORES if name in files]
        scores = next(filter(read_config, found), None)
        values = {"base_model": base_id} if base_id else {}
        values |= _model_index_values(read_config(scores), files) if scores else {}
        data = {"scores": scores.spelled} if scores else {}
        sections.add_card(draft, self._template, values, data=data, inputs=steps, output=f"{self._output}/{CARD}")
        if found and not scores:
            draft.warn(f"the card takes no scores from {found[0].spelled}, which is not one JSON object")
        if scores and "task" not in values:
            draft.comment("To have the Hub show the scores, add their `task` and `dataset` to `values`.")

    def add_audit(self, files: Files) -> None:
        released = {**files, CARD: self._file} if self._file else files
        sections.add_audit(self._draft, [self._output], released, writes_card=not self._file)


def _model_index_values(scores: Config, files: Files) -> dict[str, str]:
    """The Hub shows a score only with its task and its dataset, and neither is made up."""
    configs = [read_config(files[name]) for name in (CONFIG, ADAPTER_CONFIG) if name in files]
    kind = str([config.get("architectures") or config.get("task_type") for config in configs])
    task = scores.get("task") or next((task for words, task in _TASKS.items() if re.search(words, kind)), None)
    if not isinstance(task, str):
        return {}
    if isinstance(dataset := scores.get("dataset") or scores.get("dataset_name"), str):
        return {"task": task, "dataset": dataset}
    # lm-evaluation-harness has a table for each dataset under `results`.
    tables = scores.get("results", scores)
    is_by_dataset = isinstance(tables, dict) and all(
        isinstance(table, dict) and split_word(name) != name.lower() for name, table in tables.items()
    )
    return {"task": task} if is_by_dataset else {}
