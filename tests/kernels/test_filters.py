import numpy as np
import pytest

from edgefl_device.engines.native.graphs.runner import _Plan
from edgefl_device.engines.native.graphs.table import Table
from edgefl_device.engines.native.store import kernel_image
from edgefl_device.program.filters import Bank, draw
from edgefl_kernels.training.cpu import runnable_cpus
from edgefl_kernels.training.machine import Machine


def by_definition(bank, rows):
    filters, features = draw(bank), []
    for dilation, padded, own, taps, cuts in zip(
        filters.dilations, filters.padded, filters.rows, filters.taps, filters.cuts, strict=True
    ):
        signals = np.pad(rows[own].astype(float), [(0, 0), (4 * dilation * padded,) * 2])
        windows = np.lib.stride_tricks.sliding_window_view(signals, 8 * dilation + 1, axis=1)[..., ::dilation]
        z = np.einsum("kij,itj->kt", taps, windows)
        features += [
            (z > cuts[:, None]).mean(axis=1),
            np.log(np.square(z).mean(axis=1) + 1e-8),
            z.max(axis=1),
            np.sqrt((z.clip(0) * (z > z.max(axis=0) - 1e-4)).mean(axis=1) + 1e-6),
            np.sqrt((z < z.min(axis=0) + 1e-4).mean(axis=1)),
        ]
    return np.concatenate(features)


@pytest.mark.parametrize("cpu", runnable_cpus()[:2], ids=lambda cpu: cpu.name)
@pytest.mark.parametrize(("channels", "length"), [(1, 9), (1, 100), (2, 17), (6, 128), (1, 531), (40, 33)])
def test_the_kernel_pools_as_defined(cpu, channels, length):
    bank = Bank(7, channels, length, 11)
    rows = np.random.default_rng(0).normal(size=(3, 2 * channels, length)).astype(np.float32)
    rows[1, :, length // 2 :] = 0.25  # it stands still, so that all centred filters tie
    signals = (table := Table(cpu, 6)).new(6, *rows.shape[1:])
    pooled = _Plan(table, [signals], table.filters(signals, bank), Machine(kernel_image("graphs", cpu))).run([rows], 3)
    np.testing.assert_allclose(pooled, [by_definition(bank, own) for own in rows], atol=2e-4)


def test_a_bank_reads_every_channel_and_fits_its_window():
    filters = draw(Bank(3, 40, 49, 48))
    read = {row % 40 for rows, used in zip(filters.rows, filters.used, strict=True) for row in rows[:used]}
    assert read == set(range(40))
    assert set(filters.dilations) == {1, 2, 3, 4, 5} and filters.padded.sum() == 24
    np.testing.assert_array_equal(filters.taps.any(axis=(1, 3)).sum(axis=1), filters.used)


def test_a_seed_draws_the_same_filters_for_good():
    """Stored programs hold only the seed."""
    filters = draw(Bank(1, 2, 64, 2))
    assert (filters.dilations.tolist(), filters.rows.tolist()) == ([1, 3], [[1, 0], [1, 0]])
    assert np.rint(filters.taps[0, 0, 0] * (60 * filters.used[0]) ** 0.5).tolist() == [-4, -1, 1, 0, 2, 3, -2, 4, -3]
