import onnxruntime
import pytest
from onnx import TensorProto, helper

from edgefl_broker.errors import EdgeflError
from edgefl_device.data import ReaderSettings, read_samples
from edgefl_device.data.bounds import keeping_out
from edgefl_device.data.folders import data_files
from edgefl_device.engines.model_file import ModelFile
from edgefl_device.engines.onnx.session import session_options

LOG = "t,a\n0,1\n1,2\n2,3\n"
SECRET = "start,end,label\n0,9,hunter2\n"  # it would pass for labels, and for a log


@pytest.fixture
def site(tmp_path):
    """A device's data in site/logs, and secrets all around it."""
    secrets = ["far.csv", "site/.netrc", "site/other/b.csv", "site/token", "site/state/b.csv", "site/logs/state/b.csv"]
    files = dict.fromkeys([*secrets, "site/logs/login/password", "site/logs/token", "away/note"], SECRET)
    for name, text in (files | {"site/logs/a.csv": LOG, "site/logs/login/credentials.json": "{}"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "site/link").symlink_to(tmp_path / "far.csv")
    (tmp_path / "site/logs/door").symlink_to(tmp_path / "away")
    (tmp_path / "site/logs/alias").symlink_to(tmp_path / "site/logs/login/password")
    return tmp_path / "site"


@pytest.fixture
def device(site, monkeypatch):
    monkeypatch.setenv("EDGEFL_PASSWORD_FILE", str(site / "token"))
    monkeypatch.setenv("EDGEFL_DATA_PASSWORD_FILE", str(site / "logs/token"))
    with keeping_out(site / "logs", site / "state", site / "logs/state", None):
        yield site / "logs"


NAMES = "{top}/far.csv ../../far.csv far.csv .netrc other/b.csv token link door/note alias state/b.csv login/password"


@pytest.mark.parametrize("data", ["", "a.csv"])
@pytest.mark.parametrize("name", NAMES.split())
def test_labels_reach_nothing_but_the_data_and_what_is_beside_it(device, data, name):
    settings = ReaderSettings(time="t", files="a.csv", labels=name.format(top=device.parent.parent))
    with pytest.raises(EdgeflError, match=r"There is no .* \(data.labels\) in or beside"):
        read_samples(device / data, settings)


@pytest.mark.parametrize(("place", "name"), [("..", "l.csv"), (".", "l.csv"), (".", "meta/l.csv"), (".", "./l.csv")])
def test_labels_are_found_in_and_beside_the_data(device, place, name):
    (device / "meta").mkdir()
    (device / place / name).write_text("start,end,label\n0,9,idle\n")
    assert read_samples(device, ReaderSettings(time="t", labels=name)).classes == ("idle",)


@pytest.mark.parametrize("pattern", ["*", "*/*", "../*", "password", "note", "alias", "token", "state/*"])
def test_no_pattern_picks_a_secret(device, pattern):
    assert data_files(device, ReaderSettings(files=pattern)) == [device / "a.csv"] * (pattern == "*")


@pytest.mark.parametrize(
    "text", ["hunter2\n", "user,hunter2\n1,2,3\n4,5,6\n", '{"password": "hunter2", "hunter2": 1}\n']
)
def test_a_neighbour_that_is_no_table_of_intervals_is_not_quoted(device, text):
    (device.parent / "notes").write_text(text)
    with pytest.raises(EdgeflError, match="must be a table with the columns") as refusal:
        read_samples(device, ReaderSettings(time="t", labels="notes"))
    assert "hunter2" not in str(refusal.value)


def test_a_folder_without_data_is_not_explained_by_a_secret(device):
    (device / "a.csv").unlink()
    for secret in (device / "login/a.txt", device / "door/a.txt"):
        secret.write_text("hunter2\n")
    with pytest.raises(EdgeflError, match="holds no") as refusal:
        read_samples(device, ReaderSettings())
    assert "hunter2" not in str(refusal.value)


def test_data_inside_the_state_folder_is_still_read(site):
    with keeping_out(site / "logs/a.csv", site):
        assert len(read_samples(site / "logs/a.csv", ReaderSettings(time="t", objective="anomaly"))) == 3
    with pytest.raises(EdgeflError, match="both the data and"), keeping_out(site, site):
        pass


def test_a_graph_cannot_take_a_file_for_its_weights(site, monkeypatch):
    monkeypatch.chdir(site)
    weights = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[1, 2], data_location=TensorProto.EXTERNAL)
    weights.external_data.add(key="location", value="token")
    weights.external_data.add(key="length", value="8")
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 2]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Add", ["x", "w"], ["y"])], "g", [x], [y], [weights])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()
    with pytest.raises(EdgeflError, match="/dev/null"):
        ModelFile(model)
    with pytest.raises(Exception, match="/dev/null"):
        onnxruntime.InferenceSession(model, session_options(1))
