import csv
import io
import json
import os
import subprocess
import sys
from itertools import islice

import numpy as np
import onnx
import pytest
import scipy.special
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from typer.testing import CliRunner

from edgefl.cli import app
from edgefl.commands.predict import predict
from edgefl.commands.predict.following import follow
from edgefl_broker.errors import EdgeflError
from edgefl_device.data import ReaderSettings


def save_model(path, shape, classes=("first", "second"), **metadata):
    """A model whose class is the channel with the largest sum."""
    path.parent.mkdir(exist_ok=True)
    graph = helper.make_graph(
        [helper.make_node("ReduceSum", ["x", "axes"], ["scores"], keepdims=0, noop_with_empty_axes=1)],
        "sums",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", *shape])],
        [helper.make_tensor_value_info("scores", TensorProto.FLOAT, ["n", shape[0]])],
        [numpy_helper.from_array(np.arange(2, len(shape) + 1), "axes")],
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])
    helper.set_model_props(model, ({"classes": json.dumps(classes)} if classes else {}) | metadata)
    onnx.save(model, path)
    return path


@pytest.fixture
def run(tmp_path):
    reader = ReaderSettings(label="state", time="t", window=2).to_json()
    return save_model(tmp_path / "run/model.onnx", [2, 2], columns='["a", "b"]', window="2", reader=reader).parent


def test_test_part_is_predicted_in_order_across_batches(tmp_path):
    x = np.random.default_rng(0).normal(size=(2500, 2))
    np.savez(tmp_path / "data.npz", x_train=x[:1], y_train=[0], x_test=x)
    names = predict(save_model(tmp_path / "m.onnx", [2]), tmp_path / "data.npz")
    assert names == [("first", "second")[index] for index in x.argmax(axis=1)]


def test_log_is_matched_by_name_and_cut_as_in_training(run, tmp_path):
    (tmp_path / "new.csv").write_text("B;extra;t;A\n9;0;0;1\n9;0;1;1\n0;0;2;1\n0;0;3;1\n5;0;60;1\n")
    assert predict(run, tmp_path / "new.csv") == ["second", "first"]
    assert predict(run, tmp_path / "new.csv", ["data.stride=1"]) == ["second", "second", "first"]
    assert predict(run, tmp_path / "new.csv", ["data.features=extra,a"]) == ["second", "second"]


def test_model_trained_on_cut_windows_takes_a_log(tmp_path):
    (tmp_path / "new.csv").write_text("p,q\n1,2\n1,2\n3,2\n3,2\n")
    assert predict(save_model(tmp_path / "m.onnx", [2, 2]), tmp_path / "new.csv") == ["second", "first"]


def test_images_are_resized_to_the_model(tmp_path):
    model = save_model(tmp_path / "run/model.onnx", [3, 4, 4], classes=("red", "green", "blue"))
    (tmp_path / "new").mkdir()
    Image.new("RGB", (9, 5), "red").save(tmp_path / "new/10.png")
    Image.new("RGB", (30, 30), "blue").save(tmp_path / "new/9.jpg")
    assert predict(model, tmp_path / "new") == ["blue", "red"]


def test_command_prints_names_and_keeps_accuracy_off_standard_output(run, tmp_path):
    rows = ["2,1,First", "2,1,second", "1,2,third", "1,2,"]
    (tmp_path / "new.csv").write_text("a,b,state\n" + "".join(f"{row}\n" * 2 for row in rows))
    result = CliRunner().invoke(app, ["predict", str(run), str(tmp_path / "new.csv")])
    assert result.stdout == "first\nfirst\nsecond\nsecond\n"
    assert 'Accuracy 33.33% (1 of 3 labelled samples); the model has no class for "third"' in result.stderr


def test_data_that_does_not_fit_is_explained(run, tmp_path):
    (tmp_path / "new.csv").write_text("a,c\n1,2\n")
    with pytest.raises(EdgeflError, match='no column is named "b"'):
        predict(run, tmp_path / "new.csv")
    np.savez(tmp_path / "new.npz", x=np.zeros((1, 3, 2)))
    with pytest.raises(EdgeflError, match=r"\[3, 2\], but the model takes \[2, 2\]"):
        predict(run, tmp_path / "new.npz")


