"""Conversions between element types, against ml_dtypes, NumPy and exact arithmetic."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import plait
from op_harness import apply

EIGHT_BIT_FLOATS = [
    ml_dtypes.float8_e4m3fn,
    ml_dtypes.float8_e4m3fnuz,
    ml_dtypes.float8_e5m2,
    ml_dtypes.float8_e5m2fnuz,
]
NARROW_FLOATS = [np.float16, ml_dtypes.bfloat16, *EIGHT_BIT_FLOATS, ml_dtypes.float4_e2m1fn]
INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
SUB_BYTE_INTEGERS = [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2, ml_dtypes.uint2]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def cast(x, to, **attributes):
    return apply("Cast", x, to=to, **attributes)


def every_number(dtype):
    codes = np.arange(2 ** ml_dtypes.finfo(dtype).bits)
    return codes.astype(f"uint{8 * np.dtype(dtype).itemsize}").view(dtype)


def assert_identical(actual, expected):
    """Equal, down to the sign of zero."""
    assert actual.dtype == expected.dtype
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(
        np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0])
    )


@pytest.mark.parametrize("dtype", [*NARROW_FLOATS, ml_dtypes.float8_e8m0fnu])
def test_every_narrow_float_widens_exactly_and_comes_back(dtype):
    x = every_number(dtype)
    for wide in (np.float32, np.float64):
        assert_identical(cast(x, wide), x.astype(wide))
        assert_identical(cast(x.astype(wide), dtype, saturate=False), x)


@pytest.mark.parametrize("dtype", NARROW_FLOATS)
def test_rounding_at_and_beside_every_tie(dtype):
    numbers = np.unique(every_number(dtype).astype(np.float64))
    numbers = numbers[np.isfinite(numbers)]
    below, above = numbers[:-1], numbers[1:]
    ties = (below + above) / 2
    for wide in (np.float32, np.float64):
        x = ties.astype(wide)
        assert_identical(cast(x, dtype), x.astype(np.float32).astype(dtype))
        # A float64 that went through float32 would land on the tie.
        np.testing.assert_array_equal(cast(np.nextafter(x, -np.inf), dtype).astype(float), below)
        np.testing.assert_array_equal(cast(np.nextafter(x, np.inf), dtype).astype(float), above)


def test_a_large_integer_is_rounded_once():
    just_over_a_tie = np.array([2**60 + 2**52 + 1])
    assert cast(just_over_a_tie, ml_dtypes.bfloat16).astype(float) == 2**60 + 2**53


@pytest.mark.parametrize("dtype", NARROW_FLOATS)
def test_numbers_out_of_range(dtype):
    x = np.float32([3.4e38, -3.4e38, np.inf, -np.inf, 1e-44, -1e-44])
    assert_identical(cast(x, dtype, saturate=False), x.astype(dtype))
    largest = float(ml_dtypes.finfo(dtype).max) if dtype in EIGHT_BIT_FLOATS else np.inf
    assert_identical(cast(x, dtype), np.clip(x, -largest, largest).astype(dtype))


@pytest.mark.parametrize(
    ("mode", "expected"), [("up", [1, 2, 2, 4]), ("down", [1, 1, 1, 2]), ("nearest", [1, 1, 2, 2])]
)
def test_rounding_to_a_power_of_two(mode, expected):
    y = cast(np.float32([1, 1.25, 1.5, 2.5]), ml_dtypes.float8_e8m0fnu, round_mode=mode)
    assert y.astype(float).tolist() == expected


@pytest.mark.parametrize(("source", "target"), list(itertools.permutations(INTEGERS, 2)))
def test_integers_wrap(source, target):
    limits = np.iinfo(source)
    x = np.array([limits.min, limits.min + 1, 0, 100, limits.max - 1, limits.max], source)
    np.testing.assert_array_equal(cast(x, target), x.astype(target), strict=True)


@pytest.mark.parametrize("dtype", SUB_BYTE_INTEGERS)
def test_sub_byte_integers_wrap(dtype):
    x = np.arange(-20, 20)
    assert cast(x, dtype).tobytes() == x.astype(dtype).tobytes()
    np.testing.assert_array_equal(cast(x.astype(dtype), np.int64), x.astype(dtype).astype(np.int64))


def test_floats_truncate_toward_zero():
    assert cast(np.float32([-2.9, -0.5, 0.5, 2.9]), np.int32).tolist() == [-2, 0, 0, 2]
    assert cast(np.float64([2.0**63 + 2048]), np.uint64).tolist() == [2**63 + 2048]


def test_numbers_become_the_shortest_text_that_reads_back():
    x = np.float32([0.1, 100000, -2.5e-7, np.nan, np.inf, -np.inf])
    assert cast(x, "string").tolist() == ["0.1", "100000", "-2.5e-07", "NaN", "INF", "-INF"]
    assert cast(np.array([-(2**63)]), "string").tolist() == [str(-(2**63))]


def test_text_becomes_numbers():
    text = np.array(["1e-5", " +2.5 ", "+INF", "-inf", "nAn", "1e999", "1e-999"], object)
    assert_identical(cast(text, np.float32), np.float32([float(x) for x in text]))
    text = np.array([str(2**62 + 1), "-100.7", "1E3"], object)
    assert cast(text, np.int64).tolist() == [2**62 + 1, -100, 1000]


@pytest.mark.parametrize("text", ["", "ten", "1.5x"])
def test_other_text_is_refused(text):
    with pytest.raises(plait.Error, match=f"cannot read a number from the string '{text}'"):
        cast(np.array([text], object), np.float32)
