"""The mean of several checkpoints, a megabyte of each at a time."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import releasebuild as rb


class AverageWeights(rb.Step):
    """Average the checkpoints that the entries of `inputs` name: files or folders, in any format."""

    name = "average-weights"
    produces = "folder"
    hidden_files = True  # such as the .metadata of a distributed checkpoint
    options: Mapping[str, Any] = {"properties": {"max_shard_size": {"format": "size", "default": "5GB"}}}

    def run(self, ctx: rb.Context) -> None:
        entries = defaultdict(list)
        for file in ctx.inputs:  # a name starts with the last part of its entry, and so tells where that ends
            entries[file.spelled.removesuffix(file.name.partition("/")[2])].append(file)
        models = {entry: rb.read_weights(files) for entry, files in entries.items()}
        layouts = {entry: {(name, t.dtype, t.shape) for name, t in model.items()} for entry, model in models.items()}
        first = min(models)
        for entry, layout in layouts.items():
            if unlike := layout ^ layouts[first]:
                raise rb.StepError(f"differs from {first} in the tensor {min(unlike)[0]}", file=entry)
        ctx.check(len(models) > 1, "is the only checkpoint, so there is nothing to average", file=first)
        means = ((name, mean([model[name] for model in models.values()])) for name in models[first])
        config = {name: file for file in entries[first] if (name := file.name.partition("/")[2]) == "config.json"}
        rb.write_weights(ctx, means, sidecars=config, kind="averaged checkpoint", **ctx.options)


def mean(tensors: Sequence[Any]) -> Any:
    if not tensors[0].dtype.startswith(("F", "BF")):
        return tensors[0]  # counters, positions and masks have no mean
    chunks = zip(*(tensor.arrays() for tensor in tensors), strict=True)
    return tensors[0].with_values(sum(array.astype("f8") for array in arrays) / len(arrays) for arrays in chunks)


@rb.hookimpl
def releasebuild_steps() -> list[type[rb.Step]]:
    return [AverageWeights]
