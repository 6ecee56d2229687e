"""What `edgefl firmware` writes and refuses, and what the result costs."""

import json
import subprocess

import numpy as np
import pytest
from onnx import helper
from typer.testing import CliRunner

from edgefl.cli import app
from edgefl.platforms.base import asset_folder
from edgefl.platforms.firmware import Footprint, measure_firmware, write_firmware
from edgefl.platforms.firmware.arena import Life, place
from edgefl.platforms.firmware.graph import Operation, SampleGraph, Tensor
from edgefl.platforms.firmware.kernels import generate_kernels
from edgefl.platforms.firmware.targets import TARGETS
from edgefl_broker.errors import EdgeflError
from tests.firmware.jobs import MODELS, job_of
from tests.support.fleets import write_job
from tests.support.programs import require

JOB = """
name = "pumps"
strategy.name = "fedavg"
[model]
args = { hidden = [32] }
[data]
shape = [64]
classes = 10
"""


@pytest.fixture
def cross_tools():
    require("arm-none-eabi-gcc")
    require("qemu-system-arm")


def test_command_writes_a_library_that_cmake_cross_builds_without_a_heap(tmp_path, cross_tools):
    (tmp_path / "job.toml").write_text(JOB)
    np.savez(tmp_path / "own.npz", x=np.ones((3, 64), np.float32), y=[7, 2, 7])
    out, cmake = tmp_path / "firmware", require("cmake")
    arguments = ["firmware", tmp_path / "job.toml", "--out", out, "--id", "pump-1", "--data", tmp_path / "own.npz"]
    for _ in range(2):  # it may write over its own folder
        assert CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).exit_code == 0
    assert np.frombuffer((out / "pump-1.samples").read_bytes(), "<u4", 3, 88).tolist() == [7, 2, 7]

    port = ["--toolchain", "ports/cortex-m4/toolchain.cmake", "-DEDGEFL_PORT=cortex-m4"]
    subprocess.run([cmake, "-B", "build", *port], cwd=out, check=True)
    subprocess.run([cmake, "--build", "build"], cwd=out, check=True)

    def symbols(*options):
        lines = subprocess.check_output(["arm-none-eabi-nm", "-j", *options], cwd=out / "build", text=True)
        return set(lines.split())

    assert not symbols("firmware.elf") & {"malloc", "_malloc_r", "_sbrk"}
    exported = symbols("--defined-only", "-g", "libedgefl.a")
    assert "edgefl_poll" in exported
    assert all(name.startswith(("edgefl_", "efl_")) for name in exported)


