"""Where simulated devices run: in this process or its threads, in local processes, or on a Dask cluster."""

import signal
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from pathlib import Path

import loky
import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from edgefl.simulation.site import SITES, Site, TaskBatch, TaskResult, perform
from edgefl_broker.errors import EdgeflError
from edgefl_device.data import ReaderSettings, Samples

Devices = Mapping[str, NDArray[np.intp]]

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"), "1")


@dataclass(frozen=True)
class WorkerPool:
    workers: int
    submit: Callable[[TaskBatch], Callable[[], list[TaskResult]]]  # gives a function that waits for the answers


@contextmanager
def local_pool(
    samples: Samples, devices: Devices, settings: ReaderSettings, workers: int, engine: str | None = None
) -> Iterator[WorkerPool]:
    """Worker processes map one copy of the data, and never import torch."""
    if workers == 1:
        site = Site(samples, devices, settings, engine)
        yield WorkerPool(1, lambda batch: partial(site.perform, batch))
        return
    with tempfile.TemporaryDirectory(prefix="edgefl-") as scratch:
        values = Path(scratch, "values.npy")
        np.save(values, samples.values)
        arguments = (replace(samples, values=np.empty(0)), values, devices, settings, engine)
        executor = loky.ProcessPoolExecutor(workers, initializer=_open_site, initargs=arguments, env=_ONE_THREAD)
        try:
            yield WorkerPool(workers, lambda batch: executor.submit(perform, "", batch).result)
        except loky.BrokenProcessPool as error:
            raise EdgeflError(
                "A worker process died, perhaps for lack of memory. The same command resumes; try fewer --workers."
            ) from error
        finally:
            executor.shutdown(kill_workers=True)


@contextmanager
def thread_pool(
    samples: Samples, devices: Devices, settings: ReaderSettings, workers: int, engine: str | None = None
) -> Iterator[WorkerPool]:
    """For work that is over before processes would pay for their start. A device's features stay with its thread."""
    closed, threads = threading.Event(), [ThreadPoolExecutor(1, "edgefl-devices") for _ in range(workers)]
    site, homes = Site(samples, devices, settings, engine, closed.is_set), dict(zip(devices, cycle(threads)))

    def submit(batch: TaskBatch) -> Callable[[], list[TaskResult]]:
        futures = [homes[task[0]].submit(site.perform, replace(batch, tasks=[task])) for task in batch.tasks]
        return lambda: [future.result()[0] for future in futures]

    with threadpool_limits(1, "blas"):
        try:
            yield WorkerPool(workers, submit)
        finally:
            closed.set()
            for thread in threads:
                thread.shutdown(cancel_futures=True)


def _open_site(samples: Samples, values: Path, devices: Devices, settings: ReaderSettings, engine: str | None) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    mapped = np.asarray(np.load(values, mmap_mode="r"))
    SITES[""] = Site(replace(samples, values=mapped), devices, settings, engine)


@contextmanager
def cluster_pool(
    samples: Samples, devices: Devices, settings: ReaderSettings, address: str, engine: str | None = None
) -> Iterator[WorkerPool]:
    """The scheduler gives the data to each worker once, also to those that join later, and repeats lost work."""
    try:
        from distributed import Client

        from edgefl.simulation.plugin import SitePlugin
    except ImportError as error:
        raise EdgeflError(
            "--cluster needs Dask. Install edgefl with its [cluster] extra, on the workers too."
        ) from error
    try:
        client = Client(address, timeout=10, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise EdgeflError(f"No Dask scheduler answers at {address}. Start one with `dask scheduler`.") from error
    key = f"edgefl-{uuid.uuid4().hex}"
    with client:
        client.register_plugin(SitePlugin(key, replace(samples), devices, settings, engine), name=key)
        try:
            workers = max(sum(client.nthreads().values()), 1)  # type: ignore[no-untyped-call]
            yield WorkerPool(workers, lambda batch: client.submit(partial(perform, key, batch), pure=False).result)
        finally:
            client.unregister_worker_plugin(key)  # type: ignore[no-untyped-call]
