import logging
import re

import numpy as np
import onnxruntime

import edgefl
from edgefl.platforms.firmware.library import design_firmware
from edgefl.simulation.datasets import load_source
from edgefl_device.data import read_samples, write_npz
from edgefl_device.engines import OnnxEngine
from tests.support.brokers import Mosquitto, free_ports
from tests.support.browser import built_page, finished, phone, write_csv
from tests.support.firmware import cross_built, emulated_board, started_board
from tests.support.fleets import in_thread, join_all, metrics, small_job
from tests.support.four_kinds import dealt, serve_four_kinds
from tests.support.frozen import state_of
from tests.support.logs import machine_log


def test_python_devices_a_cortex_m4_and_a_browser_train_one_model(tmp_path):
    """Only the board has eights and only the browser nines, so the model can know them from nobody else."""
    built_page()
    job = small_job(
        "rounds=25",
        "strategy.name=soap",
        "model.args.hidden=[32]",
        "training.batch_size=16",
        "fleet.min_updates=4",
        f"data.test={tmp_path}/test.npz",
    )
    train, test = load_source(small_job().data)
    write_npz(tmp_path / "test.npz", test)
    x, y = train.stored(slice(None)), train.labels
    owner = np.select([y == 8, y == 9], [2, 3], np.arange(len(y)) % 4)
    pi_1, pi_2, board, browser = ((x[owner == k], y[owner == k]) for k in range(4))

    [port] = free_ports(1)
    with Mosquitto(tmp_path, websockets=True) as broker, emulated_board(job, broker.port, "board", *board) as mcu:
        page = edgefl.Page(port, broker=broker.ws_url)
        serving = in_thread(edgefl.serve, job, out=tmp_path / "run", broker=broker.url, page=page)
        join_all(job, broker.url, {"pi-1": pi_1, "pi-2": pi_2}, tmp_path)
        with phone(f"http://127.0.0.1:{port}/", "phone", write_csv(tmp_path / "phone.csv", *browser)) as tab:
            finished(tab)
        result = serving.result(60)
        assert mcu.wait() == 0

    lines = metrics(result.folder)
    print(f"accuracy {result.accuracy:.3f}, recall of 8 and 9 {lines[-1]['class_accuracy'][8:]}")
    assert {line["devices"] for line in lines} == {4}
    assert result.accuracy >= 0.9
    assert min(lines[-1]["class_accuracy"][8:]) >= 0.8


def test_a_cortex_m4_a_browser_and_a_python_device_train_an_anomaly_detector_and_raise_their_own_alarms(tmp_path):
    built_page()
    data = {"features": ["a", "b", "c"], "window": 16, "stride": 4, "shape": [3, 16], "normalize": "device"}
    tables = {"objective": {"kind": "anomaly"}, "model": {"source": "autoencoder"}, "data": data, "split": None}
    job = small_job("rounds=15", "training.batch_size=8", "fleet.min_devices=3", "fleet.min_updates=3", **tables)
    logs = {
        name: machine_log(tmp_path / f"{name}.csv", 600, seed) for seed, name in enumerate(["pi", "board", "phone"])
    }
    later = {
        name: read_samples(machine_log(tmp_path / "later.csv", 1000, seed, slice(800, 900)), job.reader())
        for seed, name in enumerate(logs)
    }
    design = design_firmware(job, ram=128_000)
    binary = cross_built(design, tmp_path / "firmware").program()
    own, [port] = read_samples(logs["board"], job.reader()), free_ports(1)
    with (
        Mosquitto(tmp_path, websockets=True) as broker,
        started_board(design, binary, broker.port, "board", own, later["board"]) as board,
    ):
        page = edgefl.Page(port, broker=broker.ws_url)
        serving = in_thread(edgefl.serve, job, out=tmp_path / "run", broker=broker.url, page=page)
        pi = join_all(job, broker.url, {"pi": logs["pi"]}, tmp_path)["pi"]
        with phone(f"http://127.0.0.1:{port}/", "phone", logs["phone"]) as tab:
            finished(tab)
            with tab.expect_download() as download:
                tab.get_by_role("link", name="Download model.onnx").click()
            files = {"phone": download.value.path().read_bytes()}
        result = serving.result(60)
        assert board.wait() == 0
        alarms = {
            "board": np.isin(np.arange(len(later["board"])), np.int64(re.findall(r"Alarm at sample (\d+)", board.log)))
        }
        pi.result(60)
    for name, file in (files | {"pi": (tmp_path / "pi/model.onnx").read_bytes()}).items():
        alarms[name] = onnxruntime.InferenceSession(file).run(None, {"x": later[name].batch(slice(None))})[0][:, 0] > 1

    assert {line["devices"] for line in metrics(result.folder)} == {3}
    assert binary.ram <= 128_000
    starts = later["board"].rows
    faulty, normal = (starts >= 800) & (starts + 16 <= 900), (starts + 16 <= 800) | (starts >= 900)
    unseen = normal & (starts >= 600)
    for name, raised in alarms.items():
        print(
            f"{name}: {raised[faulty].sum()} of {faulty.sum()} faulty, {raised[unseen].sum()} of {unseen.sum()} normal"
        )
        assert raised[faulty].all()
        assert raised[unseen].mean() <= 0.05
    print(f"{binary.ram:,} bytes of RAM, {binary.flash:,} of flash, {design.program.weight_count:,} weights")


def test_a_cortex_m0_a_risc_v_a_browser_and_a_python_device_finish_one_default_job(tmp_path, caplog):
    """Only the Cortex-M0 has the third class and only the RISC-V the fourth, and the first is reset as it uploads."""
    built_page()
    caplog.set_level(logging.INFO, "edgefl")
    random, owner = np.random.default_rng(0), np.arange(320) % 4

    def windows(labels):
        phases = np.arange(24) * (0.3 + 0.4 * labels[:, None, None]) + random.uniform(0, 7, (len(labels), 2, 1))
        return np.sin(phases) + random.normal(0, 0.3, phases.shape), labels

    labels = np.where(np.arange(320) < 160, 0, np.choose(owner, [2, 3, 1, 1]))
    job, logs = dealt(*windows(labels), *windows(np.arange(400) % 4), tmp_path)
    result, boards = serve_four_kinds(job, logs, tmp_path)

    assert "takes at most 256 features" in caplog.text
    assert boards["cortex-m0"].count("sending its sums") >= 2 and "Finished: 80 of its 80" in boards["rv32imc"]
    pooled = [read_samples(log, job.reader()).batch(slice(None)) for log in logs.values()]
    model, total = (state := state_of(result.folder)).model, state.pool.total
    features = OnnxEngine(model.program).forward(model.values, np.concatenate(pooled))[1]
    assert total.count == 320 and result.accuracy > 0.97
    np.testing.assert_allclose(total.mean, features.mean(axis=0), atol=2e-3)
    np.testing.assert_allclose(total.square() / 320, np.cov(features.T, bias=True), atol=2e-3)
