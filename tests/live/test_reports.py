"""What the report of a real fleet says, on a made-up network."""

import re

import numpy as np
import pytest

import edgefl
from edgefl.runs.report import write_report
from edgefl.runs.status import read_status
from tests.edgefl.runs.report.test_page import Page
from tests.support.toy import summary

pytestmark = pytest.mark.reports

JOB = {"model": {"args": {"features": 40}}, "fleet": {"min_devices": 4}}


def finished(site, job, devices="abcd"):
    for device in devices:
        site.join(device)
    site.serve(job)
    site.until(lambda: site.parties[""].ended == "")
    return Page(site.run / "report.html")


def test_with_a_test_set_a_device_is_scored_on_its_own_data_and_named(plant):
    for device in "abcdt":
        plant.write(device, 300, told=(1, 0, 2) if device == "d" else (0, 1, 2))
    page = finished(plant, JOB | {"data": {"test": str(plant.folder / "t.csv")}})
    assert page.within("strong")[2] == "d" and "its labels contradict" in page.text
    assert summary(plant.run)["device_accuracy"]["d"] < 0.4 < 0.85 < summary(plant.run)["device_accuracy"]["a"]


@pytest.mark.parametrize("shared", [False, True])
def test_an_offset_and_a_stuck_sensor_are_named_and_so_is_the_weakest_class(plant, shared):
    for device in "abcde":
        plant.write(device, 300, shift=(0, 4, 0) if device == "b" else 0)
    header, *rows = (path := plant.folder / "e.csv").read_text().splitlines()
    path.write_text("\n".join([header, *("0" + row[row.index(",") :] for row in rows)]))
    page = finished(plant, JOB | {"fleet": {"min_devices": 5, "share_histograms": shared}}, "abcde")
    notes = {device: own.get("notes") for device, own in read_status(plant.run)["devices"].items()}
    assert (
        'its "b" reads higher' in page.text
        and 'its "a" is stuck' in page.text
        and "No sensor" not in page.text[: page.text.index("Each device")]
    )
    prose = " ".join(page.within("p") + page.within("li"))  # a chart's axis also reads "Device a"
    assert "Device b" in prose and not any(notes[device] or f"Device {device}" in prose for device in "acd")
    by_class = summary(plant.run)["by_output"]
    assert f"Weakest class: {min(by_class, key=lambda name: by_class[name]['recall'])}" in page.within("dt")


def test_an_unfinished_run_shows_its_state_the_devices_model_and_who_was_away(plant):
    plant.start(JOB | {"rounds": "forever", "fleet": {"min_devices": 4, "heartbeat": 1}})
    plant.parties["d"].kill()
    plant.world.wait(10)
    for device in "abcabc":
        plant.write(device, 200)
        if device == "c":
            plant.rests()
    plant.join("d")
    plant.rests()
    back = edgefl.roll_back(plant.run)
    plant.world.wait(4)
    plant.parties[""].stop()
    page = Page(write_report(plant.run))
    assert page.within("strong")[0] == "Stopped" and "as of 20" in page.text and "final model" not in page.text
    assert f"The devices' model is that of round {back}. It stays" in page.text
    assert {"2 rounds, last in 2–3", "2 of 4 rounds", "4 of 4 rounds"} <= set(page.within("td"))
    assert any(cell.startswith(f"round {back}") for cell in page.within("td"))
    assert sum(500 < int(cell) < 700 for cell in page.within("td") if cell.isdecimal()) == 3, "present counts"


def test_each_of_two_targets_stands_beside_its_own_trivial_guess(tmp_path):
    x = np.random.default_rng(0).normal(size=(900, 3))
    rows = np.column_stack([x[:, :2], 1000 * (x[:, 0] + x[:, 1]), x[:, 2]])
    np.savetxt(tmp_path / "log.csv", rows, "%.4f", ",", header="a,b,power,wear", comments="")
    data = {"source": str(tmp_path / "log.csv"), "target": ["power", "wear"]}
    job = {"objective": {"kind": "regression"}, "data": data, "model": JOB["model"], "split": {"devices": 3}}
    result = edgefl.simulate(job, out=tmp_path / "run", workers=1)
    page = Page(result.folder / "report.html")
    assert page.within("dt")[:2] == ["RMSE of power", "RMSE of wear"] and "(trivial " in page.within("dd")[1]
    for text in (page.text, str(result)):
        assert "For wear, the model is hardly better than always answering the mean" in text
        assert re.search(r"wear: RMSE [\d.]+ \(trivial [\d.]+\), MAE 0\.\d+ \(trivial 0\.", text)


def test_a_private_report_opens_with_its_guarantee_and_has_no_false_figure_or_advice(plant):
    for device in "abcd":
        plant.write(device, 2000)
    data = {"classes": ["0", "1", "2"], "validation": 0.2}
    page = finished(plant, JOB | {"data": data, "privacy": {"epsilon": 3, "public": ["validation"]}})
    assert page.text.index("ε = 3") < page.text.index("Rounds")
    assert not [words for words in ("share_histograms", " 0 ms", " 0 samples") if words in page.text]