def test_under_zephyr_the_library_takes_the_boards_flags(tmp_path):
    """Zephyr keeps them in an interface library, not in CMAKE_C_FLAGS."""
    write_firmware(job_of("digits"), out=tmp_path / "edgefl")
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.21)\nproject(app C)\nadd_library(zephyr_interface INTERFACE)\n"
        "target_compile_options(zephyr_interface INTERFACE -DBOARD_FLAG)\nadd_subdirectory(edgefl)\n"
    )
    subprocess.run([require("cmake"), "-B", "build", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON"], cwd=tmp_path, check=True)
    commands = json.loads((tmp_path / "build/compile_commands.json").read_text())
    assert {"-DBOARD_FLAG" in each["command"] for each in commands} == {True}


def test_folder_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text("mine")
    with pytest.raises(EdgeflError, match="holds other files"):
        write_firmware(job_of("digits"), out=tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("name", "keys", "options", "message"),
    [
        ("windows", ["training.optimizer=adam"], {}, "cannot do: adam"),
        ("digits", ["strategy.name=scaffold"], {}, "cannot do: control variate"),
        ("digits", ["privacy.secure_aggregation=true"], {}, r"cannot mask its updates"),
        ("clipped", [f"model.source={MODELS}:Lookup"], {}, '"table" looks rows up by number'),
        ("anomaly", ["data.train_rows=400"], {}, r"cannot follow data\.train_rows"),
        ("assorted", ["data.flip=true"], {}, "cannot do: augmentation"),
        (
            "assorted",
            [f"model.source={MODELS}:batch_norm", "model.train=[]", "data.shape=[3]"],
            {},
            r'"1" \(BatchNorm1d',
        ),
        ("prototypes", [], {}, "models large, small. Choose one with --model"),
        ("prototypes", [], {"model": "smal"}, "no model 'smal'"),
        ("digits", [], {"ram": "16KiB"}, r"needs over [\d,]+ bytes of RAM, and the board has 16,384.* 2,410 trainable"),
        ("digits", [], {"id": "mcu"}, "--data and --id go together"),
    ],
)
def test_refusals_name_the_cause_and_write_nothing(name, keys, options, message, tmp_path):
    with pytest.raises(EdgeflError, match=message):
        write_firmware(job_of(name, *keys), out=tmp_path / "firmware", **options)
    assert not (tmp_path / "firmware").exists()


def test_an_empty_id_is_refused(tmp_path):
    """As a script gives it whose variable is not set."""
    (tmp_path / "job.toml").write_text(JOB)
    np.savez(tmp_path / "own.npz", x=np.ones((3, 64), np.float32), y=[7, 2, 7])
    with pytest.raises(EdgeflError, match="a device's id"):
        write_firmware(tmp_path / "job.toml", out=tmp_path / "firmware", id="", data=tmp_path / "own.npz")


def test_operation_that_has_no_c_is_refused_by_its_layers_name():
    x, y = (Tensor(name, (1, 3), np.dtype(np.float32)) for name in "xy")
    nodes = [helper.make_node(op, ["x"], ["y"], name) for op, name in (("Relu", "relu:0"), ("Mystery", "body.2:1"))]
    with pytest.raises(EdgeflError, match=r'Layer "body\.2" needs Mystery'):
        generate_kernels([(SampleGraph(18, {}), Operation(node, (x,), (y,))) for node in nodes])


def test_footprint_of_the_digits_model(cross_tools):
    cost = measure_firmware(job_of("digits"), ram="64KB", flash="64KB")
    assert cost.error_feedback
    assert cost.ram > 4 * 4 * 2410 + cost.stack
    assert 2368 < cost.instructions_per_prediction < cost.instructions_per_step / 16  # one for each product, at least
    assert f"{cost.ram:,} bytes" in str(cost)


def test_footprint_of_a_forecast(cross_tools):
    cost = measure_firmware(job_of("forecast"))
    assert 24 * 4 < cost.instructions_per_prediction < cost.instructions_per_step / 5


@pytest.mark.parametrize("target", ["cortex-m0", "rv32imc"])
def test_a_target_is_profiled_with_the_same_fields(target, tmp_path):
    require(TARGETS[target].emulator)
    job = write_job(job_of("ridge table"), tmp_path / "job.toml")
    done = CliRunner().invoke(app, ["profile", str(job), "--target", target, "--json"], catch_exceptions=False)
    cost = Footprint(**json.loads(done.stdout))
    assert 40 * 32 + 32 * 32 < cost.instructions_per_prediction < cost.instructions_per_step / cost.batch_size


def test_a_footprint_says_if_error_feedback_was_given_up():
    assert ["no error feedback" in str(Footprint(9, 8, 7, 6, 5, 4, kept)) for kept in (True, False)] == [False, True]


def test_each_targets_cmake_file_has_the_flags_that_it_is_profiled_with():
    for name, target in TARGETS.items():
        text = (asset_folder("firmware") / "ports" / name / "toolchain.cmake").read_text()
        assert set(text.split('CMAKE_C_FLAGS_INIT "')[1].split('"')[0].split()) == set(target.flags.split())


def test_firmware_that_does_not_fit_is_refused_with_the_figures(cross_tools):
    with pytest.raises(EdgeflError, match=r"needs \d\d,\d{3} bytes of flash, and the board has 8,000"):
        measure_firmware(job_of("windows"), ram="128KB", flash="8KB")


def test_values_alive_together_never_share_memory():
    random = np.random.default_rng(0)
    spans = random.integers([1, 0, 0], [50, 100, 10], (200, 3)).tolist()
    lives = {str(index): Life(size, first, first + span) for index, (size, first, span) in enumerate(spans)}
    users = np.zeros((110, sum(life.size for life in lives.values())), int)
    for name, offset in place(lives).items():
        life = lives[name]
        users[life.first : life.last + 1, offset : offset + life.size] += 1
    assert users.max() == 1
    assert users.any(axis=0).sum() < 1.5 * users.sum(axis=1).max()
