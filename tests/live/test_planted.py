"""Marked values, labels and file names are planted in devices' data. Under default keys, none of them leaves."""

import json
import struct

import numpy as np
import paho.mqtt.publish
import pytest
import soundfile
from PIL import Image

import edgefl
from tests.support.brokers import Mosquitto
from tests.support.fleets import in_thread, until

MARK, VALUE, TARGET = "PLANTED", 2.718281, 3.141592
SPELLINGS = [MARK.encode(), MARK.lower().encode(), b"2.71828", b"3.14159"]
SPELLINGS += [struct.pack(form, number) for number in (VALUE, TARGET) for form in ("<f", "<d")]
SPELLINGS += [struct.pack("<d", np.float32(number)) for number in (VALUE, TARGET)]
OBJECTIVES = {
    "classification": {},
    "regression": {"target": "label"},
    "forecast": {"target": "a", "window": 4, "stride": 1},
    "anomaly": {"window": 2},
}


def samples(objective, seed):
    """The label of the marked one is its own."""
    x = np.random.default_rng(seed).normal(size=(120, 2)).round(4)
    y = {
        "classification": np.where(x[:, 0] + x[:, 1] > 0, "running", "standing"),
        "regression": (x[:, 0] + x[:, 1]).round(4),
    }.get(objective, np.zeros(len(x), int)).tolist()
    x[50], y[50] = VALUE, {"classification": f"{MARK}-label", "regression": TARGET}.get(objective, 0)
    return x, y


def records(objective, seed, broken):
    x, y = samples(objective, seed)
    rows = [{"a": a, "b": b, "label": label} for (a, b), label in zip(x.tolist(), y, strict=True)]
    for row in rows if broken else rows[70:71]:
        row["a"] = row["b"] = f"{MARK}-cell"
    return rows


def table(folder, objective, seed, broken):
    lines = [",".join(map(str, row.values())) for row in records(objective, seed, broken)]
    (path := folder / f"{MARK}.csv").write_text("\n".join(["a,b,label", *lines, f"{MARK},,,,{VALUE}" * broken]))
    return path


def folder_of_logs(folder, objective, seed, broken):
    (folder / f"{MARK}-1.jsonl").write_text(
        "".join(json.dumps(row) + "\n" for row in records(objective, seed, broken)) + f"{{{MARK}\n"
    )
    (folder / f"{MARK}-2.jsonl").write_bytes(b"\xff" + MARK.encode() if broken else b"")
    return folder


def arrays(folder, objective, seed, broken):
    x, y = samples(objective, seed)
    np.savez(path := folder / f"{MARK}.npz", x=np.full(x.shape, MARK) if broken else np.float32(x), y=y, **{MARK: [1]})
    return path


def files_of(write, suffix):
    def files(folder, objective, seed, broken):
        for index in range(25):
            (place := folder / (MARK if index == 24 else ("running", "standing")[index % 2])).mkdir(exist_ok=True)
            write(path := place / f"{MARK}-{index}.{suffix}", np.random.default_rng([seed, index]))
            if broken:
                path.write_text(MARK)
        return folder

    return files


SOURCES = {
    "table": table,
    "logs": folder_of_logs,
    "arrays": arrays,
    "topic": None,
    "pictures": files_of(lambda path, random: Image.fromarray(random.integers(0, 256, (8, 8), "u1")).save(path), "png"),
    "sounds": files_of(lambda path, random: soundfile.write(path, random.uniform(-1, 1, 64), 8000), "wav"),
}
CASES = [(objective, source) for source in ("table", "logs", "topic") for objective in OBJECTIVES]
CASES += [(objective, "arrays") for objective in OBJECTIVES]
CASES += [("classification", "pictures"), ("classification", "sounds"), ("anomaly", "pictures"), ("anomaly", "sounds")]


@pytest.mark.parametrize(("objective", "source"), CASES)
def test_nothing_that_was_planted_is_in_the_traffic_or_the_run_folder(tmp_path, caplog, objective, source):
    caplog.set_level("INFO", "edgefl")
    data = OBJECTIVES[objective] if source in ("table", "logs", "topic") else {}
    data = OBJECTIVES[objective] | {"target": "channel 0"} if (objective, source) == ("forecast", "arrays") else data
    job = {
        "objective": {"kind": objective},
        "data": data,
        "model": {"args": {"features": 16}},
        "fleet": {"min_devices": 3},
    }
    with Mosquitto(tmp_path) as broker, broker.overheard("edgefl/#") as heard:

        def join(seed, *, broken=False):
            (folder := tmp_path / f"{MARK}-{seed}").mkdir()
            own = SOURCES[source](folder, objective, seed, broken) if SOURCES[source] else f"{broker.url}/{MARK}/{seed}"
            state = tmp_path / f"{MARK}-state-{seed}"
            device = in_thread(
                edgefl.join, broker=broker.url, job="job", id=f"d{seed}", data=own, state=state, patience=5
            )
            if source == "topic":
                until(lambda: f"{MARK}/{seed}" in caplog.text)
                texts = [*map(json.dumps, records(objective, seed, broken)), f"{{{MARK}"]
                paho.mqtt.publish.multiple(
                    [(f"{MARK}/{seed}", text, 1) for text in texts], "127.0.0.1", broker.ports[0]
                )
            return device

        served, broken = in_thread(edgefl.serve, job, out=tmp_path / "run", broker=broker.url), join(0, broken=True)
        until(lambda: served.done() or broken.done() or "WARNING" in caplog.text)
        devices = [join(seed) for seed in (1, 2, 3)]
        assert all(device.result(200) for device in devices) and served.result(200)
    left = b"".join([*heard, *(path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file())])
    assert b"d1" in left and (objective != "classification" or b"standing" in b"".join(heard)), "the search can find"
    assert MARK in caplog.text, "the devices' own logs say what is wrong"
    assert not [left[left.index(one) - 200 :][:400] for one in SPELLINGS if one in left]
