"""Whether the files of a checkpoint are all there, and can be read."""

import math
import posixpath
from collections.abc import Iterator

import releasebuild.api as rb
from releasebuild.checks.model.release import ModelRelease, ModelRule, Weights
from releasebuild.conventions.model_config import parse_config
from releasebuild.conventions.model_files import CONFIG
from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.tensors.tensor import DTYPE_BITS


class DamagedCheckpoint(ModelRule):
    """A safetensors file is cut short, empty or not valid, a shard is missing, or the index and its shards disagree."""

    name = "damaged-checkpoint"

    def check(self, release: ModelRelease) -> Iterator[rb.Finding]:
        for weights in release.damaged:
            yield from weights.damage


class StaleCheckpoint(ModelRule):
    """A `model.safetensors` is beside an index of the same name. transformers loads it, and ignores the shards."""

    name = "stale-checkpoint"
    hint = "remove whichever is left over from an earlier save"

    def check(self, release: ModelRelease) -> Iterator[rb.Finding]:
        sources = [weights.source for weights in (*release.checkpoints, *release.damaged)]
        indexes = {source.naming: source.name for source in sources if source.index}
        for source in sources:
            if (index := indexes.get(source.naming)) and not source.index and not source.problem:
                yield rb.Finding(f"is stale, or {index} beside it is: loaders take the single file first", source.file)


class RankSlices(ModelRule):
    """A file holds one rank's slices of the tensors, as torch's `HuggingFaceStorageWriter` saves them.

    This is only a warning for the slices that torch leaves in `sharded/`, below the joined model.
    """

    name = "rank-slices"
    since = "0.3"
    hint = "join the files of all ranks with torch-distributed-convert"

    def check(self, release: ModelRelease) -> Iterator[rb.Finding]:
        joined = {each.folder.path for each in release.checkpoints if not each.is_rank_slice}
        for weights in (each for each in (*release.checkpoints, *release.damaged) if each.is_rank_slice):
            message = "holds one rank's slices of the tensors, not the whole model"
            if posixpath.dirname(weights.folder.path) in joined:
                yield rb.Finding(message, weights.file, hint="leave it out of the release", severity="warning")
            else:
                yield rb.Finding(message, weights.file)


class TotalSize(ModelRule):
    """An index states a wrong `total_size`, so it may be from another save."""

    name = "total-size"
    severity = "warning"

    def check_weights(self, weights: Weights) -> Iterator[rb.Finding]:
        size = sum(math.prod(tensor.shape) * DTYPE_BITS[tensor.dtype] for tensor in weights.tensors.values()) // 8
        if (index := weights.source.index) and (stated := index.metadata.get("total_size", size)) != size:
            yield rb.Finding(f"states a total_size of {stated!r:.40}, but its tensors take {size} bytes")


class UnreadableConfig(ModelRule):
    """A config, tokenizer or index is not JSON in UTF-8 without a byte order mark, or an index has no `metadata`."""

    name = "unreadable-config"

    def check(self, release: ModelRelease) -> Iterator[rb.Finding]:
        yield from release.unreadable
        # Our own reader of indexes accepts more than the loaders do.
        for weights in (each for each in (*release.checkpoints, *release.damaged) if each.source.index):
            try:
                if (
                    parse_config(weights.file.path.read_bytes()).get("metadata") is None
                    and CONFIG in weights.folder.files
                ):
                    hint = 'add "metadata": {}, or pass the model through safetensors-reshard'
                    yield rb.Finding("has no metadata, which loaders require", weights.file, hint=hint)
            except FormatError as error:
                yield rb.Finding(str(error), weights.file, hint=error.hint)
