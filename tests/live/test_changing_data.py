"""Real devices whose data changes, or is wrong."""

import itertools

import numpy as np

import edgefl
from tests.support.brokers import Mosquitto
from tests.support.fleets import in_thread


def run(folder, job, **devices):
    with Mosquitto(folder) as broker:
        coordinator = in_thread(edgefl.serve, job, out=folder / "run", broker=broker.url)
        joined = {
            name: in_thread(edgefl.join, job="job", broker=broker.url, id=name, data=data, state=folder / name)
            for name, data in devices.items()
        }
        result = coordinator.result(120)
        return result, {name: each.exception(60) for name, each in joined.items()}


def test_coin_flips_in_a_sliding_buffer_score_about_half(tmp_path):
    random, firsts = np.random.default_rng(0), itertools.count(0, 5)
    x, y = random.normal(size=(1000, 20)), random.integers(2, size=1000)

    def newest():
        first = next(firsts)
        return x[first : first + 400], y[first : first + 400]

    job = {"rounds": 20, "fleet": {"min_devices": 1}, "training": {"learning_rate": 0.2, "epochs": 10}}
    result, errors = run(tmp_path, job, only=newest)
    assert next(firsts) >= 100 and errors == {"only": None}
    assert 0.3 < result.accuracy < 0.7


def test_founders_with_a_glitch_and_a_wrong_label_column_are_named_and_the_rest_go_on(tmp_path, caplog):
    random, files = np.random.default_rng(0), {}
    for name in ("sound", "glitched", "mislabelled"):
        rows = [[f"{random.normal(20 + 8 * (row % 2)):.2f}", row % 2] for row in range(300)]
        rows[30][0] = 4294967295 if name == "glitched" else rows[30][0]
        lines = (f"{temp},{row if name == 'mislabelled' else label}\n" for row, (temp, label) in enumerate(rows))
        files[name] = tmp_path / f"{name}.csv"
        files[name].write_text("temp,label\n" + "".join(lines))
    job = {"rounds": 3, "model": {"source": "linear"}, "fleet": {"min_devices": 3}, "training": {"learning_rate": 0.2}}
    result, errors = run(tmp_path, job, **files)
    assert result.accuracy > 0.97
    assert errors["sound"] is errors["glitched"] is None and "Check data.label" in str(errors["mislabelled"])
    notes = edgefl.read_status(tmp_path / "run")["devices"]["glitched"]["notes"]
    assert '1 impossible value, in "temp"' in notes[0] and 'glitched.csv, row 32: "temp" is 4294967295' in caplog.text
