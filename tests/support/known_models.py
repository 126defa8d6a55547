"""Runs the rules that compare tensors with a config, on shapes alone."""

from types import SimpleNamespace

from releasebuild.checks.catalogue import built_in_rules
from releasebuild.checks.gate import Found
from releasebuild.checks.model.names import ForeignNames, WrapperNames
from releasebuild.conventions.architectures.known_model import KnownModel
from releasebuild.conventions.architectures.layers import TensorType, stacks_in


def known_model(config, layout, shapes, loaded_as):
    tensors = {name: TensorType("F32", shape) for name, shape in shapes.items()}
    return KnownModel(config, layout, tensors, stacks_in(tensors), loaded_as)


def contradictions(model):
    weights = SimpleNamespace(tensors=model.tensors, config=model.config, adapter_config={}, known_models=[model])
    found = [Found.of(rule, each) for rule in (WrapperNames, ForeignNames) for each in rule().check_weights(weights)]
    if model.prefixes:
        found += (Found.of(rule, each) for rule in built_in_rules("model-check") for each in rule().check_model(model))
    return [each for each in found if each.severity != "note"]
