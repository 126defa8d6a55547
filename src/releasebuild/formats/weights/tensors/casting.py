"""The element types of safetensors as NumPy's, and casts between floats that give the same bits as torch's."""

from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from releasebuild.formats.weights.tensors.finite import find_nonfinite

NUMPY_DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(bool),
    **{f"{kind.upper()}{8 * size}": np.dtype(f"<{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
    "C64": np.dtype("<c8"),
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "F8_E5M2": np.dtype(ml_dtypes.float8_e5m2),
    "F8_E4M3": np.dtype(ml_dtypes.float8_e4m3fn),
    "F8_E8M0": np.dtype(ml_dtypes.float8_e8m0fnu),
    "F8_E4M3FNUZ": np.dtype(ml_dtypes.float8_e4m3fnuz),
    "F8_E5M2FNUZ": np.dtype(ml_dtypes.float8_e5m2fnuz),
}
"""Those narrower than a byte are missing: files pack them, and NumPy does not."""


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
