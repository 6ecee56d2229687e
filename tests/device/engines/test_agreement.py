import numpy as np

from edgefl_device.engines.agreement import differing, nudged, unsteadiness

EXPECTED, SIZES = {"gradient": np.ones(100)}, {"gradient": 10.0}


def off_by(share):
    return {"gradient": EXPECTED["gradient"] * (1 + share)}


def test_only_a_model_that_disagrees_with_itself_is_allowed_more():
    steady, tipping, wild = (unsteadiness(EXPECTED, off_by(share), SIZES) for share in (1e-6, 0.01, 1))
    assert differing(off_by(0.01), EXPECTED, SIZES, steady) == ["gradient"]
    assert differing(off_by(0.01), EXPECTED, SIZES, tipping) == []
    assert differing(off_by(0.1), EXPECTED, SIZES, wild) == differing(off_by(np.nan), EXPECTED, SIZES, wild) != []


def test_nudging_changes_values_but_no_id():
    ids = np.arange(-5000, 5000, dtype=np.float32)
    assert np.mean(nudged(ids) != ids) > 0.9 and np.array_equal(nudged(ids).astype(int), ids)
