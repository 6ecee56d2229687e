"""One device's data must not decide for the fleet."""

import numpy as np
import pytest

import edgefl
from edgefl import EdgeflError
from edgefl.coordinator.joining.vetting import vet_classes, vet_newcomers, vet_values
from edgefl.fleet.descriptions import Description, Introduction
from edgefl.fleet.schema import Schema
from edgefl.job import load_job
from edgefl_device.data import from_arrays
from edgefl_device.objectives.statistics import channel_sums

JOB = load_job({"strategy": {"name": "fedavg"}})
SCHEMA = Schema((1,), ("on", "off"), ("temp",), False, np.float32([20]), np.float32([2]))


def said(**classes):
    return [Introduction(device, (1,), tuple(own), ("temp",), False) for device, own in classes.items()]


def summed(**columns):
    held = {device: from_arrays(np.asarray(column, dtype=np.float32)) for device, column in columns.items()}
    return [Description(device, len(own), None, channel_sums(own), None) for device, own in held.items()]


def sensor(mean=20, deviation=2, glitch=None):
    values = np.random.default_rng(0).normal(mean, deviation, 300)
    values[7] = values[7] if glitch is None else glitch
    return values


@pytest.mark.parametrize("others", [{"a": "xy"}, {"a": "xy", "b": "yz"}])
@pytest.mark.parametrize("count", [300, 9999])
def test_founder_with_a_wrong_label_column_is_refused(others, count):
    verdicts = vet_classes(JOB, said(**others, odd=map(str, range(count))))
    assert list(verdicts.refused) == ["odd"]
    assert f"{count:,} classes that no other device has" in verdicts.refused["odd"]


def test_founder_that_shares_no_class_is_remarked_on():
    verdicts = vet_classes(JOB, said(a=["on", "off"], b=["ON", "idle"], odd="01"))
    assert (verdicts.refused, list(verdicts.remarks)) == ({}, ["odd"])


@pytest.mark.parametrize(
    "classes", [{"a": "ab", "b": "cd", "c": "ef"}, {"a": "a", "b": "b"}, {"a": "ab", "b": "bc", "c": "abcdefgh"}]
)
def test_label_skew_is_no_fault(classes):
    verdicts = vet_classes(JOB, said(**classes))
    assert not verdicts.refused and not verdicts.remarks


@pytest.mark.parametrize(
    "odd", [sensor(glitch=65535), sensor(glitch=4294967295), sensor(glitch=-9999), sensor(65535, 0), sensor(2e4, 2e3)]
)
def test_device_that_would_ruin_the_scaling_is_refused_as_founder_or_newcomer(odd):
    for others in ({"a": sensor()}, {"a": sensor(), "b": sensor(25), "c": sensor(18, 5)}):
        verdicts = vet_values(JOB, SCHEMA, [], summed(**others, odd=odd))
        assert list(verdicts.refused) == ["odd"] and '"temp"' in verdicts.refused["odd"]
    assert list(vet_newcomers(JOB, SCHEMA, summed(a=sensor(30, 9), odd=odd)).refused) == ["odd"]


@pytest.mark.parametrize(
    "columns",
    [
        {"a": sensor(20, 0.01), "b": sensor(20.01, 0.01), "c": sensor(25, 0.01)},  # precise, with an offset
        {"a": sensor(0, 0), "b": sensor(0, 0), "c": sensor(3, 8)},  # rain in one place
    ],
)
def test_devices_that_merely_differ_are_not_named(columns):
    verdicts = vet_values(JOB, SCHEMA, [], summed(**columns))
    assert not verdicts.refused and not verdicts.remarks


def test_a_class_of_its_own_explains_a_devices_values():
    quiet = sensor(0, 0.001)
    verdicts = vet_values(JOB, SCHEMA, said(a=["off"], b=["off"], c=["on"]), summed(a=quiet, b=quiet, c=sensor(0, 5)))
    assert (verdicts.refused, list(verdicts.remarks)) == ({}, ["c"])


def simulated(folder, spoil, **tables):
    """Three logs that a threshold on temp tells apart, of which `spoil` changes the last."""
    rng = np.random.default_rng(0)
    (folder / "logs").mkdir()
    for name in ("a", "b", "odd"):
        rows = [[f"{rng.normal(20 + 8 * (row % 2)):.2f}", ("off", "on")[row % 2]] for row in range(300)]
        rows = spoil(rows) or rows if name == "odd" else rows
        (folder / "logs" / f"{name}.csv").write_text("temp,label\n" + "".join(f"{t},{label}\n" for t, label in rows))
    job = {"rounds": 3, "model": {"source": "linear"}, "data": {"source": str(folder / "logs")}}
    job |= {"split": {"kind": "files"}, "training": {"learning_rate": 0.2}} | tables
    return edgefl.simulate(job, out=folder / "run", workers=1)


@pytest.mark.parametrize(
    ("spoil", "named"),
    [
        (lambda rows: rows[30].__setitem__(0, "4294967295"), 'odd.csv, row 32: "temp" is 4294967295'),
        (lambda rows: [["65535", label] for _, label in rows], 'Refused odd: its "temp"'),
        (lambda rows: [[t, f"n{row}"] for row, (t, _) in enumerate(rows)], "Refused odd: it has 300 classes"),
        (lambda rows: rows[30].__setitem__(1, "of"), 'odd: the whole fleet has one sample of the class "of"'),
    ],
)
def test_spoilt_device_is_named_and_the_rest_learn(tmp_path, caplog, spoil, named):
    assert simulated(tmp_path, spoil).accuracy > 0.97
    assert named in caplog.text


def test_number_taken_for_a_class_is_called_regression(tmp_path):
    rows = "".join(f"{row % 7},{row / 8}\n" for row in range(200))
    (tmp_path / "log.csv").write_text("x,label\n" + rows)
    with pytest.raises(EdgeflError, match='kind = "regression"'):
        edgefl.simulate({"data": {"source": str(tmp_path / "log.csv")}}, out=tmp_path / "run", workers=1)


def test_stray_pixel_in_a_corner_refuses_nobody():
    pictures = {device: np.random.default_rng(0).integers(256, size=(60, 64)).astype(float) for device in "abc"}
    for device, brightness in zip("abc", (1, 1, 255), strict=True):
        pictures[device][:, 0] = (np.arange(60) < (1 if brightness == 1 else 20)) * brightness
    deviation = np.float32([0.1] + [74] * 63)
    schema = Schema((64,), ("on", "off"), (), False, np.float32([0] + [127] * 63), deviation)
    for verdicts in (vet_values(JOB, schema, [], summed(**pictures)), vet_newcomers(JOB, schema, summed(**pictures))):
        assert not verdicts.refused and not verdicts.remarks
