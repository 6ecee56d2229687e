import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from typer.testing import CliRunner

from edgefl.cli.predict import app
from edgefl.commands.predict import predict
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
    result = CliRunner().invoke(app, [str(run), str(tmp_path / "new.csv")])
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
