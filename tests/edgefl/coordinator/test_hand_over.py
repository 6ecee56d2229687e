"""What a hand-over costs, and when the status names it."""

import numpy as np
import pytest

import edgefl
from edgefl.runs.status import read_status
from tests.support.fleets import metrics, small_job


def bytes_a_round(out, *overrides):
    job = small_job("rounds=12", "split.devices=2", "model.args.hidden=[256]", "data.validation=0.2", *overrides)
    run = edgefl.simulate(job, out=out, workers=1, report=False).folder
    return np.mean([line["bytes_down"] for line in metrics(run)[3:-1]])


@pytest.mark.parametrize("codec", ["compact", "int8", "float32"])
def test_handing_over_each_round_adds_few_bytes(tmp_path, codec):
    plain = bytes_a_round(tmp_path / "plain", f"fleet.codec_down={codec}")
    assert bytes_a_round(tmp_path / "handed", f"fleet.codec_down={codec}", "fleet.publish_every=1") < plain + 2000


def test_the_status_names_a_model_as_soon_as_it_counts(tmp_path):
    """A rollback counts back from it."""
    named = []
    job = small_job("rounds=5", "split.devices=2", "fleet.publish_every=1")
    edgefl.simulate(job, out=tmp_path, workers=1, on_round=lambda _: named.append(read_status(tmp_path)["published"]))
    assert [one["round"] for one in named[:4]] == [1, 2, 3, 4]
