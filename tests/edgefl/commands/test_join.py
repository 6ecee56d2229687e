import select
import socket

import numpy as np
import pytest

import edgefl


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
