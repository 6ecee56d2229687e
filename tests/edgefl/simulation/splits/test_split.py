import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings, strategies as st
from scipy.spatial.distance import cdist

from edgefl.job.split import SplitTable
from edgefl.simulation.splits import split_samples
from edgefl_broker.errors import EdgeflError
from edgefl_device.data.samples import Samples

RANDOM_KINDS = ["iid", "classes", "shards", "dirichlet", "emd", "regions", "mixed"]
BALANCED = [600] * 10
UNEQUAL = [2000, 900, 400, 1500, 1200]


def samples_of(sizes):
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    return Samples(
        values=np.zeros((len(labels), 1)),
        rows=np.arange(len(labels)),
        labels=labels,
        classes=tuple(f"c{c}" for c in range(len(sizes))),
    )


def counts_of(sizes, seed=0, **keys):
    samples = samples_of(sizes)
    split = split_samples(samples, SplitTable(**keys), seed)
    return np.array([np.bincount(samples.labels[own], minlength=len(sizes)) for own in split.devices.values()])


def emd_of(counts):
    return np.abs(counts / counts.sum(axis=1, keepdims=True) - counts.sum(axis=0) / counts.sum()).sum(axis=1)


@pytest.mark.parametrize("kind", RANDOM_KINDS)
@settings(derandomize=True, max_examples=25, deadline=None)
@given(
    sizes=st.lists(st.just(0) | st.integers(20, 200), min_size=2, max_size=12).filter(any),
    keys=st.fixed_dictionaries(
        {
            "devices": st.integers(1, 15),
            "classes_per_device": st.integers(1, 3),
            "shards_per_device": st.integers(1, 3),
            "alpha": st.floats(0.5, 100),
            "emd": st.floats(0, 1.2),
            "regions": st.integers(1, 4),
            "skew": st.sampled_from(["iid", "dirichlet", "hard"]),
        }
    ),
    seed=st.integers(0, 2**32),
)
def test_split_is_disjoint_complete_and_seeded(kind, sizes, keys, seed):
    samples, table = samples_of(sizes), SplitTable(kind=kind, **keys)
    try:
        split = split_samples(samples, table, seed)
    except EdgeflError:
        assume(False)
    parts = list(split.devices.values())
    assert len(parts) == table.devices
    assert all(len(part) and np.all(np.diff(part) > 0) for part in parts)
    assert np.array_equal(np.sort(np.concatenate(parts)), np.arange(len(samples)))
    again = split_samples(samples, table, seed)
    assert all(map(np.array_equal, parts, again.devices.values()))
    assert again.positions == split.positions


@pytest.mark.parametrize("kind", RANDOM_KINDS)
def test_another_seed_gives_another_split(kind):
    first, second = (split_samples(samples_of(BALANCED), SplitTable(kind=kind, devices=20), seed) for seed in (0, 1))
    assert not np.array_equal(first.devices["device-00"], second.devices["device-00"])


@pytest.mark.parametrize("kind", RANDOM_KINDS)
def test_ten_thousand_devices_all_get_samples(kind):
    split = split_samples(samples_of([30_000] * 10), SplitTable(kind=kind, devices=10_000, alpha=50), 0)
    assert len(split.devices) == 10_000
    assert min(map(len, split.devices.values())) >= 10
    assert list(split.devices) == sorted(split.devices)


def test_iid_evens_out_sizes_and_classes():
    counts = counts_of(UNEQUAL, devices=7)
    assert np.ptp(counts, axis=0).max() <= 1
    assert np.ptp(counts.sum(axis=1)) <= 1


@pytest.mark.parametrize(("devices", "each"), [(40, 2), (10, 1), (5, 2), (4, 3), (3, 4), (1, 10)])
def test_classes_gives_each_device_that_many_and_divides_them_evenly(devices, each):
    for seed in range(5):
        counts = counts_of(BALANCED, seed, kind="classes", devices=devices, classes_per_device=each)
        assert np.all(np.count_nonzero(counts, axis=1) == each)
        assert np.all(counts[np.arange(devices), np.arange(devices) % 10] > 0)
        assert all(np.ptp(column[column > 0]) <= 1 for column in counts.T)


def test_shards_are_equal_and_of_one_class():
    counts = counts_of(BALANCED, kind="shards", devices=20, shards_per_device=2)
    assert set(counts.ravel()) <= {0, 150, 300}
    assert np.all(counts.sum(axis=1) == 300)


def test_dirichlet_skew_grows_as_alpha_falls():
    splits = [counts_of(BALANCED, kind="dirichlet", devices=20, alpha=alpha) for alpha in (1000, 1, 0.1)]
    even, middle, skewed = (emd_of(counts).mean() for counts in splits)
    assert even < 0.1 < 0.5 < middle < 1 < skewed
    assert min(counts.sum(axis=1).min() for counts in splits) >= 10


def test_dirichlet_gives_nothing_more_to_a_device_that_has_its_part():
    counts = counts_of(BALANCED, kind="dirichlet", devices=20, alpha=0.1)
    full = (counts.cumsum(axis=1) - counts) >= 6000 / 20
    assert full.any()
    assert not counts[full].any()


