import struct

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from hypothesis.extra.numpy import arrays

from edgefl_kernels import Quantized, dequantize, quantize

LARGEST = {8: 127, 4: 7}
FLOAT32 = np.finfo(np.float32)
quick = settings(derandomize=True, max_examples=60, deadline=None, database=None)


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("size", [0, 1, 255, 256, 257, 1001])
def test_matches_the_definition_through_bytes(bits, size):
    values = np.random.default_rng(size).standard_normal(size, np.float32)
    expected = values.copy()
    for start in range(0, size, 256):
        block = expected[start : start + 256]
        scale = np.abs(block).max() / np.float32(LARGEST[bits])
        block[:] = np.rint(block / scale) * scale
    data = quantize(values, bits).to_bytes()
    assert len(data) == Quantized.byte_size(bits, size)
    np.testing.assert_array_equal(dequantize(Quantized.from_bytes(data, bits, size)), expected, strict=True)


def test_byte_layout_and_ties_to_even():
    assert quantize([127, -127, 0.5, 1.5, -2.5], 8).to_bytes() == struct.pack("<f5b", 1, 127, -127, 0, 2, -2)
    assert quantize([14, -2, -14], 4).to_bytes() == struct.pack("<f2B", 2, 0xF7, 0x09)
    assert quantize([0.0, -0.0], 8).to_bytes() == bytes(6)


@quick
@given(
    arrays(np.float32, st.integers(1, 600), elements=st.floats(width=32, allow_nan=False, allow_infinity=False)),
    st.sampled_from([8, 4]),
)
def test_any_finite_vector_comes_back_within_half_a_step(values, bits):
    update = Quantized.from_bytes(quantize(values, bits).to_bytes(), bits, values.size)
    steps = np.repeat(update.scales.astype(np.float64), 256)[: values.size]
    error = np.abs(dequantize(update).astype(np.float64) - values)
    assert (error <= 0.5001 * steps + 64 * float(FLOAT32.smallest_subnormal)).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("bits", [8, 4])
def test_extremes_keep_their_sign_and_stay_finite(bits):
    np.testing.assert_allclose(dequantize(quantize([FLOAT32.max, FLOAT32.min], bits)), [FLOAT32.max, FLOAT32.min], 1e-6)
    tiny = FLOAT32.smallest_subnormal
    # The scale rounds down to `tiny`, so the quotient passes the largest code.
    values = np.float32([1.45, -1.45]) * LARGEST[bits] * tiny
    np.testing.assert_array_equal(dequantize(quantize(values, bits)), np.float32([1, -1]) * LARGEST[bits] * tiny)
    np.testing.assert_array_equal(dequantize(quantize([tiny], bits)), [0])


@pytest.mark.parametrize(
    ("values", "bits", "cause"),
    [
        ([1, np.nan], 8, r"values\[1\] is nan"),
        ([-np.inf], 4, r"values\[0\] is -inf"),
        ([1e300], 8, "not a finite number"),
        ([[1, 2]], 8, r"shape \(1, 2\)"),
        (["1"], 8, "real numbers"),
        ([1], 2, "bits must be 8 or 4"),
    ],
)
def test_quantize_refuses(values, bits, cause):
    with pytest.raises(ValueError, match=cause):
        quantize(values, bits)


@pytest.mark.parametrize(
    ("data", "size", "cause"),
    [
        (bytes(6), 1, "take 5 bytes, not 6"),
        (b"", 2**60, "not 0"),
        (b"", -1, "negative"),
        (struct.pack("<fb", np.nan, 0), 1, "block 0 is nan"),
        (struct.pack("<fb", np.inf, 0), 1, "block 0 is inf"),
        (struct.pack("<fb", -1, 0), 1, "block 0 is -1"),
        (struct.pack("<fb", FLOAT32.max / 127.5, -128), 1, "too large"),
    ],
)
def test_from_bytes_refuses(data, size, cause):
    with pytest.raises(ValueError, match=cause):
        Quantized.from_bytes(data, 8, size)


@quick
@given(st.binary(min_size=7, max_size=7), st.sampled_from([(8, 3), (4, 5), (4, 6)]))
def test_any_bytes_are_refused_or_finite(data, shape):
    try:
        update = Quantized.from_bytes(data, *shape)
    except ValueError:
        assert not 0 <= struct.unpack_from("<f", data)[0] < 1e36
    else:
        assert np.isfinite(dequantize(update)).all()


def test_from_bytes_copies_nothing():
    data = quantize(np.ones(1000), 8).to_bytes()
    update = Quantized.from_bytes(data, 8, 1000)
    assert all(np.shares_memory(part, np.frombuffer(data, np.uint8)) for part in (update.scales, update.codes))


def test_parts_that_disagree_are_refused():
    good = quantize(np.ones(300), 8)
    with pytest.raises(ValueError, match="need 2 float32 scales"):
        Quantized(8, 300, good.scales[:1], good.codes)
    with pytest.raises(ValueError, match="need 400 uint8 codes"):
        Quantized(8, np.uint16(400), good.scales, good.codes)
    with pytest.raises(ValueError, match="not float64"):
        Quantized(8, 300, good.scales.astype(np.float64), good.codes)
