"""One default job on four kinds of device at once."""

from contextlib import ExitStack

import numpy as np

import edgefl
from edgefl.job import load_job
from edgefl.platforms.firmware.library import design_firmware
from edgefl_broker.mqtt.access import resolve_access
from edgefl_broker.mqtt.link import Link, Received
from edgefl_device.data import read_samples
from tests.support.brokers import Mosquitto, free_ports
from tests.support.browser import phone_joins
from tests.support.firmware import cross_built, started_board
from tests.support.fleets import in_thread, join_all, until

BOARDS = ("cortex-m0", "rv32imc")
DEVICES = (*BOARDS, "phone", "pi")


def dealt(x, y, test_x, test_y, folder):
    """The job, and for each device a log that holds every fourth of those windows, end to end."""
    _, channels, window = x.shape
    features = [f"c{channel}" for channel in range(channels)]

    def log(name, windows, labels):
        rows = np.column_stack([windows.transpose(0, 2, 1).reshape(-1, channels), np.repeat(labels, window)])
        np.savetxt(folder / name, rows, fmt="%.6g", delimiter=",", header=",".join([*features, "label"]), comments="")
        return folder / name

    data = {"features": features, "window": window, "stride": window, "test": str(log("test.csv", test_x, test_y))}
    logs = {device: log(f"{device}.csv", x[k::4], y[k::4]) for k, device in enumerate(DEVICES)}
    return load_job({"name": "mixed", "data": data, "fleet": {"min_devices": 4}}), logs


def serve_four_kinds(job, logs, folder, seconds=200):
    """The Cortex-M0 is reset once it has sent a few chunks of its sums. Returns the result, and each board's log."""
    design, [port], chunks = design_firmware(job), free_ports(1), []
    with Mosquitto(folder, websockets=True) as broker, ExitStack() as stack:
        link = stack.enter_context(Link(resolve_access(broker.url, None), "ear", ["edgefl/mixed/up/cortex-m0/chunk"]))
        page = edgefl.Page(port, broker=broker.ws_url)
        serving = in_thread(edgefl.serve, job, out=folder / "run", broker=broker.url, page=page)
        others = [*join_all(job, broker.url, {"pi": logs["pi"]}, folder).values()]
        boards = {}
        for target in BOARDS:
            binary, own = cross_built(design, folder / "c", target).program(), read_samples(logs[target], job.reader())
            boards[target] = stack.enter_context(started_board(design, binary, broker.port, target, own))
        others.append(in_thread(phone_joins, port, "phone", logs["phone"]))

        def uploading():
            chunks.extend(event for event in link.poll(0.01) if isinstance(event, Received))
            return len(chunks) > 30

        until(uploading, seconds)
        boards["cortex-m0"].reset()
        result = serving.result(seconds)
        assert [board.wait() for board in boards.values()] == [0, 0]
        for other in others:
            other.result(60)
        return result, {target: board.log for target, board in boards.items()}
