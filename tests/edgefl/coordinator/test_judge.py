"""Who is named at the end of a run. tests/live/test_operator.py has data that goes wrong later."""

import numpy as np
import pytest

import edgefl
from tests.support.toy import summary


def named(tmp_path, x, y, **keys):
    columns = np.column_stack([np.repeat(np.arange(5), len(x) // 5), np.arange(len(x)), x, y])
    np.savetxt(tmp_path / "log.csv", columns, "%.5g", ",", header="unit,time,a,b,label", comments="")
    data = {"source": str(tmp_path / "log.csv"), "group": "unit", "time": "time"} | keys.pop("data", {})
    job = {"data": data, "split": {"kind": "group"}, "model": {"args": {"features": 40}}} | keys
    return summary(edgefl.simulate(job, out=tmp_path / "run", workers=1, report=False).folder)["contradicting"]


@pytest.mark.parametrize(("rows", "expected"), [(slice(0, 400), ["0"]), (slice(330, 400), [])])
def test_wrong_labels_are_named_but_not_a_hard_validation_part(tmp_path, rows, expected):
    y = np.arange(2000) % 2
    x = np.random.default_rng(0).normal(size=(2000, 2)) + 4 * y[:, None]
    x[rows] = 4 - x[rows]
    assert named(tmp_path, x, y) == expected


@pytest.mark.parametrize(("factor", "noise", "expected"), [(-1, 0, ["0"]), (1, 2, [])])
def test_targets_of_the_wrong_sign_are_named_but_not_noisy_ones(tmp_path, factor, noise, expected):
    x, errors = np.split(np.random.default_rng(0).normal(size=(2000, 3)), [2], axis=1)
    y = x.sum(axis=1) + 0.1 * errors[:, 0]
    y[:400] = factor * y[:400] + noise * errors[:400, 0]
    assert named(tmp_path, x, y, objective={"kind": "regression"}, data={"target": "label"}) == expected
