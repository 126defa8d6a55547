"""Distributed checkpoints as a source of the weights steps."""

import posixpath
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.checkpoints.checkpoint import Checkpoint, Select, SourceFormat
from releasebuild.checkpoints.config import read_config, text_config
from releasebuild.checkpoints.discovery import Files, Source, files_of, find_safetensors
from releasebuild.checkpoints.layout import is_picked
from releasebuild.checkpoints.selection import select_weights
from releasebuild.conventions.model_files import ADAPTER_CONFIG, CONFIG
from releasebuild.conventions.tensor_names import input_embedding
from releasebuild.conventions.training_state import TRAINING_STATE
from releasebuild.conventions.weight_files import SAFETENSORS, CheckpointName
from releasebuild.formats.weights.distributed.discovery import find_saves, find_slices
from releasebuild.formats.weights.distributed.hf_slices import CONSOLIDATED_FROM
from releasebuild.formats.weights.distributed.load import read_save
from releasebuild.formats.weights.distributed.save import Paths, Save, Sharded
from releasebuild.formats.weights.tensors.tensor import PieceError, Tensor
from releasebuild.formats.weights.torch.tree import Branch, Plain, holds_moments, resolve


def paths_of(files: Files) -> Paths:
    return {name: file.location for name, file in files.items()}


@contextmanager
def blame_pieces(files: Files) -> Iterator[None]:
    try:
        yield
    except PieceError as error:
        raise rb.StepError(str(error), file=files[error.file], hint=error.hint) from None


def refuse_ranks(files: Files, picked: Sequence[Source]) -> None:
    """For `torch-zip-convert`, given the checkpoints that it is about to convert, which may be none."""
    names = set(files_of(picked))
    for save in find_saves(paths_of(files)):
        taken = names.intersection(save.files)
        # A lone file of DTensors may hold plain tensors too, and the others are refused one by one.
        alone = save.files if save.kind == "ranks" and len(save.files) == 1 and not save.problem else save.whole
        if names and (not taken or (len(taken) == 1 and taken <= set(alone))):
            continue
        with blame_pieces(files):
            if save.problem and not taken.intersection(save.whole):
                raise save.problem
        raise _rank_file_error(files[min(taken, default=save.files[0])])


def _rank_file_error(file: rb.InputFile) -> rb.StepError:
    hint = 'join them with: uses = "torch-distributed-convert"'
    return rb.StepError("is one of the files that several ranks saved together", file=file, hint=hint)


def refuse_slices(files: Files, picked: Sequence[Source]) -> None:
    """For `safetensors-reshard`: the slices of a rank are a sound safetensors file, and yet no model."""
    taken = files_of(picked)
    for save in find_slices(paths_of(taken)):
        raise _rank_file_error(taken[save.files[0]])


def without_joined_slices(ctx: rb.Context, files: Files) -> Files:
    """Leave out the slices that stay behind, below the model that torch has joined from them."""
    folders = {posixpath.join(source.naming.folder, CONSOLIDATED_FROM) for source in find_safetensors(files)}
    below = {name: file for name, file in files.items() if posixpath.dirname(name) in folders}
    if slices := [name for save in find_slices(paths_of(below)) for name in save.files]:
        ctx.info(f"left out (slices that are joined already): {listing(slices, 20)}")
    return {name: file for name, file in files.items() if name not in slices}


def _find(files: Files) -> list[Source]:
    return [_source(save, files) for save in find_saves(paths_of(files))]


def _source(save: Save, files: Files) -> Source:
    """The weights belong beside the nearest config above them. One in a `checkpoint-500/` is moved up to them."""
    state = rb.Patterns(TRAINING_STATE)
    configs = (posixpath.join(folder, base) for folder in _upwards(save.folder) for base in (CONFIG, ADAPTER_CONFIG))
    config = next((name for name in configs if name in files and not state.matches(name)), "")
    naming = CheckpointName(posixpath.dirname(config), "model", None)
    main = save.problem.file if save.problem else save.files[0]
    shards = {name.removeprefix(naming.path("")): files[name] for name in save.files}
    return Source(main, files[main], naming, shards, problem=save.problem, is_folder=True)


def _upwards(folder: str) -> list[str]:
    parts = folder.split("/") if folder else []
    return ["/".join(parts[:depth]) for depth in range(len(parts), -1, -1)]


def _rearrange(ctx: rb.Context, files: Files) -> Files:
    """Leave out what was saved for resuming, and move what lies on the way to a checkpoint up to its weights."""
    saves = find_saves(paths_of(files))
    ours = {name for save in saves for name in (*save.files, *([save.problem.file] if save.problem else ()))}
    if state := sorted({name for save in saves for name in save.companions} - ours):
        ctx.info(f"left out (training state): {listing(state, 20)}")
    kept = {name: files[name] for name in sorted(files.keys() - set(state))}
    for save in saves:
        if not is_picked(ctx, source := _source(save, files)):
            continue
        between = _upwards(save.folder)[: _upwards(save.folder).index(source.naming.folder)]
        for folder in (*between, posixpath.join(save.folder, "huggingface")):  # the last is where verl has the config
            for name in [name for name in kept if posixpath.dirname(name) == folder and name not in ours]:
                if kept.setdefault(source.naming.path(posixpath.basename(name)), file := kept.pop(name)) != file:
                    ctx.info(f"left out (another input has its name): {name}")
    return kept


def _read(source: Source) -> Sharded:
    with blame_pieces(source.files):
        [save] = find_saves(paths := paths_of(source.files))
        return read_save(save, paths)


def _tree(source: Source) -> Branch:
    return _read(source).root


def _load(source: Source, select: Select) -> Checkpoint:
    root, locate = _read(source)
    _drop_optimizer(root, select, source)
    with blame_pieces(source.files):
        return select_weights(source, source.file, root, select, locate)


def _require_last_ranks(files: Files, picked: Sequence[Source]) -> None:
    """Slices do not say how many ranks there were. Without the last, the embedding is shorter than the config says."""
    for source in picked:
        if source.name.endswith(SAFETENSORS) and (config := files.get(source.naming.path(CONFIG))):
            stated = text_config(read_config(config)).get("vocab_size")
            tensors = _tree(source).children
            embedding = tensors.get(input_embedding(tensors) or "")
            if isinstance(embedding, Tensor) and type(stated) is int and (rows := sum(embedding.shape[:1])) < stated:
                message = f"joins to an embedding of {rows:,} rows, but {CONFIG} states a vocab_size of {stated:,}"
                raise rb.StepError(message, file=source.file, hint="the files of the last ranks may be missing")


def _drop_optimizer(root: Branch, select: Select, source: Source) -> None:
    """Some trainers save an optimizer's moments among the model's names. Those become plain values, to be dropped."""
    for _, node in resolve(root, select) if select is not None else ():
        if isinstance(node, Branch):
            state = [key for key, child in node.children.items() if holds_moments(key, child)]
            node.children.update(dict.fromkeys(state, Plain("optimizer state")))
            if all(isinstance(child, Plain) for child in node.children.values()):
                message = "holds only an optimizer's state under the selected key, and that is never converted"
                raise rb.StepError(message, file=source.file, hint="releasebuild inspect lists the other keys")


_HINT = (
    "give it the folder that torch.distributed.checkpoint or DeepSpeed saved, or that of the ranks' DTensor files; "
    "a single PyTorch file needs torch-zip-convert"
)
DISTRIBUTED = SourceFormat(
    "distributed", _find, _load, _HINT, _tree, resumable=True, rearrange=_rearrange, validate=_require_last_ranks
)
