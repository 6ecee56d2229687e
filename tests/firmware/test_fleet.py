"""The host build and the emulated board, beside Python devices on a real Mosquitto."""

import logging
import random
import re
import subprocess
import time
from contextlib import contextmanager
from functools import cache

import numpy as np
import pytest
from onnxruntime import InferenceSession

import edgefl
from edgefl.platforms.firmware.image import sample_image
from edgefl.platforms.firmware.library import write_library
from edgefl_broker.mqtt.access import resolve_access
from edgefl_broker.mqtt.link import Connected, Link, Received
from edgefl_broker.protocol.messages import Ack, Status, Welcome
from edgefl_device.data import read_samples
from tests.firmware.bench import SANITIZERS, STRICT, mangled
from tests.firmware.jobs import job_of
from tests.firmware.test_vectors import VECTORS
from tests.support.brokers import Mosquitto
from tests.support.firmware import cross_built, started_board
from tests.support.fleets import deployed, in_thread, join_all, metrics, serve_with_threads, weights
from tests.support.logs import machine_log
from tests.support.programs import require, require_header


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as running:
        yield running


@pytest.fixture(scope="module")
def binary_of(design_of, tmp_path_factory):
    return cache(lambda name: cross_built(design_of(name), tmp_path_factory.mktemp("board")).program())


@pytest.fixture(scope="module")
def host_program(design_of, tmp_path_factory):
    """Built by the library's own CMake file, with the sanitizers."""
    folder, cmake = tmp_path_factory.mktemp("host"), require("cmake")
    require_header("gcc", "mosquitto.h", "libmosquitto-dev")
    write_library(design_of("digits"), folder)
    flags = f"-DCMAKE_C_FLAGS={' '.join(STRICT + SANITIZERS)}"
    subprocess.run(
        [cmake, "-B", "build", "-DEDGEFL_PORT=host", "-DCMAKE_BUILD_TYPE=Debug", flags], cwd=folder, check=True
    )
    subprocess.run([cmake, "--build", "build"], cwd=folder, check=True)
    return folder / "build/edgefl_host"


@pytest.fixture
def board_of(design_of, binary_of, broker):
    def start(name, device, file):
        samples = read_samples(file, design_of(name).job.data.reader())
        return started_board(design_of(name), binary_of(name), broker.port, device, samples)

    return start


