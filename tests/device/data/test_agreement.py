from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from edgefl_broker.errors import EdgeflError
from edgefl_device.data import agree_classes, from_arrays, hold_out, relabel, reorder_columns

TABLE = replace(from_arrays([[1, 2, 3], [4, 5, 6]], ["on", "new"]), columns=("a", "B", "c"))


@settings(max_examples=20, derandomize=True)
@given(st.permutations(["10", "2", "2.0", "-1", "0.5", " Walk", "walk", "ｗalk", "SIT", "9007199254740993"]))
def test_classes_do_not_depend_on_who_reports_first(names):
    assert agree_classes(names) == ("-1", "0.5", "2", "10", "9007199254740993", "SIT", "walk")


def test_unknown_class_is_counted_and_never_mapped_to_another():
    samples, others = relabel(TABLE, ["off", "ON"])
    assert (samples.batch(slice(None)).tolist(), samples.labels.tolist()) == ([[1, 2, 3]], [1])
    assert others == {"new": 1}


def test_columns_follow_the_fleet(caplog):
    assert reorder_columns(TABLE, ["c", "b "]).values.tolist() == [[3, 2], [6, 5]]
    assert 'Left out the column "a"' in caplog.text
    with pytest.raises(EdgeflError, match='lacks the feature column "d"'):
        reorder_columns(TABLE, ["a", "d"])


def test_random_validation_part_takes_its_share_of_each_class():
    samples = from_arrays(np.zeros((63, 1)), [0] * 50 + [1] * 10 + [2] * 2 + [3])
    train, validation = hold_out(samples, 0.2, seed=1)
    assert np.bincount(validation.labels, minlength=4).tolist() == [10, 2, 1, 0]
    assert sorted([*train.rows, *validation.rows]) == list(range(63))
    assert hold_out(samples, 0.2, seed=1)[1].rows.tolist() == validation.rows.tolist()
    assert hold_out(samples, 0.2, seed=2)[1].rows.tolist() != validation.rows.tolist()
    assert [len(part) for part in hold_out(samples, 0, seed=1)] == [63, 0]