@pytest.mark.parametrize("emd", [0, 0.36, 1.08, 1.8])
def test_emd_follows_the_papers_formula_on_balanced_classes(emd):
    blend = emd / (2 * (1 - 1 / 10))
    assert np.array_equal(
        counts_of(BALANCED, kind="emd", emd=emd), np.rint(600 * ((1 - blend) / 10 + blend * np.eye(10)))
    )


@pytest.mark.parametrize("devices", [3, 5, 13])
def test_emd_is_met_on_average_with_unequal_classes(devices):
    assert emd_of(counts_of(UNEQUAL, kind="emd", emd=0.8, devices=devices)).mean() == pytest.approx(0.8, abs=0.01)


def test_mixed_is_iid_on_half_and_by_label_on_the_rest():
    assert counts_of(BALANCED, kind="mixed", devices=5).tolist() == [
        [300, 300, 300, 300, 300, 0, 0, 0, 0, 0],
        [300, 300, 300, 300, 300, 0, 0, 0, 0, 0],
        [0, 0, 0, 0, 0, 600, 600, 0, 0, 0],
        [0, 0, 0, 0, 0, 0, 0, 600, 600, 0],
        [0, 0, 0, 0, 0, 0, 0, 0, 0, 600],
    ]


def test_hard_regions_hold_consecutive_labels_with_the_first_group_larger():
    counts = counts_of(BALANCED, kind="regions", regions=3, devices=6)
    held = [np.flatnonzero(row).tolist() for row in counts]
    assert held == [[0, 1, 2, 3]] * 2 + [[4, 5, 6]] * 2 + [[7, 8, 9]] * 2


@pytest.mark.parametrize(("skew", "least", "most"), [("iid", 0, 0.05), ("dirichlet", 0.5, 1.5), ("hard", 1.59, 1.61)])
def test_regions_are_iid_within_and_skewed_between(skew, least, most):
    counts = counts_of(BALANCED, kind="regions", skew=skew, regions=5, devices=20)
    assert np.ptp(counts.reshape(5, 4, 10), axis=1).max() <= 1
    assert least <= emd_of(counts).mean() <= most


@pytest.mark.parametrize("regions", [1, 2, 3, 5, 9, 14])
def test_a_device_lies_nearest_to_the_centre_of_its_region(regions):
    split = split_samples(samples_of(BALANCED), SplitTable(kind="regions", skew="iid", regions=regions, devices=200), 0)
    positions = np.array(list(split.positions.values()))
    assert cdist(positions, split.region_centres).argmin(axis=1).tolist() == list(split.regions.values())
    assert np.all((positions > 0) & (positions < 1))


def test_groups_become_devices_with_distinct_safe_ids():
    names = ("pump 7", "Pump/7", "unused", "Zoë", "../#", "test", "x" * 99, "x" * 100, "東京")
    groups = np.array([0, 1, 3, 4, 5, 6, 7, 8, 0])
    samples = replace(samples_of([9]), groups=groups, group_names=names)
    devices = split_samples(samples, SplitTable(kind="group"), 0).devices
    assert list(devices)[:5] == ["pump-7", "Pump-7-2", "Zoe", "device-3", "test-2"]
    assert all(re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", device) for device in devices)
    assert [own.tolist() for own in devices.values()] == [[0, 8], [1], [2], [3], [4], [5], [6], [7]]


@pytest.mark.parametrize(
    ("sizes", "keys", "reason"),
    [
        ([5, 5], {"devices": 10**12}, "10 samples cannot fill"),
        (BALANCED, {"kind": "classes", "devices": 4}, "cannot hold all 10 classes. Raise split.devices to 5"),
        (BALANCED, {"kind": "classes", "classes_per_device": 11}, "the data has 10 classes"),
        ([100, 3], {"kind": "classes"}, "Class 'c1' has 3 samples"),
        ([9, 9], {"kind": "shards"}, "18 samples cannot be cut into 20 shards"),
        ([49, 50], {"kind": "dirichlet"}, "needs 10 samples for each of its 10 devices"),
        (BALANCED, {"kind": "dirichlet", "devices": 400, "alpha": 0.001}, "Raise split.alpha"),
        (BALANCED, {"kind": "emd", "emd": 1.9}, "reach 1.80 at most"),
        (BALANCED, {"kind": "regions", "regions": 11, "devices": 22}, "11 regions and 10 classes"),
        (BALANCED, {"kind": "regions", "devices": 4}, "4 devices cannot fill 5 regions"),
        ([100, 2], {"kind": "regions", "regions": 2}, "leaves 3 of 10 devices without a sample"),
        (BALANCED, {"kind": "mixed", "devices": 1}, "needs 2 devices"),
        (BALANCED, {"kind": "group"}, "data.group"),
    ],
)
def test_impossible_split_is_refused_with_the_reason(sizes, keys, reason):
    with pytest.raises(EdgeflError, match=reason):
        split_samples(samples_of(sizes), SplitTable(**keys), 0)
