"""Cast floats to the bits that torch gives."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from releasebuild.formats.weights.tensors.arrays import NUMPY_DTYPES
from releasebuild.formats.weights.tensors.finite import find_nonfinite


def cast(data: bytes, source: str, target: str) -> bytes:
    """Round to the nearest value, ties to even. Raises OverflowError with a finite value that has none."""
    values = np.frombuffer(data, NUMPY_DTYPES[source])
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        # torch goes through float32, and so rounds a float64 twice.
        single = values.astype("<f4", copy=False)
        result = single.astype(NUMPY_DTYPES[target], copy=False).tobytes()
        if not find_nonfinite(result, target):
            return result
        special = np.frombuffer(result, NUMPY_DTYPES[target]).copy()
        if (overflows := values[np.isinf(special) & np.isfinite(values)]).size:
            raise OverflowError(float(overflows[0]))
        nan = np.isnan(single)
    special.view(f"<u{special.itemsize}")[nan] = _nan_bits(single[nan].view("<u4"), source, target)
    return special.tobytes()


def _nan_bits(bits: NDArray[Any], source: str, target: str) -> NDArray[Any] | int:
    """Which NaN a cast gives depends on the CPU, in torch as in NumPy. These are torch's on x86, on every machine."""
    if target == "BF16":
        return 0x7FC0 if source == "F16" else 0xFFFF
    if target == "F16":
        return (bits >> 16 & 0x8000) | 0x7E00 | (bits >> 13 & 0x3FF)
    return bits if source == "BF16" else bits | 0x0040_0000
