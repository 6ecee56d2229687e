"""A device of the release takes part in `soap` as it is, beside one that uses the codec it lacks."""

import numpy as np

from tests.release import parties
from tests.release.jobs import files_in, job_on
from tests.support.fleets import in_thread, metrics
from tests.support.release import released_call


def test_each_device_uses_the_codec_that_it_has_in_the_same_round(data, broker, tmp_path):
    fleet = {"codec": "compact", "codec_down": "compact"}
    model = {"source": "mlp", "args": {"hidden": [1000]}}
    job = job_on(data, "soap-compact", rounds=12, model=model, training={}, strategy={"name": "soap"}, fleet=fleet)
    old, new = ({device: file} for device, file in files_in(data).items())
    with released_call(parties.join_each, [job], broker.url, tmp_path, old) as finish:
        joined = in_thread(parties.join_each, [job], broker.url, tmp_path, new)
        served = in_thread(parties.serve_each, [job], broker.url, tmp_path)
        finish()
        served.result(60), joined.result(60)

    lines, weights = metrics(tmp_path / job["name"] / "run"), 10_003
    assert [line["devices"] for line in lines] == [2] * 12
    assert lines[-1]["accuracy"] > 0.75
    for way in ("bytes_up", "bytes_down"):  # a byte a weight for the one, and about a bit for the other
        assert 1.1 < np.median([line[way] for line in lines]) / weights < 1.4
