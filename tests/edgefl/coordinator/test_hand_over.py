"""A hand-over costs no more than the job's codec allows."""

import numpy as np
import pytest

import edgefl
from tests.support.fleets import metrics, small_job


def bytes_a_round(out, *overrides):
    job = small_job("rounds=12", "split.devices=2", "model.args.hidden=[256]", "data.validation=0.2", *overrides)
    run = edgefl.simulate(job, out=out, workers=1, report=False).folder
    return np.mean([line["bytes_down"] for line in metrics(run)[3:-1]])


@pytest.mark.parametrize("codec", ["compact", "int8", "float32"])
def test_handing_over_each_round_adds_few_bytes(tmp_path, codec):
    plain = bytes_a_round(tmp_path / "plain", f"fleet.codec_down={codec}")
    assert bytes_a_round(tmp_path / "handed", f"fleet.codec_down={codec}", "fleet.publish_every=1") < plain + 2000
