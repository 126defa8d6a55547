"""Compares a model with the one that it derives from, and the checkpoints of a series with each other."""

import math
import posixpath
from collections import defaultdict
from collections.abc import Collection, Mapping

import releasebuild.api as rb
from releasebuild.api.wording import counted, listing
from releasebuild.checks.model.equality import are_equal, sample_digest
from releasebuild.checks.model.release import Findings, ModelFolder, ModelRelease, ModelRule, Weights
from releasebuild.conventions.architectures.layers import UNUSED_BUFFERS, TensorType, layers_of
from releasebuild.conventions.model_config import is_quantised, positional_settings
from releasebuild.conventions.model_files import CONFIG, TOKENIZER_CONFIG
from releasebuild.conventions.tensor_names import layout_free_name


def _names_in_base(names: Collection[str], base: Collection[str], model_type: object) -> dict[str, str]:
    """transformers adds or removes parts of names such as `model.`, so either side may have them."""
    plain = {layout_free_name(name, str(model_type)): name for name in base}
    found = {name: name if name in base else plain.get(layout_free_name(name, str(model_type))) for name in names}
    return {name: other for name, other in found.items() if other}


class SameAsBase(ModelRule):
    """No tensor differs from the `base_model`, except by rounding to another dtype. So it lacks your training."""

    name = "same-as-base"
    severity = "warning"
    since = "0.3"
    hint = "release the trained model; if you merged an adapter, check that its weights were loaded"

    def check(self, release: ModelRelease) -> Findings:
        models: defaultdict[object, list[Weights]] = defaultdict(list)
        for weights in release.checkpoints:
            # A tuned pipeline keeps most of its parts, so the parts are judged together.
            if (folder := weights.folder).part_name:
                models[posixpath.dirname(folder.path)].append(weights)
            else:
                models[folder.path if "modules.json" in folder.files else weights].append(weights)
        for parts in models.values():
            if all(self._is_same(release.ctx, weights) for weights in parts):
                yield rb.Finding("is identical to the base model: every tensor is equal to the base's", parts[0].file)

    def _is_same(self, ctx: rb.Context, weights: Weights) -> bool:
        if not (base := weights.folder.base) or not base.tensors:
            return False
        names = _names_in_base(weights.tensors, base.tensors, weights.config.get("model_type"))
        if any(weights.tensors[name].shape != base.tensors[other].shape for name, other in names.items()):
            return False
        # One save may store a tied head that the other leaves out.
        added = [name for name in weights.tensors if name not in names and not UNUSED_BUFFERS.search(name)]
        if not all(name in weights.heads and weights.is_tied(ctx, name) for name in added):
            return False
        return bool(names) and are_equal(ctx, weights.shards, base.shards, names)


class LostTensors(ModelRule):
    """The `base_model` has tensors that the release lacks, such as a vision tower or a draft layer."""

    name = "lost-tensors"
    severity = "warning"
    since = "0.3"
    hint = "copy them from the base; the class that loaded it may have skipped them"

    def check_weights(self, weights: Weights) -> Findings:
        folder = weights.folder
        if not (base := folder.base) or not base.tensors or weights not in folder.models:
            return
        ours, theirs = weights.tensors, base.tensors
        if is_quantised(weights.config) or base.is_quantised:
            ours, theirs = _modules(ours), _modules(theirs)
        names = _names_in_base(ours, theirs, weights.config.get("model_type"))
        lost = [name for name in sorted(theirs.keys() - names.values()) if not UNUSED_BUFFERS.search(name)]
        if folder.class_name != base.class_name:  # a model for another task has another head
            lost = [name for name in lost if any(layers_of(name))]
        elif weights.config.get("tie_word_embeddings") is not False:  # a tied matrix is stored only once
            kept = {tensor.shape for name, tensor in ours.items() if not any(layers_of(name))}
            lost = [n for n in lost if any(layers_of(n)) or len(theirs[n].shape) != 2 or theirs[n].shape not in kept]
        # If as many values are there under new names, a library has renamed or fused them.
        gained = sum(math.prod(tensor.shape) for name, tensor in ours.items() if name not in names)
        if sum(math.prod(theirs[name].shape) for name in lost) > gained:
            yield rb.Finding(f"lacks {counted(len(lost), 'tensor')} of the base model: {listing(lost, 5)}")


def _modules(tensors: Mapping[str, TensorType]) -> dict[str, TensorType]:
    """Each module as one tensor, since a quantiser gives a module's tensors other names and shapes."""
    modules = {}
    for name, tensor in tensors.items():
        module = name.partition(".weight")[0] if ".weight" in name else name.rpartition(".")[0]
        if module and not UNUSED_BUFFERS.search(name):
            modules[f"{module}.weight"] = tensor._replace(shape=(1, 1))
    return modules


class ChangedChatTemplate(ModelRule):
    """The `base_model` has a chat template, and the release has none or another one."""

    name = "changed-chat-template"
    severity = "warning"
    since = "0.3"
    hint = "release the template that training used; if that is this one, ignore the finding"

    def check_folder(self, folder: ModelFolder) -> Findings:
        if not folder.base or folder.base.template in (None, folder.template_digest):
            return
        if folder.templates:
            yield rb.Finding("has another chat template than the base model", folder.file(folder.templates[0].file))
        # An adapter without a tokenizer uses its base's.
        elif file := folder.files.get(TOKENIZER_CONFIG) or next((each.file for each in folder.models), None):
            yield rb.Finding("has no chat template, but the base model has one", file, hint="add chat_template.jinja")


class ChangedPositions(ModelRule):
    """A setting for positions, such as `rope_theta`, differs from the `base_model` or is gone.

    The model still loads, but it gives other outputs unless it was trained with the new setting.
    """

    name = "changed-positions"
    severity = "warning"
    since = "0.3"
    hint = "use the value that training had; if that is this one, ignore the finding"

    def check_folder(self, folder: ModelFolder) -> Findings:
        if not folder.base or CONFIG not in folder.configs or not folder.models:
            return
        ours = positional_settings(folder.config)
        for key, values in folder.base.positions.items():
            # Versions of transformers keep some values under other keys.
            held = ours.get(key) or [value for each in ours.values() for value in each]
            if any(value not in held for value in values):
                now, before = (listing(f"{each!s:.40}" for each in side) for side in (ours.get(key, ["unset"]), values))
                yield rb.Finding(f"its {key} is {now}, but the base model's is {before}")


class EqualCheckpoints(ModelRule):
    """Two checkpoints have the same weights. In a series of training steps, one was saved or copied twice."""

    name = "equal-checkpoints"
    severity = "warning"
    since = "0.3"
    hint = "export each from its own training step, or release only one"

    def check(self, release: ModelRelease) -> Findings:
        ctx, alike = release.ctx, defaultdict(list)
        # Pipelines share parts, and a variant may repeat the default.
        for weights in release.checkpoints:
            if not weights.folder.part_name:
                alike[frozenset(weights.tensors.items())].append(weights)
        for series in (each for each in alike.values() if len({w.source.naming.model for w in each}) > 1):
            seen: defaultdict[str, list[Weights]] = defaultdict(list)
            for weights in series:
                earlier, names = seen[sample_digest(ctx, weights.shards)], {name: name for name in weights.tensors}
                twin = next((each for each in earlier if are_equal(ctx, weights.shards, each.shards, names)), None)
                if not twin:
                    earlier.append(weights)
                elif twin.source.naming.model != weights.source.naming.model:
                    yield rb.Finding(f"has the same weights as {twin.file.spelled}: they are identical", weights.file)
