"""Compares two models tensor by tensor, whatever their formats and shards."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from releasebuild.checkpoints.reading import LazyTensor
from releasebuild.diff.models import Model, Recorded, Tensors, digest_of


@dataclass(frozen=True)
class TensorChanges:
    added: Sequence[str]
    removed: Sequence[str]
    reshaped: Sequence[str]
    recast: Sequence[str]
    """A tensor may be reshaped too."""
    changed: Sequence[str]
    """In their values alone, as far as is known."""
    unchanged: int
    shapes: Mapping[str, tuple[Sequence[int], Sequence[int]]]
    dtypes: Mapping[str, tuple[str, str]]
    """Both have the old and the new, for those that differ."""
    digest_only: int
    """How many tensors have a shape that only one side, or neither, knows."""


def compare_tensors(old_model: Model, new_model: Model) -> TensorChanges:
    several = max(len(old_model.checkpoints), len(new_model.checkpoints)) > 1
    old, new = (_by_name(model, labelled=several) for model in (old_model, new_model))
    same_source = old_model.sources is not None and old_model.sources == new_model.sources
    shapes, dtypes, changed, unchanged, digest_only = {}, {}, [], 0, 0
    for name in sorted(old.keys() & new.keys()):
        was, now = old[name], new[name]
        if was.shape is None or now.shape is None:
            digest_only += 1
        elif was.shape != now.shape:
            shapes[name] = was.shape, now.shape
        before, after = _dtype(was, now, same_source), _dtype(now, was, same_source)
        if before and after and before != after:
            dtypes[name] = before, after
        if name in shapes or name in dtypes:
            continue
        if _are_equal(was, now):
            unchanged += 1
        else:
            changed.append(name)
    added, removed = sorted(new.keys() - old.keys()), sorted(old.keys() - new.keys())
    return TensorChanges(added, removed, [*shapes], [*dtypes], changed, unchanged, shapes, dtypes, digest_only)


def _by_name(model: Model, *, labelled: bool) -> Tensors:
    return {
        f"{label}:{name}" if labelled else name: tensor
        for label, tensors in model.checkpoints.items()
        for name, tensor in tensors.items()
    }


def _dtype(tensor: LazyTensor | Recorded, other: LazyTensor | Recorded, same_source: bool) -> str | None:
    """Of two conversions of one source, the one that did not cast has the dtype that the other cast from."""
    return tensor.dtype or (other.cast_from if same_source and isinstance(other, Recorded) else None)


def _are_equal(old: LazyTensor | Recorded, new: LazyTensor | Recorded) -> bool:
    if isinstance(old, LazyTensor) and isinstance(new, LazyTensor):
        return all(was == now for was, now in zip(old.chunks(), new.chunks(), strict=True))
    return _digest(old) == _digest(new)


def _digest(tensor: LazyTensor | Recorded) -> str:
    return tensor.sha256 if isinstance(tensor, Recorded) else digest_of(tensor.chunks())
