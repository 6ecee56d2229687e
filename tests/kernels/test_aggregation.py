import ctypes
import mmap
import tracemalloc

import numba
import numpy as np
import pytest
from scipy.stats import trim_mean

from edgefl_kernels import (
    Quantized,
    accumulate,
    accumulate_clipped,
    accumulate_many,
    dequantize,
    median,
    quantize,
    trimmed_mean,
    update_norm,
)
from edgefl_kernels._lanes import store
from edgefl_kernels._selection import select

SIZES = [0, 1, 31, 32, 65, 256, 1001]
CODECS = [(8,), (4,), (32,), (8, 4, 32)]


def draw(count, size, codecs=(8, 4, 32)):
    """Updates in each of `codecs` by turns, and their values as rows."""
    rng = np.random.default_rng(size)
    updates = []
    for index in range(count):
        values = (rng.standard_normal(size) * np.geomspace(0.01, 10, size)).astype(np.float32)
        bits = codecs[index % len(codecs)]
        updates.append(values if bits == 32 else quantize(values, bits))
    return updates, np.array([dequantize(u) if isinstance(u, Quantized) else u for u in updates], np.float64)


@pytest.mark.parametrize("codecs", CODECS)
@pytest.mark.parametrize("size", SIZES)
def test_accumulate_adds_the_weighted_values_singly_or_together(size, codecs):
    updates, values = draw(7, size, codecs)
    weights = [3, 0.25, -2, 0, 7.1, 1, 5]
    singly, together = np.ones(size), np.ones(size)
    for update, weight in zip(updates, weights, strict=True):
        accumulate(singly, update, weight)
    accumulate_many(together, updates, weights)
    np.testing.assert_allclose(singly, 1 + weights @ values, atol=2e-5)
    np.testing.assert_array_equal(together, singly)


