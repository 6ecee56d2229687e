"""A board sends all of its sums each time, so the pool must be able to take its earlier ones out."""

import numpy as np

from edgefl.fleet.results import Increment, Sender
from edgefl.fleet.shelf import Shelf
from edgefl.strategies.ridge.pool import Pool
from edgefl_device.objectives.feature_sums import FeatureSums


def test_in_a_fleet_of_more_devices_than_cohorts_each_boards_samples_count_once(tmp_path):
    x, shelf = np.random.default_rng(0).standard_normal((150, 30, 4), np.float32), Shelf(tmp_path)

    def sent(device, count):
        sums = FeatureSums.of(x[device, :count], np.ones((count, 1)))
        return Increment(sums, sums, (Sender(f"d{device}", True, False, 0, replaces=device % 2 == 1),))

    pool = Pool.empty(4, 1).added((sent(device, 10 if device % 2 else 30) for device in range(150)), shelf)
    pool = pool.added((sent(device, 30) for device in range(1, 150, 2)), shelf)
    expected = FeatureSums.of(x.reshape(-1, 4), np.ones((4500, 1)))
    assert pool.total.count == 4500 and not any(cohort.doubled for cohort in pool.cohorts)
    np.testing.assert_allclose(pool.total.scatter, expected.scatter, atol=0.01)
