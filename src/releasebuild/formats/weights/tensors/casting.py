"""Cast floats to the bits that torch gives."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from releasebuild.formats.weights.tensors.arrays import NUMPY_DTYPES
from releasebuild.formats.weights.tensors.finite import find_nonfinite


def cast(data: bytes | memoryview, source: str, target: str) -> bytes:
    """Round to the nearest value, ties to even. Raises OverflowError with a finite value that has none."""
    values = np.frombuffer(data, NUMPY_DTYPES[source])
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        if "F16" in (source, target) and values.itemsize == 2:
            result = _table(source, target).take(values.view("<u2"), mode="wrap").tobytes()
        else:
            result = _convert(values, target).tobytes()
        if not find_nonfinite(result, target):
            return result
        special = np.frombuffer(result, NUMPY_DTYPES[target]).copy()
        if (overflows := values[np.isinf(special) & np.isfinite(values)]).size:
            raise OverflowError(float(overflows[0]))
        single = values.astype("<f4")
        nan = np.isnan(single)
    special.view(f"<u{special.itemsize}")[nan] = _nan_bits(single[nan].view("<u4"), source, target)
    return special.tobytes()


def _convert(values: NDArray[Any], target: str) -> NDArray[Any]:
    """torch goes through float32, and so rounds a float64 twice."""
    return values.astype("<f4", copy=False).astype(NUMPY_DTYPES[target], copy=False)


@cache
def _table(source: str, target: str) -> NDArray[Any]:
    """The result for every 16-bit value. Looking one up is several times as fast as NumPy's float16 conversion."""
    return _convert(np.arange(1 << 16, dtype="<u2").view(NUMPY_DTYPES[source]), target)


def _nan_bits(bits: NDArray[Any], source: str, target: str) -> NDArray[Any] | int:
    """Which NaN a cast gives depends on the CPU, in torch as in NumPy. These are torch's on x86, on every machine."""
    if target == "BF16":
        return 0x7FC0 if source == "F16" else 0xFFFF
    if target == "F16":
        return np.asarray((bits >> 16 & 0x8000) | 0x7E00 | (bits >> 13 & 0x3FF))
    return bits if source == "BF16" else bits | 0x0040_0000
