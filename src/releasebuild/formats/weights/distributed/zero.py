"""DeepSpeed ZeRO: the fp32 master weights lie flat in the optimizer's files, and the model's has their shapes."""

import math
import posixpath
import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, BinaryIO

from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.distributed.pickled import counts, expect, field, fields, invalid
from releasebuild.formats.weights.distributed.save import OTHER_SAVE, Paths, Save, Sharded, joined, missing, opened
from releasebuild.formats.weights.tensors.tensor import DTYPE_BITS, Piece, PieceError, Tensor, Weight
from releasebuild.formats.weights.torch.load import Contents, read_contents
from releasebuild.formats.weights.torch.rebuild import PickledTensor, Unsupported
from releasebuild.formats.weights.torch.tree import Branch, Leaf, Node, build_tree

RANK_FILE = re.compile(r"(?:bf16_)?zero_pp_rank_(\d{1,9})_mp_rank_0+_?(optim|model)_states\.pt")
_HINT = (
    "load it with the code that trained it and save the whole model, or join it with DeepSpeed's ds_to_universal "
    "and your framework's converter"
)
_MIXED_UP_HINT = "the rank files were swapped or copied over each other: restore them from the save"
_PLACEHOLDER = Unsupported("an empty placeholder of ZeRO stage 3", "save again without exclude_frozen_parameters")

Shapes = dict[str, tuple[int, ...]]


def unjoinable(parallelism: str) -> FormatError:
    message = f"was saved with {parallelism} parallelism. Its ranks cannot be joined without knowing the architecture"
    return FormatError(message, _HINT)


class _Flat:
    """Flat tensors, from one file or many, as if they lay end to end."""

    def __init__(self, tensors: Sequence[tuple[str, Tensor]]) -> None:
        self._tensors = tensors
        self._starts = [0, *accumulate(math.prod(tensor.shape) for _, tensor in tensors)]
        self.length = self._starts[-1]

    def pieces(self, first: int, count: int, corner: int = 0) -> Iterator[Piece]:
        """`count` elements from `first` on, which are a parameter's from `corner` on."""
        end = min(first + count, self.length)
        while first < end:
            number = bisect_right(self._starts, first) - 1
            file, tensor = self._tensors[number]
            taken, item = min(end, self._starts[number + 1]) - first, DTYPE_BITS[tensor.dtype] // 8
            start = tensor.start + (first - self._starts[number]) * item
            yield Piece(file, Tensor(tensor.dtype, (taken,), taken * item, tensor.storage, start), (corner,))
            first, corner = first + taken, corner + taken


def read(save: Save, paths: Paths) -> Sharded:
    main = save.files[0]
    with opened(main, paths) as file:
        model = _read_rank(main, file)
    state = fields(model.value)
    _refuse_model_parallelism(state)
    module = build_tree(state.get("module"), model.locate)
    saved = {".".join(keys): leaf for keys, leaf in module.leaves()} if isinstance(module, Branch) else {}
    stage_3 = bool(RANK_FILE.fullmatch(posixpath.basename(main)))

    weights = dict(_trained(save, paths, state, stage_3)) if state.get("param_shapes") is not None else {}
    if frozen := _shapes(state.get("frozen_param_shapes") or {}):
        weights.update(_frozen(save, paths, frozen, model, stage_3))
    weights = {_as_in_module(name, saved): weight for name, weight in weights.items()}
    _add_tied(weights, saved, state.get("shared_params") or {})
    buffers = {_as_in_module(name, saved) for name in expect(state.get("buffer_names") or [], list, "buffer_names")}
    children: dict[str, Node] = {}
    for name, leaf in saved.items():
        if name not in weights and isinstance(leaf, Tensor):
            if stage_3 and leaf.shape == (0,) and name not in buffers:
                leaf = _PLACEHOLDER
            else:
                widened = name in buffers and leaf.dtype in ("F16", "BF16", "F64")
                weights[name] = Weight.whole(main, leaf)._replace(dtype="F32" if widened else leaf.dtype)
        children[name] = leaf
    if not weights:
        raise FormatError("is an empty checkpoint: it holds no tensors")
    children.update({name: Tensor.without_storage(weight.dtype, weight.shape) for name, weight in weights.items()})
    return Sharded(Branch("mapping", children), lambda wanted: {keys: weights[keys[0]] for keys in wanted})


def _as_in_module(name: object, saved: Mapping[str, Leaf]) -> str:
    """torch's `checkpoint_wrapper` is in the names of the parameters, and not in those of the state dict."""
    text = expect(name, str, "parameter name")
    return text if text in saved else text.replace("_checkpoint_wrapped_module.", "")


