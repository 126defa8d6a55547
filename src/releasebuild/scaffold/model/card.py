"""What the template of a model's card is given: scores, the base model and the task."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from releasebuild.api.files import InputFile
from releasebuild.checkpoints.config import read_config
from releasebuild.conventions.cards import CARD
from releasebuild.conventions.model_config import Config
from releasebuild.conventions.model_files import ADAPTER_CONFIG, CONFIG
from releasebuild.conventions.splits import split_word
from releasebuild.scaffold import sections
from releasebuild.scaffold.draft import Draft
from releasebuild.scaffold.model.companions import SCORES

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


def add_model_card(
    draft: Draft, template: str, files: Mapping[str, InputFile], steps: Sequence[str], output: str, base_id: str | None
) -> None:
    """`files` go with the weights, and `steps` write those."""
    values = {"base_model": base_id} if base_id else {}
    found = [files[name] for name in SCORES if name in files]
    file = next(filter(read_config, found), None)
    if file:
        values |= _model_index_values(read_config(file), files)
    data = {"scores": file.spelled} if file else {}
    sections.add_card(draft, template, values, data=data, inputs=steps, output=f"{output}/{CARD}")
    if found and not file:
        draft.warn(f"the card takes no scores from {found[0].spelled}, which is not one JSON object")
    if file and "task" not in values:
        draft.comment("To have the Hub show the scores, add their `task` and `dataset` to `values`.")


def _model_index_values(scores: Config, files: Mapping[str, InputFile]) -> dict[str, str]:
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