def test_run_without_one_model_is_explained(tmp_path):
    with pytest.raises(EdgeflError, match=r"holds no model\.onnx"):
        predict(tmp_path, "unread.csv")
    for number in range(2):
        save_model(tmp_path / f"models/cluster-{number}.onnx", [2], classes=None)
    with pytest.raises(EdgeflError, match=r"cluster-0\.onnx\n.*cluster-1\.onnx"):
        predict(tmp_path, "unread.csv")
    with pytest.raises(EdgeflError, match="not written by edgefl"):
        predict(tmp_path / "models/cluster-0.onnx", "unread.csv")
    with pytest.raises(EdgeflError, match="no ONNX model"):
        predict(__file__, "unread.csv")


def test_only_the_base_install_is_imported(run, tmp_path):
    (tmp_path / "new.csv").write_text("a,b\n1,2\n1,2\n")
    code = (
        "import sys; from edgefl.commands.predict import predict; print(predict(*sys.argv[1:]),"
        "{'torch', 'onnx', 'pydantic', 'sklearn', 'numba'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", code, run, tmp_path / "new.csv"], text=True)
    assert output == "['second'] set()\n"


def other_model(path, kind, outputs, columns, **keys):
    """Each output is the sum of a channel."""
    reader = ReaderSettings(objective=kind, time="t", window=2, **keys).to_json()
    metadata = {"objective": kind, "outputs": outputs, "columns": columns, "window": 2}
    return save_model(path, [len(columns), 2], None, reader=reader, **{k: json.dumps(v) for k, v in metadata.items()})


def run_predict(*arguments):
    result = CliRunner().invoke(app, ["predict", *map(str, arguments)], catch_exceptions=False)
    return result.stdout, result.stderr


def test_a_regression_prints_numbers_and_its_error(tmp_path):
    model = other_model(tmp_path / "m.onnx", "regression", ["p", "q"], ["a", "b"], target=("p", "q"))
    (tmp_path / "new.csv").write_text("t,a,b,p,q\n0,0.1,1,0,0\n1,0,1,0.1,4\n2,5,5,0,0\n3,5,6,,\n")
    printed, verdict = run_predict(model, tmp_path / "new.csv")
    assert printed == "0.1,2.0\n10.0,11.0\n"
    assert "RMSE 1.414, MAE 1 (1 samples" in verdict


def test_a_forecast_is_made_from_the_last_rows_too(tmp_path):
    model = other_model(tmp_path / "m.onnx", "forecast", ["a+1"], ["a"], horizon=1, stride=1, test_from=0.9)
    (tmp_path / "new.csv").write_text("t,a\n0,1\n1,2\n2,4\n")
    printed, verdict = run_predict(model, tmp_path / "new.csv")
    assert (printed, verdict[:6]) == ("3.0\n6.0\n", "RMSE 1")


def test_an_anomaly_is_a_score_above_one_and_the_table_joins_it_to_the_log(tmp_path):
    model = other_model(tmp_path / "m.onnx", "anomaly", ["anomaly"], ["a"])
    (tmp_path / "new.csv").write_text("# pump 7\nt,a\n09:00:00,0.5\n09:00:01,0.5\n\n09:00:02,1\n09:00:03,0.25\n")
    assert predict(model, tmp_path / "new.csv") == ["normal", "anomaly"]
    table = run_predict(model, tmp_path / "new.csv", "--table")[0]
    assert table == "row,time,prediction,score,cause\n4,09:00:01,normal,1.0,\n7,09:00:03,anomaly,1.25,\n"


def test_a_runs_anomaly_model_without_a_threshold_is_refused(tmp_path):
    other_model(tmp_path / "model.onnx", "anomaly", ["anomaly"], ["a"])
    (tmp_path / "job.json").write_text("{}")
    (tmp_path / "summary.json").write_text('{"threshold": null}')
    with pytest.raises(EdgeflError, match=r"threshold .* device's state folder"):
        predict(tmp_path, "unread.csv")


