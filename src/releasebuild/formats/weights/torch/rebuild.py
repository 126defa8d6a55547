"""The few constructors that describe tensors. Each stands in for the function of that name in torch."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.tensors.tensor import (
    DTYPE_BITS,
    MAX_DIMENSIONS,
    Storage,
    StridedView,
    Tensor,
    are_counts,
)
from releasebuild.formats.weights.torch.unpickle import Constructor, Global, Placeholder

DTYPES = {
    "bool": "BOOL",
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    "float4_e2m1fn_x2": "F4",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e4m3fnuz": "F8_E4M3FNUZ",
    "float8_e5m2": "F8_E5M2",
    "float8_e5m2fnuz": "F8_E5M2FNUZ",
    "float8_e8m0fnu": "F8_E8M0",
    "bfloat16": "BF16",
    "float16": "F16",
    "float32": "F32",
    "float64": "F64",
    "complex64": "C64",
}

_STORAGE_TYPES = {
    "UntypedStorage": ("uint8", 1),
    "BoolStorage": ("bool", 1),
    "ByteStorage": ("uint8", 1),
    "CharStorage": ("int8", 1),
    "ShortStorage": ("int16", 2),
    "IntStorage": ("int32", 4),
    "LongStorage": ("int64", 8),
    "BFloat16Storage": ("bfloat16", 2),
    "HalfStorage": ("float16", 2),
    "FloatStorage": ("float32", 4),
    "DoubleStorage": ("float64", 8),
    "ComplexFloatStorage": ("complex64", 8),
    "ComplexDoubleStorage": ("complex128", 16),
    "QInt8Storage": ("qint8", 1),
    "QUInt8Storage": ("quint8", 1),
    "QUInt4x2Storage": ("quint4x2", 1),
    "QUInt2x4Storage": ("quint2x4", 1),
    "QInt32Storage": ("qint32", 4),
}
"""Each one's dtype, and the bytes per element."""


class Unsupported(NamedTuple):
    """Weights that safetensors cannot hold. They are an error only if they are to be converted."""

    what: str
    way_out: str
    part: Placeholder | None = None
    """A `DTensor` or `ShardedTensor` as it was pickled, for joining it with those of the other ranks."""


class StorageId(NamedTuple):
    key: str
    dtype: str
    item_size: int
    size: int
    """Of the whole storage, in bytes."""
    window: tuple[int, int]
    """The bytes of it that tensors may use. The earliest files have storages that are part of another."""


class PickledTensor(NamedTuple):
    """A tensor as the pickle has it, known to lie inside its storage."""

    dtype: str
    storage: StorageId
    start: int
    layout: StridedView

    def locate(self, storages: Mapping[str, Storage], big_endian: bool) -> Tensor:
        layout = self.layout._replace(big_endian=big_endian and self.layout.item_size > 1)
        size = math.prod(layout.shape) * layout.item_size
        shape = (*layout.shape[:-1], 2 * layout.shape[-1]) if self.dtype == "F4" else layout.shape
        plain = size == 0 or (_is_row_major(layout) and not (layout.big_endian or layout.conjugated or layout.negated))
        return Tensor(self.dtype, shape, size, storages[self.storage.key], self.start, None if plain else layout)


def _is_row_major(layout: StridedView) -> bool:
    expected = 1
    for size, stride in zip(reversed(layout.shape), reversed(layout.strides), strict=True):
        if size != 1 and stride != expected:
            return False
        expected *= size
    return True


class StorageIds:
    """Reads a pickle's persistent ids, and remembers the storages that they name."""

    def __init__(self) -> None:
        self.by_key: dict[str, StorageId] = {}

    def load(self, saved: Any) -> object:
        if type(saved) is not tuple or len(saved) > 6 or saved[0] not in ("storage", "module"):
            raise FormatError("its pickle has a persistent id that is not a storage")
        if saved[0] == "module":  # the older format saves a class with its source code
            return saved[1]
        _, kind, key, _location, count, *view = saved
        if type(kind) is not Global or kind.name not in _STORAGE_TYPES:
            raise FormatError("its pickle names an unknown type of storage")
        if type(key) not in (str, int) or not are_counts([count]):
            raise FormatError("its pickle has a storage without a valid key and size")
        dtype, item_size = _STORAGE_TYPES[kind.name]
        window = view[0] if view and view[0] is not None else (key, 0, count)
        if type(window) is not tuple or len(window) != 3 or not are_counts(window[1:]) or sum(window[1:]) > count:
            raise FormatError("its pickle has a view that lies outside its storage")
        _, first, length = window
        storage = StorageId(str(key), dtype, item_size, count * item_size, (first * item_size, length * item_size))
        if self.by_key.setdefault(storage.key, storage).size != storage.size:
            raise FormatError(f"its pickle gives storage {storage.key!r} two sizes")
        return storage


