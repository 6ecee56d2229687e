import json
import shutil
import statistics

import numpy as np
import onnxruntime
import pytest
import torch
from typer.testing import CliRunner

from edgefl import EdgeflError
from edgefl.cli import app
from edgefl.job import load_job
from edgefl.studies.comparison import compare
from edgefl.studies.comparison.entries import entries_for
from edgefl.studies.comparison.scores import Score
from edgefl.studies.comparison.table import Comparison, Row
from edgefl_device.data import from_arrays, hold_out
from tests.edgefl.runs.report.test_page import Page
from tests.support.fleets import metrics
from tests.support.toy import Toy, assert_close, blobs, summary

JOB = """
rounds = 2
model.args.hidden = [6]
data = { source = "toy.npz", test = "test.npz", normalize = false }
split = { kind = "group" }
training = { batch_size = 1000, learning_rate = 0.5 }
fleet.codec = "float32"
"""


def write_job(folder):
    Toy(folder).job()
    x, y = blobs([30, 30, 30], seed=5)
    np.savez(folder / "test.npz", x=x, y=y)
    (folder / "job.toml").write_text(JOB)
    return folder / "job.toml"


@pytest.fixture
def job(tmp_path):
    return write_job(tmp_path)


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compared")
    return compare(write_job(folder), ["fedavg", "fedadam+learning_rate=0.2"], out=folder / "out", seeds=2, workers=1)


def table(text):
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in text.split("\n\n")[0].splitlines())
    return {row[0]: dict(zip(header, row, strict=True)) for row in rows}


def test_the_table_gives_the_mean_and_spread_of_the_runs(compared):
    rows = table(str(compared))
    assert list(rows) == ["fedavg", "fedadam+learning_rate=0.2", "alone", "pooled"]
    for name in ("fedavg", "fedadam+learning_rate=0.2", "pooled"):
        points = [100 * summary(compared.folder / name / f"run-{k}")["accuracy"] for k in (1, 2)]
        assert rows[name]["Global accuracy"] == f"{statistics.mean(points):.1f}% ± {statistics.stdev(points):.1f}"
    assert (compared.folder / "comparison.md").read_text() == f"{compared}\n"
    saved = json.loads((compared.folder / "comparison.json").read_text())
    assert saved["rows"][0]["scores"][1]["bytes_up"] == summary(compared.folder / "fedavg" / "run-2")["bytes_up"]


def test_personal_models_have_no_global_accuracy(compared):
    alone = table(str(compared))["alone"]
    assert (alone["Model"], alone["Global accuracy"]) == ("control, personal", "")
    assert alone["Own-data accuracy"]


@pytest.mark.parametrize("seed", [0, 1])
def test_every_row_is_scored_on_the_same_held_out_samples(compared, seed):
    for row in compared.rows:
        run, shares = compared.folder / row.name / f"run-{seed + 1}", []
        for device, (x, y) in Toy(run).devices.items():
            held = torch.tensor(hold_out(from_arrays(x.numpy(), y.numpy()), 0.2, seed, "sample")[1].rows)
            model = onnxruntime.InferenceSession(run / (f"models/{device}.onnx" if row.personal else "model.onnx"))
            shares.append(np.mean(model.run(None, {"x": x[held].numpy()})[0].argmax(1) == y[held].numpy()))
        assert_close([row.scores[seed].device_accuracy, row.scores[seed].worst_device], [np.mean(shares), min(shares)])


def test_the_pooled_control_trains_on_exactly_the_devices_training_parts(compared):
    """With one full-batch step a round, FedAvg is central training on those samples."""
    ours, pooled = (metrics(compared.folder / name / "run-2") for name in ("fedavg", "pooled"))
    assert_close([line["loss"] for line in pooled], [line["loss"] for line in ours])
    assert [line["devices"] for line in pooled] == [1, 1]


def test_seeds_and_strategies_share_one_split_even_beside_sharing(job):
    overrides = ["split.kind=dirichlet", "split.devices=2", "rounds=1", "data.validation=1e-9"]
    out = compare(job, "fedavg,sharing", out=job.parent / "out", seeds=2, overrides=overrides, workers=1).folder
    fleets = [json.loads(path.read_text())["devices"] for path in out.glob("[afs]*/run-*/fleet.json")]
    assert len(fleets) == 6
    assert len({str([one["label_counts"] for one in devices.values()]) for devices in fleets}) == 1


def test_the_same_call_again_runs_only_what_is_missing(job):
    first = compare(job, "fedavg", out=job.parent / "out", seeds=1, workers=1)
    checkpoint = first.folder / "fedavg" / "run-1" / "checkpoint.bin"
    written = checkpoint.stat().st_mtime_ns
    second = compare(job, "fedprox,fedavg", out=first.folder, seeds=1, workers=1)
    assert second.rows[1:] == first.rows
    assert checkpoint.stat().st_mtime_ns == written
    with pytest.raises(EdgeflError, match="a run of another job"):
        compare(job, "fedavg", out=first.folder, overrides=["seed=1"], workers=1)
    assert (first.folder / "comparison.md").read_text() == f"{second}\n"