def _refuse_model_parallelism(state: Mapping[Any, Any]) -> None:
    """Their other files would show it, but may not have been copied."""
    degrees = fields(state.get("checkpoint_parallel_dimensions"))
    if degrees.get("pp_degree", 1) != 1 or ("module" in state and state["module"] is None):
        raise unjoinable("pipeline")
    if degrees.get("tp_degree", state.get("mp_world_size", 1)) != 1:
        raise unjoinable("tensor")
    if state.get("num_experts") or state.get("ds_autoep_layers") or state.get("autoep_layers"):
        raise unjoinable("expert")


def _shapes(saved: object) -> Shapes:
    pairs = expect(saved, dict, "shapes").items()
    return {expect(name, str, "parameter name"): counts(shape, "shape") for name, shape in pairs}


def _rank_files(save: Save, kind: str, ranks: int) -> list[str]:
    matches = [(name, RANK_FILE.fullmatch(posixpath.basename(name))) for name in save.files]
    found = [(int(match[1]), name) for name, match in matches if match and match[2] == kind]
    by_rank: dict[int, str] = {}
    for rank, name in found:
        if rank >= ranks or by_rank.setdefault(rank, name) != name:
            hint = "delete it, if it is left over from an earlier save"
            raise PieceError(f"is one file too many for a save of {ranks:,} ranks", hint, name)
    if len(by_rank) < ranks:
        prefix = "bf16_" * any(posixpath.basename(name).startswith("bf16_") for _, name in found)
        absent = (f"{prefix}zero_pp_rank_{n}_mp_rank_00_{kind}_states.pt" for n in range(ranks) if n not in by_rank)
        raise missing(absent, ranks - len(by_rank))
    return [by_rank[rank] for rank in range(ranks)]


def _read_rank(name: str, file: BinaryIO) -> Contents:
    """Only a file's name says where its values belong, so it must still have the rank that it was saved with."""
    contents = read_contents(file)
    named, saved = RANK_FILE.fullmatch(posixpath.basename(name)), RANK_FILE.search(f"{contents.saved_as}.pt")
    if named and saved and int(named[1]) != int(saved[1]):
        raise FormatError(f"is named for rank {named[1]}, but rank {saved[1]} wrote it", _MIXED_UP_HINT)
    return contents


def _optimizer(name: str, paths: Paths) -> tuple[Mapping[Any, Any], list[tuple[str, Tensor]], bool]:
    """Its state, its flat groups, and whether the file names its rank."""
    with opened(name, paths) as file:
        contents = _read_rank(name, file)
        state = field(contents.value, "optimizer_state_dict", dict)
        groups = state.get("single_partition_of_fp32_groups", state.get("fp32_flat_groups"))
        flats = [(name, _flat(group, contents)) for group in expect(groups, list, "fp32 groups")]
        return state, flats, "_rank_" in contents.saved_as


def _flat(saved: object, contents: Contents) -> Tensor:
    tensor = contents.locate(expect(saved, PickledTensor, "flat tensor"))
    if tensor.layout is not None or DTYPE_BITS[tensor.dtype] < 8:
        raise invalid("flat tensor")
    return tensor


def _ranks_of(optimizer: Mapping[Any, Any]) -> int:
    stated = optimizer.get("partition_count")
    each = {expect(count, int, "partition_count") for count in (stated if type(stated) is list else [stated])}
    if len(each) > 1:
        raise unjoinable("expert")
    if min(each, default=0) < 1:
        raise invalid("partition_count")
    return each.pop()


def _trained(save: Save, paths: Paths, state: Mapping[Any, Any], stage_3: bool) -> Iterator[tuple[str, Weight]]:
    saved = state["param_shapes"]
    groups = [_shapes(group) for group in (saved if type(saved) is list else [saved])]
    present = [name for name in save.files if name.endswith("optim_states.pt")]
    first = _optimizer(present[0], paths)[0] if present else {"partition_count": state.get("dp_world_size", 1)}
    ranks = _ranks_of(first)
    flats: list[list[tuple[str, Tensor]]] = []
    writers: dict[tuple[int | None, ...], str] = {}
    for name in _rank_files(save, "optim", ranks):
        optimizer, tensors, is_named = _optimizer(name, paths)
        if _ranks_of(optimizer) != ranks or ("fp32_flat_groups" in optimizer) != stage_3:
            raise PieceError("is of another stage or number of ranks than the files beside it", OTHER_SAVE, name)
        if not stage_3 and len(tensors) != len(groups):
            raise PieceError(f"has {len(tensors)} parameter groups, and the model has {len(groups)}", OTHER_SAVE, name)
        flats.append(tensors)
        # No two ranks hold the same trained values. Where the files do not name their ranks, their CRCs show a copy.
        crcs = tuple(tensor.storage.crc for _, tensor in tensors if tensor.size)
        if not is_named and any(crcs) and (writer := writers.setdefault(crcs, name)) != name:
            raise PieceError(f"holds the same values as {posixpath.basename(writer)}", _MIXED_UP_HINT, name)
    if stage_3:
        return _split_evenly({name: shape for group in groups for name, shape in group.items()}, flats)
    return _cut_from_groups(groups, flats, first.get("param_alignment_paddings"))


