"""Find NaN and infinity from the bits, since numpy has no bfloat16 or 8-bit floats."""

_LARGEST_FINITE = {
    "F8_E4M3": (1, 0x7E),
    "F8_E5M2": (1, 0x7B),
    "F16": (2, 0x7BFF),
    "BF16": (2, 0x7F7F),
    "F32": (4, 0x7F7F_FFFF),
    "C64": (4, 0x7F7F_FFFF),
    "F64": (8, 0x7FEF_FFFF_FFFF_FFFF),
}
"""Bytes per number, and the bits of the largest one. Without the sign, what follows is infinity and then NaN."""

_ONLY_NAN = {"F8_E4M3FNUZ": 0x80, "F8_E5M2FNUZ": 0x80, "F8_E8M0": 0xFF}

CAN_BE_NONFINITE = frozenset(_LARGEST_FINITE) | frozenset(_ONLY_NAN)


def find_nonfinite(data: bytes, dtype: str) -> str | None:
    """`"NaN"` if these little-endian values hold one, else `"infinity"` if they hold that, else None."""
    if dtype in _ONLY_NAN:
        return "NaN" if _ONLY_NAN[dtype] in data else None

    import numpy as np  # slow to import, and only a scan needs it

    width, largest = _LARGEST_FINITE[dtype]
    # As unsigned integers the negative values sort last, and as signed ones the positive: two passes, and no copy.
    sign = 1 << (8 * width - 1)
    magnitude = max(int(np.frombuffer(data, f"<{kind}{width}").max(initial=0)) % sign for kind in "ui")
    if magnitude <= largest:
        return None
    return "infinity" if magnitude == largest + 1 and dtype != "F8_E4M3" else "NaN"