def test_the_command_prints_the_table_and_a_failed_run_costs_only_its_row(job):
    strategies = "fedavg,scaffold+training.optimizer=adam"
    arguments = [job, "--strategies", strategies, "--out", job.parent / "out", "--seeds", 1, "--workers", 1]
    result = CliRunner().invoke(app, ["compare", *map(str, arguments), "--set", "data.test=false"])
    rows = table(result.stdout)
    assert result.exit_code == 1
    assert [row["Model"] for row in rows.values()] == ["global", "failed", "control, personal", "control, global"]
    assert "Global accuracy" not in rows["fedavg"]
    assert "failed: SCAFFOLD reads gradients" in result.stdout


def test_each_row_takes_the_jobs_keys_that_apply_to_it_and_then_its_own():
    job = load_job({"strategy": {"name": "fedprox", "mu": 0.3, "head": "closed-form"}, "fleet": {"fraction": 0.5}})
    listed = "fedprox, fedprox+mu=1e+1+model.args.hidden=[4,5],ifca,pooled+training.epochs=7"
    plain, own, ifca, pooled, alone = entries_for(job, listed)
    assert (plain.strategy.mu, plain.job.strategy.head, plain.job.fleet.fraction) == (0.3, "closed-form", 0.5)
    assert (own.strategy.mu, own.job.model.args) == (10, {"hidden": [4, 5]})
    assert (ifca.job.strategy.head, ifca.job.strategy.model_extra) == ("trained", {})
    assert (pooled.job.training.epochs, pooled.job.strategy.head, alone.job.fleet.fraction) == (7, "trained", 1)


def test_a_rate_goes_only_to_the_strategy_that_it_was_meant_for():
    job = load_job({"strategy": {"name": "soap", "learning_rate": 0.05, "personalize": 1}})
    soap, fedadam, fedbuff, fedproto, _, pooled = entries_for(job, "soap,fedadam,fedbuff,fedproto")
    assert [one.strategy.learning_rate for one in (soap, fedadam, fedbuff, pooled)] == [0.05, 0.01, 1, 0.05]
    assert [one.job.strategy.personalize for one in (fedadam, fedproto, pooled)] == [1, 0, 0]


def test_the_time_to_a_target_is_that_of_the_first_round_to_reach_it(compared):
    lines = metrics(compared.folder / "fedadam+learning_rate=0.2" / "run-1")
    assert lines[0]["accuracy"] < lines[1]["accuracy"] < 1
    job = compared.folder.parent / "job.toml"
    for target, round_ in ((lines[0]["accuracy"], 1), (lines[1]["accuracy"], 2), (1, None)):
        out = shutil.copytree(compared.folder, compared.folder.parent / f"to-{round_}")
        found = compare(job, "fedadam+learning_rate=0.2", out=out, seeds=1, workers=1, target=target)
        assert {row.name for row in found.rows} == {row.name for row in compared.rows}, "earlier rows stay"
        (row,) = (row for row in found.rows if row.name.startswith("fedadam"))
        score, cell = row.scores[0], table(str(found))[row.name][f"To {target:.1%}"]
        assert (score.target_round, score.target_seconds) == (round_, round_ and lines[round_ - 1]["clock"])
        assert cell.endswith(f"round {round_}" if round_ else "not reached")


def write_logs(folder):
    """Two machines whose `wear` follows their sensors, and which are faulty near the end of their logs."""
    (folder / "logs").mkdir()
    for number in range(2):
        x = np.random.default_rng(number).normal(size=(200, 1)) * [1, 2] + [0, number]
        fault = np.arange(200) >= 190
        rows = np.column_stack([x + 9 * np.outer(fault, [1, -1]), x @ [3, 1], fault])
        np.savetxt(folder / "logs" / f"m{number}.csv", rows, "%g", ",", header="a,b,wear,fault", comments="")


@pytest.mark.parametrize(
    ("kind", "keys", "metric", "columns"),
    [
        ("regression", {"target": "wear"}, "rmse", ["Own-data RMSE", "Trivial RMSE"]),
        ("forecast", {"target": "a", "window": 4, "horizon": 2}, "rmse", ["Own-data RMSE", "Trivial RMSE"]),
        ("anomaly", {"label": "fault", "train_rows": 150}, "f1", ["Own-data F1", "False alarms"]),
    ],
)
def test_other_objectives_are_compared_by_their_own_metric(tmp_path, kind, keys, metric, columns):
    """With one full-batch step a round, FedAvg ends with the pooled control's model, so their scores must agree."""
    write_logs(tmp_path)
    job = {
        "rounds": 2,
        "objective": {"kind": kind},
        "model": {"source": "autoencoder" if kind == "anomaly" else "linear"},
        "data": {"source": str(tmp_path / "logs"), "features": ["a", "b"], **keys},
        "split": {"kind": "files"},
        "training": {"batch_size": 1000, "learning_rate": 0.1},
        "fleet": {"codec": "float32"},
    }
    found = compare(job, "fedavg,fedavg+personalize=3", out=tmp_path / "out", seeds=1, workers=1)
    assert [row.failure for row in found.rows] == [None] * 4
    fedavg, personalized, _, pooled = (row.scores[0] for row in found.rows)
    own = [one[metric] for one in summary(found.folder / "fedavg" / "run-1")["device_metrics"].values()]
    assert fedavg.worst_metrics[metric] == (min if metric == "f1" else max)(own)
    assert pooled.device_metrics == pytest.approx(fedavg.device_metrics, rel=1e-3)
    assert personalized.device_metrics["loss"] != fedavg.device_metrics["loss"]
    assert all(row[column] for row in table(str(found)).values() for column in columns)


