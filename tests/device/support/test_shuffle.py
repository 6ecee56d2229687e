import numpy as np
import pytest
from scipy.stats import chisquare

from edgefl_device.support.shuffle import mix, shuffled


def as_specified(count, seed, epoch):
    """docs/internals/programs.md, one number at a time."""
    bits = next(bits for bits in range(8, 33) if 2**bits >= count)
    for position in range(2**bits):
        for turn in range(4):
            key = mix(seed + 0x9E3779B9 * (4 * epoch + turn + 1))
            position = (position + key) * (mix(key) | 1) % 2**bits
            position ^= position >> bits // 2
        if position < count:
            yield position


def test_mix_is_murmur3s_finaliser():
    # MurmurHash3 of no bytes is the finaliser of its seed; these are its published values.
    assert [mix(0), mix(1), mix(0xFFFFFFFF)] == [0, 0x514E28B7, 0x81F16F39]


@pytest.mark.parametrize("count", [0, 1, 10, 256, 257, 3000])
@pytest.mark.parametrize(("seed", "epoch"), [(0, 0), (0xFFFFFFFF, 900)])
def test_order_is_the_specified_permutation(count, seed, epoch):
    order = shuffled(count, seed, epoch).tolist()
    assert order == list(as_specified(count, seed, epoch))
    assert sorted(order) == list(range(count))


def test_documented_example():
    assert shuffled(10, 7, 1).tolist() == [6, 0, 4, 1, 7, 5, 2, 3, 9, 8]


@pytest.mark.parametrize("vary", ["seed", "epoch"])
def test_every_pair_is_equally_likely_to_come_first(vary):
    firsts = [shuffled(5, **{"seed": 0, "epoch": 0, vary: number})[:2] for number in range(2000)]
    _, counts = np.unique(firsts, axis=0, return_counts=True)
    assert len(counts) == 20 and chisquare(counts).pvalue > 0.001


def test_batches_of_sorted_data_are_as_mixed_as_random_ones():
    shares = [(shuffled(6400, seed, 0) < 3200).reshape(-1, 64).mean(1) for seed in range(20)]
    assert np.std(shares) == pytest.approx(0.5 / 64**0.5, rel=0.1)
