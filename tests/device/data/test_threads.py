import ast
import gc
import sys
import time
from concurrent.futures import wait
from contextlib import contextmanager

import numpy as np
import pytest

from edgefl_device.data import ReaderSettings
from edgefl_device.data.formats.variables import read_variables
from tests.support.fleets import in_thread


@contextmanager
def threads_switch_while_parsing():
    def give_way(*_):
        if sys._getframe(1).f_globals is vars(ast):
            time.sleep(1e-3)

    usual = gc.get_threshold()
    gc.callbacks.append(give_way)
    gc.set_threshold(1, 10**6, 10**6)
    yield
    gc.set_threshold(*usual)
    gc.callbacks.remove(give_way)


@pytest.mark.parametrize("name", ["signal.npy", "signal.npz"])
def test_two_threads_read_numpy_files_at_once(tmp_path, name):
    signal = np.arange(8, dtype=np.float32)
    np.save(tmp_path / "signal.npy", signal)
    np.savez(tmp_path / "signal.npz", signal=signal)

    def read(depth):
        if depth:  # Python's fault shows only between stacks of unequal depth
            return read(depth - 1)
        return [read_variables(tmp_path / name, ReaderSettings()) for _ in range(10)]

    with threads_switch_while_parsing():
        wait(threads := [in_thread(read, depth) for depth in (0, 3)], 100)
    for thread in threads:
        assert [array.tolist() for each in thread.result(0) for array in each.values()] == [signal.tolist()] * 10
