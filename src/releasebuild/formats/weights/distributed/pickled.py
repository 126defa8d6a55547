"""Values from a pickle, checked for their types as they are taken."""

from collections.abc import Mapping
from typing import Any, TypeVar

from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.tensors.tensor import MAX_DIMENSIONS, Tensor, are_counts
from releasebuild.formats.weights.torch.rebuild import DTYPES, Unsupported, unsupported_dtype
from releasebuild.formats.weights.torch.unpickle import Placeholder

Kind = TypeVar("Kind")


def field(holder: object, key: str, kind: type[Kind]) -> Kind:
    """An item of a pickled dict, or an attribute of a pickled object."""
    return expect(fields(holder).get(key), kind, key)


def fields(holder: object) -> Mapping[Any, Any]:
    if type(holder) is Placeholder:
        holder = holder.entries or holder.state
    if type(holder) in (tuple, list) and len(holder) == 2:  # type: ignore[arg-type]
        holder = holder[1]  # type: ignore[index]  # the attributes of a class with slots
    return holder if type(holder) is dict else {}


def expect(value: object, kind: type[Kind], what: str) -> Kind:
    if type(value) is not kind:
        raise invalid(what)
    return value


def counts(value: Any, what: str) -> tuple[int, ...]:
    """A shape or an offset, pickled as a `torch.Size`, a tuple or a list."""
    if type(value) is Placeholder and type(value.args) is tuple and len(value.args) == 1:
        value = value.args[0]
    if not are_counts(value) or len(value) > MAX_DIMENSIONS:
        raise invalid(what)
    return tuple(value)


def whole_tensor(dtype: str, shape: object) -> Tensor | Unsupported:
    """`dtype` is torch's name."""
    if dtype not in DTYPES or DTYPES[dtype] == "F4":
        return unsupported_dtype(dtype)
    return Tensor.without_storage(DTYPES[dtype], counts(shape, "shape"))


def invalid(what: str) -> FormatError:
    return FormatError(f"has no valid {what}", "it is corrupt, or in a layout that releasebuild does not know")
