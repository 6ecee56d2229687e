import numpy as np

import edgefl
from edgefl.simulation.datasets import load_source
from edgefl_device.data import write_npz
from tests.support.brokers import Mosquitto, free_ports
from tests.support.browser import built_page, finished, phone, write_csv
from tests.support.firmware import emulated_board
from tests.support.fleets import in_thread, join_all, metrics, small_job


def test_python_devices_a_cortex_m4_and_a_browser_train_one_model(tmp_path):
    """Only the board has eights and only the browser nines, so the model can know them from nobody else."""
    built_page()
    job = small_job(
        "rounds=25",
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