def _cut_from_groups(
    groups: Sequence[Shapes], ranks: Sequence[Sequence[tuple[str, Tensor]]], paddings: Any
) -> Iterator[tuple[str, Weight]]:
    """Stages 1 and 2: the parameters of a group lie end to end, and each rank has one stretch of that."""
    if paddings is None:
        paddings = [[0] * len(shapes) for shapes in groups]
    if [len(expect(gaps, list, "paddings")) for gaps in expect(paddings, list, "paddings")] != [*map(len, groups)]:
        raise invalid("param_alignment_paddings")
    for number, shapes in enumerate(groups):
        flat, position = _Flat([tensors[number] for tensors in ranks]), 0
        for (name, shape), gap in zip(shapes.items(), paddings[number], strict=True):
            yield name, _weight(name, shape, list(flat.pieces(position, math.prod(shape))))
            position += math.prod(shape) + counts([gap], "param_alignment_paddings")[0]
        alignment = 2 * len(ranks)
        if -position // alignment != -flat.length // alignment:
            message = f"its parameter group {number} has {position:,} values, but the ranks hold {flat.length:,}"
            raise FormatError(message, OTHER_SAVE)


def _split_evenly(shapes: Shapes, ranks: Sequence[Sequence[tuple[str, Tensor]]]) -> Iterator[tuple[str, Weight]]:
    """Stage 3: each rank has an equal share of each parameter, the last ones padded, and its shares lie end to end."""
    flats = [_Flat(tensors) for tensors in ranks]
    shares = [-(-math.prod(shape) // len(ranks)) for shape in shapes.values()]
    for flat, tensors in zip(flats, ranks, strict=True):
        if flat.length != sum(shares):
            error = FormatError(f"holds {flat.length:,} values where the model needs {sum(shares):,}", OTHER_SAVE)
            raise PieceError(str(error), error.hint, tensors[0][0]) if tensors else error
    for (name, shape), share, first in zip(shapes.items(), shares, accumulate(shares, initial=0), strict=False):
        pieces: list[Piece] = []
        for rank, flat in enumerate(flats):
            pieces += flat.pieces(first, min(share, math.prod(shape) - rank * share), rank * share)
        yield name, _weight(name, shape, pieces)


def _weight(name: str, shape: tuple[int, ...], pieces: Sequence[Piece]) -> Weight:
    return joined(name, Tensor.without_storage(pieces[0].tensor.dtype if pieces else "F32", shape), pieces)


def _frozen(save: Save, paths: Paths, shapes: Shapes, model: Contents, stage_3: bool) -> Iterator[tuple[str, Weight]]:
    """They have no master copy. Stage 3 splits them like the others, but over the model's files."""
    if not stage_3:
        fragments = field(model.value, "frozen_param_fragments", dict)
        for name in shapes:
            yield name, Weight.whole(save.files[0], model.locate(field(fragments, name, PickledTensor)))
        return
    ranks = []
    for file_name in _rank_files(save, "model", sum(name.endswith("optim_states.pt") for name in save.files)):
        with opened(file_name, paths) as file:
            contents = _read_rank(file_name, file)
            if field(contents.value, "global_steps", int) != fields(model.value).get("global_steps"):
                raise FormatError("is of another step than the files beside it", OTHER_SAVE)
            fragments = field(contents.value, "frozen_param_fragments", dict)
            ranks.append([(file_name, _flat(fragments.get(name), contents)) for name in shapes])
    yield from _split_evenly(shapes, ranks)


def _add_tied(weights: dict[str, Weight], saved: Mapping[str, Leaf], shared: object) -> None:
    """Older versions do not list them. There they show as one tensor under two names in `module`."""
    for name, first in expect(shared, dict, "shared_params").items():
        if weight := weights.get(_as_in_module(first, saved)):
            weights.setdefault(_as_in_module(name, saved), weight)
    masters = {leaf: weights[name] for name, leaf in saved.items() if name in weights}
    for name, leaf in saved.items():
        if isinstance(leaf, Tensor) and leaf.size and leaf in masters:
            weights.setdefault(name, masters[leaf])
