import select
import socket

import numpy as np
import pytest

import edgefl
from tests.support.brokers import Mosquitto
from tests.support.fleets import in_thread, until


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"provider": "abacus"}, 'no execution provider "abacus", only .*cpu'),
        ({"memory": "lots"}, "not a size"),
        ({"threads": 0}, "1 or more"),
    ],
)
def test_a_mistake_ends_the_device_before_it_connects(tmp_path, options, message):
    with socket.create_server(("127.0.0.1", 0)) as broker:
        url, data = f"mqtt://127.0.0.1:{broker.getsockname()[1]}", (np.zeros((4, 2)), [0, 1, 0, 1])
        with pytest.raises(edgefl.EdgeflError, match=message):
            edgefl.join(job="job", id="a", data=data, broker=url, state=tmp_path, patience=1, **options)
        assert select.select([broker], [], [], 0)[0] == []


def test_a_second_device_on_one_state_folder_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("edgefl.commands.join._LOCK_SECONDS", 0)
    with Mosquitto(tmp_path) as broker:
        options = {"job": "job", "data": (np.zeros((4, 2)), [0, 1, 0, 1]), "broker": broker.url, "state": tmp_path}
        first = in_thread(edgefl.join, id="a", patience=1, **options)
        until(lambda: "a@job" in broker.log.read_text())
        with pytest.raises(edgefl.EdgeflError, match="Another `edgefl join` is using"):
            edgefl.join(id="b", **options)
        assert "No word" in str(first.exception(20))
        with pytest.raises(edgefl.EdgeflError, match="No word"):
            edgefl.join(id="b", patience=0, **options)