@pytest.mark.parametrize("bits", [8, 4])
def test_every_code_decodes_exactly(bits):
    codes = np.arange(257).astype(np.uint8)[::-1]
    size = codes.size * 8 // bits
    update = Quantized(bits, size, np.full(-(-size // 256), 0.5, np.float32), codes)
    fields = [(int(byte) >> shift) % 2**bits for byte in codes for shift in range(0, 8, bits)]
    expected = [(field - 2**bits if field >= 2 ** (bits - 1) else field) / 2 for field in fields]
    total = np.zeros(size)
    accumulate(total, update, 1)
    assert total.tolist() == median([update]).tolist() == dequantize(update).tolist() == expected


def test_arrival_order_matters_only_to_float64_rounding():
    updates, _ = draw(50, 1000)
    weights = np.random.default_rng(0).random(50)
    forward, backward = np.zeros(1000), np.zeros(1000)
    accumulate_many(forward, updates, weights)
    accumulate_many(backward, updates[::-1], weights[::-1])
    np.testing.assert_allclose(forward, backward, rtol=0, atol=1e-12)


@pytest.mark.parametrize("size", SIZES)
def test_norm_and_clipping(size):
    for update, values in zip(*draw(3, size), strict=True):
        norm = np.linalg.norm(values)
        assert update_norm(update) == pytest.approx(norm)
        for max_norm, shrunk in ((norm / 4 + 1e-30, 0.25), (2 * norm + 1, 1), (np.inf, 1)):
            total = np.zeros(size)
            accumulate_clipped(total, update, 3, max_norm)
            np.testing.assert_allclose(total, 3 * shrunk * values, rtol=1e-6)


def test_huge_updates_are_clipped_and_averaged_without_overflow():
    huge = quantize(np.full(100, 3e38), 8)
    total = np.zeros(100)
    accumulate_clipped(total, huge, 1, 10)
    np.testing.assert_allclose(total, 1)
    np.testing.assert_allclose(median([huge, huge]), 3e38, rtol=1e-6)


@pytest.mark.parametrize("codecs", CODECS)
@pytest.mark.parametrize("size", SIZES[1:])
def test_median_and_trimmed_mean_at_every_size(size, codecs):
    updates, values = draw(10, size, codecs)
    np.testing.assert_array_equal(median(updates), np.median(values, axis=0).astype(np.float32), strict=True)
    np.testing.assert_allclose(trimmed_mean(updates, 0.2), trim_mean(values, 0.2), rtol=1e-6)


def test_median_and_trimmed_mean_for_every_number_of_updates():
    updates, values = draw(1000, 70)
    for count in (*range(1, 70), 100, 127, 128, 129, 1000):
        np.testing.assert_allclose(median(updates[:count]), np.median(values[:count], axis=0), rtol=1e-6)
        for trim in (0, 0.29, 0.49):
            np.testing.assert_allclose(trimmed_mean(updates[:count], trim), trim_mean(values[:count], trim), rtol=1e-6)


def test_updates_are_not_expanded():
    size = 200_000
    updates, total = [quantize(np.ones(size), 4)] * 20, np.zeros(size)
    for work, allowed in ((lambda: accumulate(total, updates[0], 1), 0), (lambda: median(updates), 4 * size)):
        work()
        tracemalloc.start()
        work()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < allowed + size // 2


def before_a_guard_page(data):
    """A read-only copy of `data`, whose next byte would crash the process if it were read."""
    pages = mmap.mmap(-1, 2 * mmap.PAGESIZE)
    start = mmap.PAGESIZE - len(data)
    pages[start : mmap.PAGESIZE] = data
    guard = ctypes.c_void_p(np.frombuffer(pages, np.uint8).ctypes.data + mmap.PAGESIZE)
    assert ctypes.CDLL(None).mprotect(guard, mmap.PAGESIZE, 0) == 0
    return memoryview(pages)[start : mmap.PAGESIZE].toreadonly()


@pytest.mark.parametrize("size", SIZES[1:])
def test_read_only_unaligned_buffers_work_and_nothing_past_them_is_touched(size):
    updates, values = draw(3, size)
    received = [Quantized.from_bytes(before_a_guard_page(u.to_bytes()), u.bits, size) for u in updates[:2]]
    received.append(np.frombuffer(before_a_guard_page(updates[2].tobytes()), np.float32))
    received.append(np.frombuffer(b"x" + updates[2].tobytes(), np.float32, offset=1))
    values = values[[0, 1, 2, 2]]
    room = np.full(size + 64, -0.0)  # even adding zero would change these
    accumulate_many(room[:size], received, [1] * 4)
    np.testing.assert_allclose(room[:size], values.sum(axis=0), atol=1e-5)
    assert room[size:].tobytes() == np.full(64, -0.0).tobytes()
    np.testing.assert_allclose(median(received), np.median(values, axis=0), rtol=1e-6)
    np.testing.assert_allclose([update_norm(u) for u in received], np.linalg.norm(values, axis=1), rtol=1e-6)


@pytest.mark.parametrize(
    ("updates", "weights", "cause"),
    [
        ([quantize([1, 2], 8)], [1], "2 values, but the total has 3"),
        ([np.ones(1, np.float32)], [1], "1 values, but the total has 3"),
        ([np.ones((1, 3), np.float32)], [1], "shape"),
        ([np.ones(3), quantize([1, 2], 4)], [1, 1], "one size"),
        ([np.ones(3), np.float32([1, 2, np.nan])], [1, 1], r"update\[2\] is nan"),
        ([np.ones(3)], [np.inf], r"weights\[0\] is inf"),
        ([np.ones(3), np.ones(3)], [1], "2 updates but 1 weights"),
    ],
)
def test_refused_updates_leave_the_total_untouched(updates, weights, cause):
    total = np.zeros(3)
    with pytest.raises(ValueError, match=cause):
        accumulate_many(total, updates, weights)
    assert not total.any()


@pytest.mark.parametrize(
    "total", [np.zeros(3, np.float32), np.zeros(6)[::2], np.zeros((1, 3)), np.frombuffer(bytes(24)), [0.0] * 3]
)
def test_total_that_cannot_be_added_to_in_place_is_refused(total):
    with pytest.raises(ValueError, match="writable, contiguous float64"):
        accumulate(total, np.ones(3), 1)


def test_settings_out_of_range_are_refused():
    with pytest.raises(ValueError, match="no updates"):
        median([])
    for trim in (-0.1, 0.5, np.nan):
        with pytest.raises(ValueError, match="trim"):
            trimmed_mean([np.ones(3)], trim)
    for max_norm in (0, -1, np.nan):
        with pytest.raises(ValueError, match="max_norm"):
            accumulate_clipped(np.zeros(3), np.ones(3), 1, max_norm)


@pytest.mark.parametrize("count", [201, 334])
@pytest.mark.parametrize("kind", ["normal", "ties", "liars", "sorted", "extremes"])
def test_the_middle_of_many_updates_is_that_of_sorting_them(count, kind):
    random = np.random.default_rng(count)
    values = random.normal(size=(count, 300))
    values = {
        "normal": values,
        "ties": values.round() * (random.random(300) < 0.9),
        "liars": values * 10.0 ** (random.integers(0, 30, (count, 1)) * (random.random((count, 1)) < 0.4)),
        "sorted": np.sort(values, axis=0),
        "extremes": np.where(values > 0, 3e38, -3e38),
    }[kind].astype(np.float32)
    ordered = np.sort(values, axis=0).astype(np.float64)
    np.testing.assert_array_equal(median(list(values)), np.median(ordered, axis=0).astype(np.float32))
    for trim in (0, 0.1, 0.45):
        kept = ordered[int(trim * count) : count - int(trim * count)]
        assert (np.abs(trimmed_mean(list(values), trim) - kept.mean(axis=0)) <= 1e-6 * np.abs(kept).mean(axis=0)).all()


def test_selection_ends_at_any_rank_without_falling_back_to_sorting():
    @numba.njit
    def selected(out, rows, rank, sample):
        values, found = select(rows, rank, sample)
        store(out, 0, values)
        return found

    rows, out = np.random.default_rng(0).standard_normal((1000, 32), np.float32), np.empty(32, np.float32)
    for rank in (0, 50, 100, 200, 499, 799, 899, 949, 999):
        assert selected(out, rows, rank, np.sort(rows[:32], axis=0))
        np.testing.assert_array_equal(out, np.sort(rows, axis=0)[rank])
