import numpy as np
import pytest

from edgefl_device.data import Samples
from edgefl_device.data.keys import sample_keys


def samples_of(values, rows=None, window=0):
    rows = np.arange(len(values)) if rows is None else np.asarray(rows)
    return Samples(values=values, rows=rows, labels=np.full(len(rows), -1), classes=(), window=window)


def test_a_window_has_one_key_in_any_log_and_cut_out():
    log = np.random.default_rng(0).normal(size=(30_000, 3))
    windows = samples_of(log, np.arange(0, 29_990, 3), 8)
    keys = sample_keys(windows)
    np.testing.assert_array_equal(keys, sample_keys(samples_of(windows.batch(slice(None)))))
    np.testing.assert_array_equal(keys[2:], sample_keys(samples_of(log[6:], windows.rows[2:] - 6, 8)))


@pytest.mark.parametrize("shape", [(16,), (2, 8), (1, 4, 4)])
def test_samples_of_a_switch_differ_in_their_keys_whenever_they_differ(shape):
    bits = (np.arange(1 << 16)[:, None] >> np.arange(16) & 1).astype(np.uint8)
    assert len(np.unique(sample_keys(samples_of(bits.reshape(-1, *shape))))) == len(bits)


def test_stored_keys_stay_valid():
    assert sample_keys(samples_of(np.array([[[1.5, -0.0], [2, 3]]]))).tolist() == [8654494090381188129]
