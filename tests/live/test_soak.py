"""The short form of benchmarks/soak.py."""

import pytest

from edgefl_device.storage.models import ModelStore
from tests.support.soak import Soak
from tests.support.world import made_up_world


def test_a_fleet_outlives_seeded_mishaps(tmp_path):
    with made_up_world() as world:
        soak = Soak(world, tmp_path, seed=0)
        soak.suffer(40)
    assert min(soak.tally[kind] for kind in ("kill", "restart", "pause", "truncate", "delete", "duplicates told")) > 0
    assert soak.tally["runs"] >= 3


def test_the_soak_notices_a_device_that_keeps_a_stale_model_in_silence(tmp_path, monkeypatch):
    monkeypatch.setattr(ModelStore, "require_final", lambda *_: None)
    with made_up_world() as world:
        soak = Soak(world, tmp_path, seed=0, rounds=12)
        soak.suffer(0)
        soak.begin_run()
        soak.recover(9)
        soak.parties["device-0"].pause()
        soak.until(lambda: len(soak.counted) == 12, "the run does not go on")
        soak.parties["device-0"].resume()
        with pytest.raises(AssertionError, match="device-0 took a stale model"):
            soak.suffer(0)
