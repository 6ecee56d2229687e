import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest

from edgefl_kernels import accumulate_many, herding_order, median, pairwise_label_emd, quantize
from edgefl_kernels._gram import centred_gram
from edgefl_kernels._threads import in_parallel

VECTORS = np.random.default_rng(0).standard_normal((30, 300_001), np.float32)


def results():
    updates = [quantize(vector, 8) for vector in VECTORS]
    total = np.zeros(VECTORS.shape[1])
    accumulate_many(total, updates, range(30))
    distances = pairwise_label_emd(np.abs(VECTORS[:, :501].T))
    return [a.tobytes() for a in (total, median(updates), centred_gram(VECTORS), herding_order(VECTORS, 9), distances)]


def test_results_are_the_same_bytes_for_any_number_of_threads_and_callers(monkeypatch):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 1)
    expected = results()
    for threads in (2, 7):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
        with ThreadPoolExecutor(2) as callers:
            assert all(found == expected for found in callers.map(lambda _: results(), range(2)))


def test_error_in_another_thread_reaches_the_caller(monkeypatch):
    both_working = threading.Barrier(2, timeout=60)

    def work(start, stop):
        both_working.wait()
        if threading.current_thread().name.startswith("edgefl-kernel"):
            raise MemoryError

    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 2)
    with pytest.raises(MemoryError):
        in_parallel(work, 2, 10**9)


def test_process_with_torch_can_fork_and_spawn_workers_after_threaded_work(tmp_path):
    (tmp_path / "main.py").write_text("""
import multiprocessing, os
os.environ["NUMBA_NUM_THREADS"] = "2"
import numpy as np
from edgefl_kernels import pairwise_label_emd

def work():
    return pairwise_label_emd(np.eye(200)).sum()

if __name__ == "__main__":
    import torch
    torch.ones(500, 500).square().sum()
    print(work())
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(pool.apply_async(work).get(120))
""")
    output = subprocess.check_output([sys.executable, tmp_path / "main.py"])
    assert list(map(float, output.split())) == [2 * 200 * 199] * 3
