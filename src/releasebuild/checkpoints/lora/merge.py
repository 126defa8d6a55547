"""Which tensor of the base each tensor of the adapter changes, and how. No value is computed here."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from releasebuild.api.wording import listing
from releasebuild.checkpoints.config import TIED, text_config
from releasebuild.conventions.adapters import LoraSettings, parse_tensor_name
from releasebuild.conventions.tensor_names import (
    HEAD,
    PLAIN_FLOATS,
    input_embedding,
    is_conv1d,
    is_token_embedding,
    layout_free_name,
    ties_to_lm_head,
)
from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.tensors.tensor import Update, Weight

Weights: TypeAlias = Mapping[str, Weight]

_WRONG_BASE = "check that base_model is the model that the adapter was trained on"
_OTHERWISE = "If the base is right, merge with PEFT's merge_and_unload"
_OTHER_CONFIG = "adapter_config.json may belong to another adapter"
_SAVE_EMBEDDINGS = "if you added tokens, save the adapter again with save_embedding_layers=True"
_CANNOT_UNTIE = "lora-merge does not know how to untie this architecture; release the adapter itself"
_HEADLESS_CLASS = re.compile(r".*((?<!Head)(?<!Heads)Model|Classification|QuestionAnswering)")
_NUMBER = re.compile(r"(?<![^.])(\d+)(?=\.)")


@dataclass
class Change:
    """What the adapter holds for one tensor of the base."""

    name: str
    """In memory."""
    stored: Weight | None = None
    """New values for the tensor itself, and so for any that is tied to it."""
    copy: Weight | None = None
    """New values from `modules_to_save`, for this module alone."""
    parts: dict[str, Weight] = field(default_factory=dict)
    """By their roles."""

    @property
    def module(self) -> str:
        return self.name.rpartition(".")[0]


class Merger:
    """`config` is the base's. `are_equal` compares the values of two weights."""

    def __init__(
        self, base: Weights, config: dict[str, Any], settings: LoraSettings, are_equal: Callable[[Weight, Weight], bool]
    ) -> None:
        self.base, self.config, self.settings, self.are_equal = base, config, settings, are_equal
        self._names = defaultdict(list)
        for name in base:
            self._names[self._key(name)].append(name)

    def _key(self, name: str) -> str:
        return layout_free_name(name, str(self.config.get("model_type")))

    def name_in_base(self, name: str) -> str | None:
        found = [name] if name in self.base else self._names.get(self._key(name), [])
        return found[0] if len(found) == 1 else None

    def is_head(self, name: str) -> bool:
        return self._key(name) == HEAD

    def place(self, adapter: Weights, tied_head: str | None) -> dict[str, Change]:
        """By the names in the base's files. `tied_head` is the name for an output layer that those do not hold."""
        changes: dict[str, Change] = {}
        unplaced = []
        for saved, weight in adapter.items():
            target, role, wrapper = parse_tensor_name(saved) or ("", None, None)
            name = f"{target}.{'bias' if role == 'bias' else 'weight'}" if role else target
            key = self.name_in_base(name) or (tied_head if self.is_head(name) else None)
            if key is None or (change := changes.setdefault(key, Change(name))).name != name:
                unplaced.append(saved)
            elif role:
                change.parts[role] = weight
            elif wrapper == "modules_to_save" or (not wrapper and self.settings.copies(name)):
                change.copy = weight
            else:
                change.stored = weight
        if unplaced:
            hint = f"{_WRONG_BASE}. A new head, such as a classifier, must be in the base too. {_OTHERWISE}"
            raise FormatError(f"has tensors that match no tensor of the base: {listing(unplaced, 3)}", hint)
        return changes

    def skipped_layers(self, changes: Mapping[str, Change]) -> list[str]:
        """The modules that the config targets and the adapter lacks, in further layers of the base."""
        adapted = {_NUMBER.sub("#", key): change.name for key, change in changes.items() if "A" in change.parts}
        modules = []
        for name in self.base:
            if name not in changes and (sibling := adapted.get(_NUMBER.sub("#", name))):
                parts = _NUMBER.split(sibling)
                parts[1::2] = _NUMBER.findall(name)
                modules.append("".join(parts).removesuffix(".weight"))
        return list(filter(self.settings.targets, modules))

    def apply(self, old: Weight, change: Change) -> Weight:
        """The result keeps the base's dtype. Only the vocabulary may change its size."""
        new, parts = change.copy or change.stored or old, change.parts
        for weight in (old, new, *parts.values()):
            if weight.dtype not in PLAIN_FLOATS and (parts or new.dtype != old.dtype):
                hint = "merge into the base as it was before it was quantised"
                raise FormatError(f"cannot change {change.name}, which is quantised: it is {weight.dtype}", hint)
        is_resizable = is_token_embedding(change.name) or self.is_head(f"{change.module}.weight")
        if new.shape[is_resizable:] != old.shape[is_resizable:]:
            raise _misfit(change, new.shape, old.shape)
        return new._replace(dtype=old.dtype, update=self._update(change, new.shape) if parts else None)

    def _update(self, change: Change, shape: tuple[int, ...]) -> Update:
        module, parts, config = change.module, change.parts, self.settings.config
        if tokens := parts.get("tokens"):
            rows = self.settings.token_rows(module)
            if len(parts) > 1 or not rows or not all(type(row) is int and row >= 0 for row in rows):
                raise FormatError(f"has trainable tokens for {module} that its config does not explain", _OTHER_CONFIG)
            if max(rows) >= shape[0]:
                raise FormatError(f"trains token {max(rows)}, but {module} has {shape[0]:,} rows", _SAVE_EMBEDDINGS)
            if tokens.shape != (len(rows), *shape[1:]):
                raise _misfit(change, tokens.shape, (len(rows), *shape[1:]))
            return Update("rows", (tokens,), rows=rows)
        if not self.settings.targets(module) and not (config.get("ensure_weight_tying") and self.is_head(change.name)):
            raise FormatError(f"has a LoRA for {module}, which its config does not target", _OTHER_CONFIG)
        if bias := parts.get("bias"):
            if bias.shape != shape or not config.get("lora_bias"):
                raise FormatError(f"has a lora_B.bias for {module} that its config does not explain", _OTHER_CONFIG)
            return Update("sum", (bias,), self.settings.scale(module))
        is_embedding = "embedding A" in parts or "embedding B" in parts
        roles = ["embedding A", "embedding B"] if is_embedding else ["A", "B"]
        roles += ["magnitude"] * bool(config.get("use_dora"))
        if parts.keys() != set(roles):
            message = f"has {listing(sorted(parts))} for {module}, but its config needs {listing(roles)}"
            raise FormatError(message, f"the adapter is incomplete, or {_OTHER_CONFIG}")
        a, b, *magnitude = operands = tuple(parts[role] for role in roles)
        if (rank := self.settings.rank(module)) < 1 or (a.shape[:1], b.shape[1:2]) != ((rank,), (rank,)):
            message = f"has matrices of {list(a.shape)} and {list(b.shape)} for {module}, but its rank is {rank}"
            raise FormatError(message, _OTHER_CONFIG)
        product = (b.shape[0], *a.shape[1:])
        is_transposed = is_embedding or self._is_transposed(module, product, shape)
        outputs = (math.prod(b.shape) // rank, *(math.prod(each.shape) for each in magnitude))
        if (product[::-1] if is_transposed else product) != shape or set(outputs) != {b.shape[0]}:
            raise _misfit(change, product, shape)
        return Update("lora", operands, self.settings.scale(module), is_transposed)

    def _is_transposed(self, module: str, product: tuple[int, ...], shape: tuple[int, ...]) -> bool:
        """PEFT goes by the layer's class. The `fan_in_fan_out` that it saves is that of the last layer that it saw."""
        if len(shape) != 2 or self.is_head(f"{module}.weight"):
            return False
        if (known := is_conv1d(module, self.config)) is not None:
            return known
        return bool(self.settings.config.get("fan_in_fan_out"))


def _misfit(change: Change, shape: tuple[int, ...], expected: tuple[int, ...]) -> FormatError:
    message = f"does not fit the base: it gives {change.name} the shape {list(shape)}, not {list(expected)}"
    return FormatError(message, _WRONG_BASE)


def merge(merger: Merger, adapter: Weights) -> tuple[Weights, Mapping[str, Change], dict[str, Any]]:
    """The merged weights, what changed them, and what the config must now state.

    An output layer stays tied to the embedding only if their values are still equal.
    """
    base, config, are_equal = merger.base, merger.config, merger.are_equal
    embedding = None if config.get("is_encoder_decoder") else input_embedding(base)
    saved_head = merger.name_in_base(HEAD)
    may_tie = config.get(TIED, text_config(config).get(TIED)) is not False
    head = None
    if embedding and may_tie and (not saved_head or are_equal(base[saved_head], base[embedding])):
        head = saved_head or "language_model." * embedding.startswith("language_model.") + HEAD
    can_untie = ties_to_lm_head(embedding or "", config.get("model_type"))
    changes = merger.place(adapter, head if can_untie else None)
    if may_tie or config.get("is_encoder_decoder"):
        _refuse_other_ties(merger, changes, (embedding, head))

    pair = (embedding, head) if embedding and head and (head in changes or _has_head(merger)) else None
    weights = {**base, **{k: merger.apply(base[k], change) for k, change in changes.items() if k not in (pair or ())}}
    config_changes: dict[str, Any] = {}
    if pair:
        weights[pair[0]], output = _merge_pair(merger, base[pair[0]], *(changes.get(k, Change(k)) for k in pair))
        if not are_equal(weights[pair[0]], output):
            if not can_untie:
                raise FormatError(f"changes {embedding}, and not the output layer that is tied to it", _CANNOT_UNTIE)
            config_changes[TIED] = False
        if saved_head or config_changes:
            weights[pair[1]] = output
    return weights, changes, config_changes | _new_vocabulary(merger, weights)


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


def _refuse_other_ties(merger: Merger, changes: Mapping[str, Change], known: tuple[str | None, ...]) -> None:
    """Such as the embeddings of an encoder and a decoder, or BERT's output layer in a file that holds it."""
    embeddings = [weight for name, weight in merger.base.items() if is_token_embedding(name)]
    for name in changes:
        if name not in known and any(merger.are_equal(merger.base[name], weight) for weight in embeddings):
            raise FormatError(f"changes {name}, which other layers share", _CANNOT_UNTIE)


def _new_vocabulary(merger: Merger, weights: Weights) -> dict[str, int]:
    """If the adapter has resized one tensor, it must have resized all that have a row for each token."""
    embedding = input_embedding(weights)
    names = [name for name in weights if name == embedding or merger.is_head(name.replace(".bias", ".weight"))]
    resized = [name for name, old in merger.base.items() if old.shape != weights[name].shape]
    rows = {name: weights[name].shape[0] for name in (*names, *resized)}
    if len(set(rows.values())) > 1 and (resized or len(weights) > len(merger.base)):
        sizes = ", ".join(f"{count:,} in {name}" for name, count in rows.items())
        raise FormatError(f"resizes only a part of the vocabulary: it has {sizes}", _SAVE_EMBEDDINGS)
    return {"vocab_size": rows[resized[0]]} if resized else {}
