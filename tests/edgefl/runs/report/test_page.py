import json
from html.parser import HTMLParser

import numpy as np
import pytest

from edgefl.runs.report import write_report
from edgefl_broker.errors import EdgeflError
from tests.support.runs import device_record, fleet_record, round_record, write_run

HOSTILE = "<script>$\\x{$\x1b[2J温"
SHOWN = "<script>$\\x{$\\x1b[2J温"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.texts, self.tags, self.links = [], [], []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(text for _, text in self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        if data.strip():
            self.texts.append((self.tags[-1], data.strip()))

    def within(self, tag):
        return [text for parent, text in self.texts if parent == tag]


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    ids = ["a", "b", "c", "d", "e"]
    lines = [
        device_record(round=r, device=d, memory=80_000_000, temperature=60 + r, throttled=d == "b")
        for r in (1, 2)
        for d in ids
    ]
    lines[2] |= {"rejected": HOSTILE, "temperature": 83.0}
    run = write_run(
        tmp_path_factory.mktemp("run"),
        fleet=fleet_record(ids, ("idle", HOSTILE, "fault"), ("x", HOSTILE), {("d", "x"): (1, 1.5)}),
        metrics=[round_record(1, accuracy=None), round_record(2, class_accuracy=[0.9, 0.25, None], phase="head")],
        devices=lines,
        summary={
            "format": 1,
            "name": HOSTILE,
            "strategy": "protonorm",
            "rounds": 2,
            "accuracy": 0.65,
            "device_accuracy": {"a": 0.9, "b": 0.2, "c": 0.8, "d": 0.5, "e": 0.7},
            "details": {"raw_prototypes": [[1, 0], [2, 2], None], "prototypes": [[1, 0], [-1, 0], None]},
        },
    )
    return Page(write_report(run))


def test_full_run_gets_every_chart(full):
    assert full.within("h3") == [
        "Accuracy against rounds",
        "Accuracy against bytes",
        "Training loss",
        "Accuracy per class",
        "Accuracy per device",
        "Accuracy per region",
        "Before alignment",
        "After alignment",
        "Classes on each device",
        "EMD per device",
        "Drift in each channel",
        "Region map",
        "Time",
        "Memory",
        "Temperature",
        "Throttled devices in each round",
        "Rejected updates in each round",
    ]
    assert full.tags.count("svg") == len(full.within("h3"))


def test_figures_follow_from_the_records(full):
    figures = dict(zip(full.within("dt"), full.within("dd"), strict=True))
    assert (figures["Accuracy"], figures["Accuracy of the worst device, b"], figures["Sent down"]) == (
        "65.0%",
        "20.0%",
        "4.0 MB",
    )
    assert "Lowest: Region 1, at 35.0%" in full.text  # the mean of b and d
    assert "The closest two are 45° apart" in full.text
    assert "The closest two are 180° apart" in full.text
    assert "d stands out: x reads high" in full.text
    assert "Highest: c, at 83 °C" in full.text
    assert "1 update from 1 device" in full.text
    assert "No sensor reported: power." in full.text


def test_page_needs_nothing_from_outside(full):
    assert full.links
    assert all(link.startswith(("#", "data:")) for link in full.links)


def test_names_stay_text(full):
    assert "script" not in full.tags
    assert "\x1b" not in full.text
    assert full.within("h1") == [SHOWN]
    assert SHOWN in full.within("td")
    assert any(label.startswith("<script>$") for label in full.within("text"))


def test_personal_accuracy_is_labelled_and_kept_apart(tmp_path):
    rounds = [round_record(1, loss=None), round_record(2, accuracy_kind="personal", loss=None)]
    page = Page(write_report(write_run(tmp_path, metrics=rounds)))
    assert page.within("h3") == [
        "Accuracy against rounds",
        "Accuracy against bytes",
        "Personal accuracy against rounds",
        "Personal accuracy against bytes",
    ]
    assert page.within("dt")[0] == "Personal accuracy"


def test_prototypes_that_were_not_aligned_are_drawn_once(tmp_path):
    details = dict.fromkeys(["raw_prototypes", "prototypes"], ((1, 0), (1, 1)))
    summary = {"format": 1, "rounds": 1, "strategy": "fedproto", "details": details}
    write_run(tmp_path, metrics=[round_record(1, accuracy=None, loss=None)], summary=summary)
    assert Page(write_report(tmp_path)).within("h3") == ["Without alignment"]


def test_unfinished_run_of_one_round_leaves_out_what_it_lacks(tmp_path):
    write_run(tmp_path, metrics=[round_record(1, accuracy=None)])
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"round": 2, "accu')
    page = Page(write_report(tmp_path))
    assert (page.within("h2"), page.within("h3")) == (["Training"], ["Training loss"])
    assert "has not finished" in page.text
    assert "Accuracy was not measured" in page.text


def test_continued_run_does_not_show_its_old_summary(tmp_path):
    summary = {"format": 1, "rounds": 1, "accuracy": 0.4, "strategy": "fedavg"}
    rounds = [round_record(number, loss=float("nan")) for number in (1, 2)]
    assert Page(write_report(write_run(tmp_path, metrics=rounds, summary=summary))).within("dd")[0] == "65.0%"


def test_page_of_a_large_fleet_stays_small_and_names_the_worst(tmp_path):
    ids = [f"d{number}" for number in range(1500)]
    accuracy = dict(zip(ids, np.linspace(1, 0.1, len(ids)).tolist(), strict=True))
    path = write_report(
        write_run(
            tmp_path,
            fleet=fleet_record(ids, [f"c{c}" for c in range(50)], ["x"], {("d777", "x"): (1, -2)}),
            devices=[device_record(round=1, device=device) for device in ids],
            summary={"format": 1, "strategy": "fedavg", "device_accuracy": accuracy},
        )
    )
    page = Page(path)
    assert path.stat().st_size < 400_000
    assert page.within("td")[0] == "d1499"
    assert "d777" in page.within("text")


def test_folder_without_results_is_refused(tmp_path):
    with pytest.raises(EdgeflError, match="no results yet"):
        write_report(tmp_path)


def test_damaged_line_is_named(tmp_path):
    (tmp_path / "metrics.jsonl").write_text(json.dumps(round_record(1)) + "\n\noops\n")
    with pytest.raises(EdgeflError, match=r"metrics\.jsonl, line 3 is damaged"):
        write_report(tmp_path)


def finished(tmp_path, metrics, predictions=None, rounds=2, **summary):
    summary = {"format": 1, "rounds": rounds, "strategy": "fedavg", "metrics": metrics} | summary
    files = {"predictions": predictions} if predictions else {}
    lines = [round_record(n + 1, accuracy=metrics.get("accuracy"), metrics=metrics) for n in range(rounds)]
    devices = [device_record(round=1, device=device) for device in "abc"]
    return Page(write_report(write_run(tmp_path, metrics=lines, summary=summary, devices=devices, **files)))


@pytest.mark.parametrize(
    ("scores", "caption"), [((1, 1, 1), "All devices are at 100.0%."), ((1, 0.5, 0.50001), "Lowest: b, c, at 50.0%.")]
)
def test_a_tie_names_no_single_loser(tmp_path, scores, caption):
    assert caption in finished(tmp_path, {"accuracy": 1}, device_accuracy=dict(zip("abc", scores, strict=True))).text


def test_a_single_round_has_its_figures_and_no_curves_of_one_point(tmp_path):
    page = finished(tmp_path, {"rmse": 2.5, "trivial_rmse": 9}, rounds=1, objective="regression")
    assert not [title for title in page.within("h3") if "against" in title or "round" in title]
    assert "2.5 (trivial 9)" in page.text and "All devices are at" in page.text


def test_numbers_are_drawn_against_the_truth_and_the_worst_device_comes_first(tmp_path):
    series = {"a": {"position": [0, 1, 2], "true": [[1], [2], [None]], "predicted": [[1.5], [2], [3]]}}
    page = finished(
        tmp_path,
        {"rmse": 2.5, "mae": 2, "trivial_rmse": 9},
        {"source": "test set", "outputs": [HOSTILE], "series": series},
        objective="regression",
        device_metrics={"a": {"rmse": 1}, "b": {"rmse": 4}, "c": {"rmse": 2}},
    )
    assert {"RMSE against rounds", f"Predicted against true: {SHOWN}", "RMSE per device"} <= set(page.within("h3"))
    assert "2 samples of the test set." in page.text
    assert "Highest: b, at 4." in page.text
    assert [cell for cell in page.within("td") if cell in "abc"] == ["b", "c", "a"]
    assert "Trivial predictor" in page.within("text")


def test_anomaly_scores_are_drawn_with_their_threshold(tmp_path):
    series = {"a": {"position": [0, 1, 2], "true": [[0], [1], [None]], "predicted": [[0], [7], [0.5]]}}
    predictions = {"source": "validation parts", "outputs": ["anomaly"], "series": series}
    page = finished(tmp_path, {"loss": 0.1, "alarm_rate": 0.33}, predictions, objective="anomaly")
    assert "Anomaly scores: a" in page.within("h3")
    assert {"Threshold", "Labelled anomaly"} <= set(page.within("text"))
    assert page.within("dd")[0] == "33.0%"


def test_what_stays_on_the_devices_is_said_with_its_key_and_the_guarantee(tmp_path):
    privacy = {"statement": ["Each sample is protected."]}
    page = finished(tmp_path, {"rmse": 1}, withheld={"predictions": "fleet.share_predictions"}, privacy=privacy)
    assert "In a new run, fleet.share_predictions = true shares" in page.text
    assert "Each sample is protected." in page.within("p")


def test_a_confusion_matrix_has_its_counts_and_its_axes_named(tmp_path):
    page = finished(tmp_path, {"accuracy": 0.9}, confusion=[[1234, 56], [0, 78]])
    assert {"1,234", "56", "78", "True", "Predicted", "Of the true class (%)"} <= set(page.within("text"))


@pytest.mark.parametrize(("scores", "tone"), [((0.6, 0.95), "good"), ((0.5, 0.5), "doubt"), ((0.95, 0.85), "doubt")])
def test_a_low_or_fallen_score_is_not_shown_as_good(tmp_path, scores, tone):
    rounds = [round_record(number, accuracy=score) for number, score in enumerate(scores, 1)]
    summary = {"format": 1, "rounds": 2, "strategy": "fedavg", "accuracy": scores[1], "accuracy_kind": "global"}
    text = write_report(write_run(tmp_path, metrics=rounds, summary=summary)).read_text()
    assert f'class="{tone}" aria-label="Is the model good?"' in text
    assert ("fallen from 95.0% in round 1" in text) == (scores[0] > scores[1])