def test_each_architecture_gets_a_pooled_row():
    job = load_job({"models": {"a": {"source": "lenet", "devices": ["x*"]}, "b": {"source": "cnn"}}})
    pooled = entries_for(job, "fedproto")[2:]
    assert [(one.label, one.job.model.source) for one in pooled] == [("pooled (a)", "lenet"), ("pooled (b)", "cnn")]


def test_a_strategy_from_a_file_gets_a_plain_folder_name(request):
    job = load_job(request.config.rootpath / "examples" / "own-strategy.toml")
    own, fedavg, *_ = entries_for(job, "../examples/fedavgm.py:FedAvgM,fedavg")
    assert (own.strategy.momentum, fedavg.job.strategy.model_extra) == (0.7, {})
    assert own.folder_name.startswith("examples_fedavgm.py_FedAvgM-")


@pytest.mark.parametrize(
    ("strategies", "options", "message"),
    [
        (" , ", {}, "Name the strategies"),
        ("fedavg,fedporx", {}, "Did you mean fedprox"),
        ("fedprox+mue=1", {}, "Did you mean mu"),
        ("fedavg", {"overrides": ["strategy.mue=1"]}, "strategy.mue is not a key"),
        ("fedavg+split.devices=3", {}, "same data"),
        ("fedavg+data.validation=0.5", {}, "same data"),
        ("sharing,sharing+shared_fraction=0.2", {}, "vary device_share"),
        ("fedavg", {"overrides": ["data.validation=0"]}, "above 0"),
        ("fedavg", {"seeds": 0}, "from 1"),
        ("fedavg", {"target": 80}, "from 0 to 1"),
        ("fedavg", {"overrides": ["rounds=forever"]}, "runs that end"),
        ("pooled", {"overrides": ["data.normalize=device"]}, "scales its own"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(job, strategies, options, message):
    with pytest.raises(EdgeflError, match=message):
        compare(job, strategies, out=job.parent / "out", **options)
    assert not (job.parent / "out").exists()


def test_a_job_that_names_only_its_data_can_be_compared_again(tmp_path):
    Toy(tmp_path).job()
    job = {"rounds": 1, "data": {"source": str(tmp_path / "toy.npz")}, "split": {"devices": 2}}
    first, again = (compare(job, ["fedavg"], out=tmp_path / "out", seeds=1, workers=1) for _ in range(2))
    assert [(row.name, len(row.scores)) for row in again.rows] == [(row.name, 1) for row in first.rows]


def made_up(tmp_path, **accuracies):
    def score(share):
        figures = dict.fromkeys(("test_accuracy", "device_accuracy", "worst_device", "bytes_up", "bytes_down"), 1)
        return Score(**figures, seconds=1, test_metrics={"accuracy": share})

    rows = [
        Row(
            name=name,
            personal=False,
            scores=tuple(map(score, own)),
            control=name == "pooled",
            epsilon=None if name in ("pooled", "open") else 3,
        )
        for name, own in accuracies.items()
    ]
    return str(Comparison(folder=tmp_path, rows=tuple(rows)))


def test_rows_are_sorted_and_marked_and_a_lead_is_set_beside_the_seeds_spread(tmp_path):
    text = made_up(tmp_path, pooled=[0.99, 0.99], slow=[0.70, 0.74], open=[0.95, 0.95], fast=[0.80, 0.83])
    assert [(name, row["Privacy"]) for name, row in table(text).items()] == [
        ("fast", "ε = 3"),
        ("slow", "ε = 3"),
        ("open", "none"),
        ("pooled", "none"),
    ]
    assert "fast leads slow by 9.5 points in global accuracy, which is more than the seeds' spread of 3.5" in text
    assert "within the seeds' spread" in made_up(tmp_path, a=[0.70, 0.80], b=[0.72, 0.82])
    assert "One seed cannot show" in made_up(tmp_path, a=[0.7], b=[0.9])


def test_the_page_has_the_verdict_and_a_curve_for_each_row(compared):
    page = Page(compared.folder / "comparison.html")
    assert " leads " in page.text and {row.name for row in compared.rows} <= set(page.within("text"))
    assert [table(str(compared))[name]["Privacy"] for name in ("fedavg", "pooled")] == ["masked", "none"]
    assert page.within("h3") == ["Accuracy against rounds", "Personal accuracy against rounds"]