@pytest.mark.parametrize("files", ["", "*_a.csv"])
def test_only_the_files_that_test_files_names_are_scored_whether_or_not_followed(tmp_path, files):
    reader = ReaderSettings(files=files, test_files="*test*").to_json()
    model = save_model(tmp_path / "m.onnx", [2], columns='["a", "b"]', reader=reader)
    for name, row in {"logs/train_a": "1,0", "logs/test_a": "0,1", "new/monday": "1,0"}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.csv").write_text(f"a,b\n{row}\n")
    assert predict(model, tmp_path / "logs") == ["second"]
    assert turns(follow(model, str(tmp_path / "logs"))) == [(2, "second")]
    assert predict(model, tmp_path / "logs", ["data.test_files="]) == ["second", "first"]
    assert predict(model, tmp_path / "new") == ["first"]


def test_a_folder_with_a_test_part_is_followed_in_that_part(tmp_path):
    model = save_model(tmp_path / "m.onnx", [2], columns='["a", "b"]')
    (tmp_path / "logs").mkdir()
    for name, row in {"train": "1,0", "test": "0,1"}.items():
        (tmp_path / f"logs/{name}.csv").write_text(f"a,b\n{row}\n")
    assert turns(follow(model, str(tmp_path / "logs"))) == [(2, "second")]


def test_names_are_printed_in_utf_8_in_an_ascii_locale(tmp_path):
    model = save_model(tmp_path / "m.onnx", [2], classes=("arrêt", "運転"), columns='["a", "b"]')
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/été.csv").write_text("a,b\n1,0\n0,1\n")
    plain = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "edgefl", "predict", model, "logs", "--table"]
    rows = list(csv.reader(subprocess.check_output(command, env=plain, cwd=tmp_path).decode().splitlines()))
    assert [(row[2], row[4]) for row in rows[1:]] == [("arrêt", "logs/été.csv"), ("運転", "logs/été.csv")]


def test_a_folders_table_names_files_gives_probabilities_and_holds_no_formula(tmp_path):
    model = save_model(tmp_path / "m.onnx", [2], classes=("=SUM(A1)", "-1"), columns='["a", "b"]')
    (tmp_path / "logs").mkdir()
    for name, row in (("1.csv", "3,1"), ("2.csv", "0,0.5")):
        (tmp_path / "logs" / name).write_text(f"a,b\n{row}\n")
    rows = list(csv.DictReader(io.StringIO(run_predict(model, tmp_path / "logs", "--table")[0])))
    assert [(row["row"], row["prediction"], row["file"][-5:]) for row in rows] == [
        ("2", "'=SUM(A1)", "1.csv"),
        ("2", "-1", "2.csv"),
    ]
    expected = scipy.special.softmax([[3, 1], [0, 0.5]], axis=1).max(axis=1)
    np.testing.assert_allclose([float(row["score"]) for row in rows], expected, rtol=1e-6)


def turns(following, count=3):
    return [(row.row, row.words) for batch in islice(following, count) for row in batch]


def test_following_scores_each_sample_once_with_the_newest_whole_model(tmp_path):
    def add(text, path=tmp_path / "logs/log.csv"):
        with path.open("a") as file:
            file.write(text)

    def hand_over(classes):
        save_model(tmp_path / "new.onnx", [2, 2], classes, columns='["a", "b"]').replace(tmp_path / "model.onnx")

    (tmp_path / "logs").mkdir()
    add("a,b\n1,0\n1,0\n0,1\n")
    following = follow(tmp_path, str(tmp_path / "logs"))
    assert turns(following) == []
    hand_over(("left", "right"))
    assert turns(following) == [(3, "left")]
    add("0,1")
    assert turns(following) == []
    add("\n")
    assert turns(following) == [(5, "right")]
    hand_over(("LEFT", "RIGHT"))
    add("1,0\nbroken\n0,1\n0,1\n")
    assert turns(following) == [(9, "RIGHT")]
    (tmp_path / "model.onnx").write_bytes(b"cut short")
    (tmp_path / "logs/log.csv.1").write_bytes((tmp_path / "logs/log.csv").read_bytes())
    (tmp_path / "logs/log.csv").write_text("a,b\n7,0\n7,0\n")
    assert turns(following) == [(3, "LEFT")]


@pytest.mark.parametrize(
    ("flags", "message"), [((), "Add --follow"), (("--publish", "mqtt://127.0.0.1/t"), "pass for")]
)
def test_a_topic_must_be_followed_and_is_not_published_to(run, flags, message):
    with pytest.raises(EdgeflError, match=message):
        run_predict(run, "mqtt://127.0.0.1/t", *flags)
