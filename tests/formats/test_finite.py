import numpy as np
import pytest

from releasebuild.formats.weights.tensors.finite import find_nonfinite


def verdict(value):
    return "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else None


@pytest.mark.parametrize(
    ("dtype", "width", "host"),
    [("F16", 2, "<f2"), ("BF16", 2, "<f4"), ("F8_E5M2", 1, "<f2"), ("F32", 4, "<f4"), ("F64", 8, "<f8")],
)
def test_agrees_with_numpy_around_the_top_of_the_range(dtype, width, host):
    """bfloat16 and E5M2 are the high bytes of a type that numpy has."""
    infinity = int.from_bytes(np.array(np.inf, host).tobytes()[-width:], "little")
    sign = 1 << (8 * width - 1)
    for magnitude in (0, 1, infinity - 1, infinity, infinity + 1, sign - 1):
        for bits in (magnitude, magnitude | sign):
            data = bits.to_bytes(width, "little")
            value = np.frombuffer(data.rjust(np.dtype(host).itemsize, b"\0"), host)[0]
            assert find_nonfinite(bytes(800) + data + bytes(80), dtype) == verdict(value)


@pytest.mark.parametrize(
    ("dtype", "nans"),
    [("F8_E4M3", [0x7F, 0xFF]), ("F8_E4M3FNUZ", [0x80]), ("F8_E5M2FNUZ", [0x80]), ("F8_E8M0", [0xFF])],
)
def test_types_without_infinity(dtype, nans):
    found = {byte: kind for byte in range(256) if (kind := find_nonfinite(bytes([byte]), dtype))}
    assert found == dict.fromkeys(nans, "NaN")


def test_looks_at_both_parts_of_a_complex_number():
    assert find_nonfinite(np.array([1, complex(0, np.inf)], "<c8").tobytes(), "C64") == "infinity"
