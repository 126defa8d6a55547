"""The merged weights, with an output layer that stays tied to the embedding only if their values are still equal."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

from releasebuild.checkpoints.config import TIED, text_config
from releasebuild.checkpoints.lora.merge import SAVE_EMBEDDINGS, Change, Merger
from releasebuild.conventions.tensor_names import HEAD, input_embedding, is_token_embedding, ties_to_lm_head
from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.tensors.tensor import Weight

AreEqual: TypeAlias = Callable[[Weight, Weight], bool]

_HEADLESS_CLASS = re.compile(r".*((?<!Head)(?<!Heads)Model|Classification|QuestionAnswering)")
_UNKNOWN_HINT = "lora-merge does not know how to untie this architecture; release the adapter itself"


class Merged(NamedTuple):
    weights: dict[str, Weight]
    changes: Mapping[str, Change]
    config_changes: dict[str, Any]


def merge(merger: Merger, adapter: Mapping[str, Weight], are_equal: AreEqual) -> Merged:
    base, config = merger.base, merger.config
    embedding = None if config.get("is_encoder_decoder") else input_embedding(base)
    saved_head = merger.name_in_base(HEAD)
    may_tie = config.get(TIED, text_config(config).get(TIED)) is not False
    head = None
    if embedding and may_tie and (not saved_head or are_equal(base[saved_head], base[embedding])):
        head = saved_head or "language_model." * embedding.startswith("language_model.") + HEAD
    can_untie = ties_to_lm_head(embedding or "", config.get("model_type"))
    changes = merger.place(adapter, head if can_untie else None)
    if may_tie or config.get("is_encoder_decoder"):
        _refuse_other_ties(merger, changes, (embedding, head), are_equal)

    pair = (embedding, head) if embedding and head and (head in changes or _has_head(merger)) else None
    weights = {**base, **{k: merger.apply(base[k], change) for k, change in changes.items() if k not in (pair or ())}}
    config_changes: dict[str, Any] = {}
    if pair:
        weights[pair[0]], output = _merge_pair(merger, base[pair[0]], *(changes.get(k, Change(k)) for k in pair))
        if not are_equal(weights[pair[0]], output):
            if not can_untie:
                raise FormatError(f"changes {embedding}, and not the output layer that is tied to it", _UNKNOWN_HINT)
            config_changes[TIED] = False
        if saved_head or config_changes:
            weights[pair[1]] = output
    return Merged(weights, changes, config_changes | _new_vocabulary(merger, weights))


def _has_head(merger: Merger) -> bool:
    """Whether the adapter was trained with the layer that predicts tokens."""
    if task := merger.settings.config.get("task_type"):
        return str(task).endswith("_LM")
    return not any(_HEADLESS_CLASS.fullmatch(str(name)) for name in merger.config.get("architectures") or ())


def _merge_pair(merger: Merger, shared: Weight, first: Change, second: Change) -> tuple[Weight, Weight]:
    """The embedding and the output layer. Both start from one tensor, and PEFT gives both the trainable tokens."""
    stored = second.stored or first.stored
    first, second = replace(first, stored=stored), replace(second, stored=stored)
    if "tokens" in first.parts:
        if second.parts.keys() - {"tokens"} or merger.settings.copies(second.name):
            hint = "train the output layer with trainable_token_indices alone"
            raise FormatError("has trainable tokens in the embedding, and also trains the layer tied to it", hint)
        if merger.settings.token_rows(second.module) in ((), merger.settings.token_rows(first.module)):
            second = first
    return merger.apply(shared, first), merger.apply(shared, second)


def _refuse_other_ties(
    merger: Merger, changes: Mapping[str, Change], known: tuple[str | None, ...], are_equal: AreEqual
) -> None:
    """Such as the embeddings of an encoder and a decoder, or BERT's output layer in a file that holds it."""
    embeddings = [weight for name, weight in merger.base.items() if is_token_embedding(name)]
    for name in changes:
        if name not in known and any(are_equal(merger.base[name], weight) for weight in embeddings):
            raise FormatError(f"changes {name}, which other layers share", _UNKNOWN_HINT)


def _new_vocabulary(merger: Merger, weights: Mapping[str, Weight]) -> dict[str, int]:
    """If the adapter has resized one tensor, it must have resized all that have a row for each token."""
    embedding = input_embedding(weights)
    names = [name for name in weights if name == embedding or merger.is_head(name.replace(".bias", ".weight"))]
    resized = [name for name, old in merger.base.items() if old.shape != weights[name].shape]
    rows = {name: weights[name].shape[0] for name in (*names, *resized)}
    if len(set(rows.values())) > 1 and (resized or len(weights) > len(merger.base)):
        sizes = ", ".join(f"{count:,} in {name}" for name, count in rows.items())
        raise FormatError(f"resizes only a part of the vocabulary: it has {sizes}", SAVE_EMBEDDINGS)
    return {"vocab_size": rows[resized[0]]} if resized else {}
