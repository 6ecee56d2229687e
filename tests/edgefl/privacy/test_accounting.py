import math

import pytest
from scipy import optimize, stats

from edgefl.privacy import accounting
from edgefl_device.privacy import renyi

CASES = [(3, 1e-5, 0.1, 100), (1, 1e-6, 0.01, 5000), (8, 1e-5, 0.3, 20), (0.3, 1e-5, 1.0, 10)]


@pytest.mark.parametrize(("epsilon", "delta", "rate", "steps"), CASES)
def test_the_noise_spends_the_budget_and_the_devices_own_accountant_agrees(epsilon, delta, rate, steps):
    noise = accounting.noise_for(epsilon, delta, rate, steps)
    spent, own = accounting.epsilon_of(noise, delta, rate, steps), renyi.epsilon_of([(rate, noise, steps)], delta)
    assert 0.99 * epsilon < spent <= epsilon
    assert 0.98 * spent < own <= spent * (1 + 1e-6)


def test_without_sampling_epsilon_is_above_the_gaussian_mechanisms_exact_one_and_near_it():
    """Balle and Wang, 2018, theorem 8. A hundred steps at a deviation of 20 are one at 2."""

    def delta(epsilon):
        return stats.norm.cdf(0.25 - 2 * epsilon) - math.exp(epsilon) * stats.norm.cdf(-0.25 - 2 * epsilon)

    exact = optimize.brentq(lambda epsilon: delta(epsilon) - 1e-5, 0.1, 10)
    for found in (accounting.epsilon_of(20, 1e-5, 1.0, 100), renyi.epsilon_of([(1.0, 20, 100)], 1e-5)):
        assert exact < found < 1.1 * exact


def test_a_device_composes_steps_of_different_jobs():
    import dp_accounting as dp

    jobs, reference = [(0.1, 2.0, 50), (0.01, 0.9, 700), (1.0, 30.0, 9)], dp.rdp.RdpAccountant()
    for rate, noise, steps in jobs:
        reference.compose(dp.PoissonSampledDpEvent(rate, dp.GaussianDpEvent(noise)), steps)
    assert renyi.epsilon_of(jobs, 1e-5) == pytest.approx(reference.get_epsilon(1e-5), rel=0.01)
    assert renyi.epsilon_of([], 1e-5) == 0