def _tensor(storage: Any, offset: Any, shape: Any, strides: Any, dtype_name: str | None, flags: Any) -> object:
    if type(storage) is not StorageId:
        raise FormatError("its pickle has a tensor without a storage")
    dtype_name = dtype_name or storage.dtype
    if (dtype := DTYPES.get(dtype_name)) is None:
        return unsupported_dtype(dtype_name)
    if type(shape) in (tuple, list) and len(shape) > MAX_DIMENSIONS:
        raise FormatError(f"has a tensor that exceeds the limit of {MAX_DIMENSIONS} dimensions")
    if not are_counts(shape) or not are_counts(strides) or len(shape) != len(strides):
        raise FormatError("its pickle has a tensor without a valid shape and strides")
    layout = StridedView(max(DTYPE_BITS[dtype] // 8, 1), tuple(shape), tuple(strides))
    start = _first_byte(storage, offset, layout)
    if flags is not None and (type(flags) is not dict or not flags.keys() <= {"conj", "neg"}):
        return Unsupported("a tensor with unknown flags", "save tensor.clone() instead")
    if flags:
        layout = layout._replace(conjugated=bool(flags.get("conj")) and dtype == "C64", negated=bool(flags.get("neg")))
    if layout.negated and dtype.startswith(("BOOL", "F4", "F8")):
        return Unsupported(f"a negated view of {dtype_name}", "save tensor.resolve_neg() instead")
    if dtype == "F4" and not shape:
        return Unsupported("a packed float4 scalar", "give it a dimension with tensor.reshape(1), and save again")
    return PickledTensor(dtype, storage, start, layout)


def unsupported_dtype(name: str) -> Unsupported:
    return Unsupported(f"a {name} tensor", "cast it to a type that safetensors has, and save again")


def _first_byte(storage: StorageId, offset: Any, layout: StridedView) -> int:
    if not are_counts([offset]):
        raise FormatError("its pickle has a tensor without a valid offset")
    if 0 in layout.shape:
        return 0
    last = offset + sum((size - 1) * stride for size, stride in zip(layout.shape, layout.strides, strict=True))
    start, length = storage.window
    if (last + 1) * layout.item_size > length:
        raise FormatError(
            f"is corrupt: a tensor of shape {list(layout.shape)}, strides {list(layout.strides)} and offset {offset} "
            f"reaches outside its storage of {length:,} bytes"
        )
    return int(start + offset * layout.item_size)


def _typed_tensor(args: tuple[Any, ...]) -> object:
    return _tensor(args[0], args[1], args[2], args[3], None, args[6] if len(args) > 6 else None)


def _untyped_tensor(args: tuple[Any, ...]) -> object:
    if type(args[6]) is not Global:
        raise FormatError("its pickle has a tensor without a dtype")
    return _tensor(args[0], args[1], args[2], args[3], args[6].name, args[7] if len(args) > 7 else None)


def _wrapped(args: tuple[Any, ...]) -> object:
    """A parameter: its values are those of the tensor inside."""
    return args[0] if args and type(args[0]) in (PickledTensor, Unsupported) else _UNKNOWN


def _device_tensor(args: tuple[Any, ...]) -> object:
    """A copy on the CPU, which torch casts to the dtype that follows."""
    data, dtype = args[0], args[1]
    same = type(data) is PickledTensor and type(dtype) is Global and DTYPES.get(dtype.name) == data.dtype
    return data if same else _ON_DEVICE


def _subclass(args: tuple[Any, ...]) -> object:
    """A tensor with attributes, or of a subclass: another constructor and its arguments."""
    function, kind, inner = args[:3]
    if type(kind) is Global and kind.name in ("DTensor", "ShardedTensor"):
        part = Placeholder(kind.name, inner)
        part.state = args[3]
        way_out = "give all ranks' files to torch-distributed-convert"
        return Unsupported(f"one rank's part of a {kind.name}", way_out, part)
    constructor = CONSTRUCTORS.get(function) if type(function) is Global else None
    if constructor is None or constructor is _subclass or type(inner) is not tuple:
        return _UNKNOWN
    return constructor(inner)


def _always(value: Unsupported) -> Constructor:
    return lambda args: value


_UNKNOWN = Unsupported("a tensor subclass with no data of its own", "save plain tensors, such as tensor.full_tensor()")
_ON_DEVICE = Unsupported("a tensor in a device's own format", "save tensor.cpu() instead")
_SPARSE = Unsupported("a sparse tensor", "save tensor.to_dense() instead")
_META = Unsupported("a meta tensor, with no data", "load or initialise the weights, and save again")

_TORCH_UTILS: dict[str, Constructor] = {
    "_rebuild_tensor": _typed_tensor,
    "_rebuild_tensor_v2": _typed_tensor,
    "_rebuild_tensor_v3": _untyped_tensor,
    "_rebuild_parameter": _wrapped,
    "_rebuild_parameter_with_state": _wrapped,
    "_rebuild_device_tensor_from_cpu_tensor": _device_tensor,
    "_rebuild_device_tensor_from_numpy": _always(_ON_DEVICE),
    "_rebuild_xla_tensor": _always(_ON_DEVICE),
    "_rebuild_wrapper_subclass": _always(_UNKNOWN),
    "_rebuild_sparse_tensor": _always(_SPARSE),
    "_rebuild_sparse_csr_tensor": _always(_SPARSE),
    "_rebuild_qtensor": _always(Unsupported("a quantized tensor", "save tensor.dequantize() instead")),
    "_rebuild_nested_tensor": _always(Unsupported("a nested tensor", "save each of tensor.unbind() by name")),
    "_rebuild_meta_tensor_no_storage": _always(_META),
}

CONSTRUCTORS: dict[Global, Constructor] = {
    **{Global("torch._utils", name): constructor for name, constructor in _TORCH_UTILS.items()},
    Global("torch.nn.parameter", "Parameter"): _wrapped,
    Global("torch.nn.parameter", "UninitializedParameter"): _always(_META),
    Global("torch.tensor", "_rebuild_from_type"): _subclass,
    Global("torch._tensor", "_rebuild_from_type"): _subclass,
    Global("torch._tensor", "_rebuild_from_type_v2"): _subclass,
}
