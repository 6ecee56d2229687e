from collections import Counter

import numpy as np
import pytest

from edgefl_device.storage.batches import BETWEEN, FLOOR, HELD, TRAINING, VALIDATION, Batches


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("joint", [True, False])
def test_no_few_samples_can_be_told_from_the_rest_by_any_sums_that_were_allowed(tmp_path, seed, joint):
    """Samples that were in just the same sums cannot be parted by adding and subtracting those."""
    random, path, first, last = np.random.default_rng(seed), tmp_path / "batches", 0, 0
    keys, groups = random.integers(2**63, size=2000, dtype=np.uint64), random.choice(3, 2000, p=[0.7, 0.27, 0.03])
    histories = np.full((25, len(keys)), HELD)
    for history in histories:
        last += random.choice([0, 1, 3, 30, 70])
        first = min(first + random.choice([0, 0, 1, 20]), last)
        here = np.arange(first, last)
        here = here[random.random(len(here)) > random.choice([0, 0, 0, 0.02])]
        place = np.linspace(0, 1, len(here))
        wanted = np.select([place < 0.78, place < 0.8], [TRAINING, BETWEEN], VALIDATION).astype(np.int8)
        history[here] = Batches(FLOOR, path).sides(keys[here], groups[here], wanted, joint=joint)
    summed = (histories != HELD).any(axis=0)
    alike = Counter(zip(groups[summed], map(bytes, histories.T[summed].copy()), strict=True))
    assert min(alike.values()) >= FLOOR and summed.sum() > last / 2


def test_rows_wait_until_their_class_has_ten_and_another_run_starts_afresh(tmp_path):
    def sides(count, run=1):
        keys, groups = np.arange(20 + count, dtype=np.uint64), np.repeat([0, 1], [20, count])
        return Batches(FLOOR, tmp_path / "b", run).sides(keys, groups, np.zeros(len(keys), np.int8), joint=True)

    assert [np.count_nonzero(sides(count) == HELD) for count in (9, 10, 19, 20, 21)] == [9, 0, 9, 0, 1]
    assert HELD not in sides(21, run=2)