@contextmanager
def host_device(program, design, port, device, file):
    image = file.with_suffix(".samples")
    image.write_bytes(sample_image(design, device, read_samples(file, design.job.data.reader())))
    with subprocess.Popen([program, "127.0.0.1", str(port), image], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def send_malformed_messages(url, job, device):
    """Once the device is listening, and until it has answered a welcome that followed them all."""
    dice, down = random.Random(0), f"edgefl/{job}/down/{device}/"
    examples = [(one["kind"], bytes.fromhex(one["hex"])) for one in VECTORS["messages"] if one["kind"] != "welcome"]
    with Link(resolve_access(url, None), "vandal", [f"edgefl/{job}/up/{device}/+"]) as link:

        def said(kind):
            return any(isinstance(event, Received) and event.topic.endswith(kind) for event in link.poll(0.1))

        wait_until(lambda: any(isinstance(event, Connected) for event in link.poll(0.1)))
        wait_until(lambda: said("hello"))
        welcome = Welcome(status=Status.RUNNING, session=0xF00DCAFE, run=1, heartbeat=1).encode()
        for kind, payload in [("welcome", welcome[:cut]) for cut in range(len(welcome))] + [("welcome", welcome)]:
            link.publish(down + kind, payload)
        link.publish(down + "chunk", bytes(5000))
        for kind, payload in dice.choices(examples, k=200):
            link.publish(down + kind, mangled(payload, dice))
        stopped = Welcome(status=Status.STOPPED, session=0xF00DCAFE, run=1, heartbeat=1).encode()
        link.publish(down + "welcome", stopped)
        wait_until(lambda: any(getattr(event, "payload", None) == Ack(0).encode() for event in link.poll(0.1)))


@pytest.mark.parametrize("strategy", ["fedavg", "fedprox"])
def test_fleet_with_c_devices_ends_where_a_python_fleet_does(
    strategy, tmp_path, broker, board_of, design_of, host_program
):
    keys = [f"strategy.name={strategy}", "data.validation=0.2"]
    keys += ["strategy.mu=0.5", "fleet.codec=float32"] if strategy == "fedprox" else ["fleet.codec_down=int8"]
    job, files = deployed(job_of("digits", *keys), tmp_path / "data")
    on_board, on_host, in_python = files
    with (
        board_of("digits", on_board, files[on_board]) as board,
        host_device(host_program, design_of("digits"), broker.port, on_host, files[on_host]) as host,
    ):
        if strategy == "fedavg":
            for device in (on_board, on_host):
                send_malformed_messages(broker.url, job.name, device)
        mixed = serve_with_threads(job, broker.url, {in_python: files[in_python]}, tmp_path / "mixed")
        assert (board.wait(), host.wait(60)) == (0, 0)
        assert "Round 4: loss" in host.stdout.read()
        assert 0 < int(board.log.split("Stack used: ")[1].split()[0]) < board.binary.stack
    serve_with_threads(job, broker.url, files, tmp_path / "python")

    assert [line["devices"] for line in metrics(tmp_path / "mixed/run")] == [3] * 4
    assert mixed.accuracy > 0.7
    tolerance = 1e-4 if strategy == "fedprox" else 2e-2  # rounding may tip an int8 code either way
    np.testing.assert_allclose(weights(tmp_path / "mixed/run"), weights(tmp_path / "python/run"), atol=tolerance)


def test_protonorm_with_a_small_model_on_the_board(tmp_path, broker, board_of):
    job, files = deployed(job_of("prototypes"), tmp_path / "data")
    device = next(iter(files))
    with board_of("prototypes", device, files.pop(device)) as board:
        serve_with_threads(job, broker.url, files, tmp_path)
        assert board.wait() == 0
        right, _, _, held = board.log.split("Finished: ")[1].split()[:4]
    assert int(right) > 0.9 * int(held)
    assert [line["devices"] for line in metrics(tmp_path / "run")] == [3] * 4
    assert metrics(tmp_path / "run")[-1]["worst_accuracy"] > 0.85


def test_a_cortex_m33_learns_a_detector_with_a_python_device_and_raises_its_own_alarms(tmp_path, broker, design_of):
    design, job = design_of("ridge anomaly"), job_of("ridge anomaly", "fleet.min_devices=2")
    own = read_samples(machine_log(tmp_path / "board.csv", 800, 1), job.reader())
    later = read_samples(machine_log(tmp_path / "later.csv", 1200, 1, slice(1000, 1100)), job.reader())
    binary = cross_built(design, tmp_path / "firmware", "cortex-m33").program()
    with started_board(design, binary, broker.port, "board", own, later) as board:
        serve_with_threads(job, broker.url, {"pi": tmp_path / "board.csv"}, tmp_path)
        assert board.wait() == 0
        alarms = np.isin(np.arange(len(later)), np.int64(re.findall(r"Alarm at sample (\d+)", board.log)))
    assert metrics(tmp_path / "run")[-1]["devices"] == 2
    in_python = InferenceSession(tmp_path / "state/pi/model.onnx").run(None, {"x": later.batch(slice(None))})[0][:, 0]
    assert alarms[in_python > 1.5].all() and not alarms[in_python < 0.7].any() and (in_python > 1.5).sum() > 3


def test_board_rejoins_after_a_reset_and_after_the_broker_restarts(tmp_path, broker, board_of, caplog):
    job, files = deployed(job_of("digits", "rounds=6", "data.validation=0.2"), tmp_path / "data")
    device = next(iter(files))
    with board_of("digits", device, files.pop(device)) as board:
        others = join_all(job, broker.url, files, tmp_path / "state")
        run = in_thread(edgefl.serve, job, out=tmp_path / "run", broker=broker.url)
        wait_until(lambda: "round 2" in board.log)
        board.reset()
        wait_until(lambda: "round 4" in board.log)
        broker.kill()
        broker.start()
        assert run.result(200).accuracy > 0.7
        assert board.wait() == 0
    for other in others.values():
        other.result(60)
    assert [line["devices"] for line in metrics(tmp_path / "run")] == [3] * 6
    assert f"{device} had lost its state" in caplog.text


@pytest.mark.parametrize(
    ("key", "reason"),
    [
        ("model.args.hidden=[16]", "its firmware was built for another program"),
        ("strategy.name=scaffold", "this job needs what it cannot do: control variate"),
        ("data.classes=[9,8,7,6,5,4,3,2,1,0]", "the fleet's classes are not its firmware's, which are 0, 1, 2"),
    ],
)
def test_unfit_firmware_is_turned_away_by_name(key, reason, tmp_path, broker, board_of, caplog):
    caplog.set_level(logging.WARNING, "edgefl")
    job, files = deployed(
        job_of("digits", key, "rounds=1", "fleet.min_devices=1", "fleet.min_updates=1"), tmp_path / "data"
    )
    file = files.popitem()[1]
    with board_of("digits", "mcu", file) as board:
        run = in_thread(edgefl.serve, job, out=tmp_path / "run", broker=broker.url)
        assert board.wait() == 1
        assert f"Refused: {reason}" in board.log
    join_all(job, broker.url, {"pi": file}, tmp_path / "state")["pi"].result(60)
    run.result(60)
    assert f"Refused mcu: {reason}" in caplog.text
