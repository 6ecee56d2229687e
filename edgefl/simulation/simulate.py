"""`edgefl simulate`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import loky

from edgefl.coordinator.board import Board
from edgefl.coordinator.folder import open_run
from edgefl.coordinator.plan import Plan
from edgefl.coordinator.rounds import Coordinator
from edgefl.fleet.catalogue import Factory
from edgefl.job import Job, JobSource, load_job
from edgefl.result import Result
from edgefl.runfiles import Record
from edgefl.simulation.carrier import SimulatedCarrier
from edgefl.simulation.partition import Partition, partition
from edgefl.simulation.pools import cluster_pool, local_pool
from edgefl.strategies import Strategy
from edgefl.strategies.registry import build_strategy
from edgefl_broker.errors import EdgeflError
from edgefl_broker.wire import digest_of
from edgefl_device.data import Samples, from_arrays, read_samples


def simulate(
    job: JobSource | Job | None = None,
    *,
    out: str | os.PathLike[str],
    model: Factory | None = None,
    data: Sequence[Any] | None = None,
    test: Sequence[Any] | None = None,
    overrides: Sequence[str] = (),
    workers: int | None = None,
    cluster: str | None = None,
    report: bool = True,
) -> Result:
    """Run a job on simulated devices. Called again on the same `out`, it resumes.

    `job` is a job file, or a mapping of the same shape. `model(input_shape, classes)` returns an `nn.Module`, and
    `data` and `test` are arrays `(x, y)`; each replaces what the job names. `workers` defaults to every core;
    `cluster` is a Dask scheduler's address.
    """
    job = load_job({} if job is None else job, overrides)
    strategy = build_strategy(job)
    if test is not None and data is None:
        raise EdgeflError("test= goes with data=. With the job's own data, name a test file in data.test.")
    dealt = partition(job, strategy, None if data is None else _given(job, data, test))
    folder = Path(out).absolute()
    summary = simulate_partition(job, strategy, dealt, folder, model=model, workers=workers, cluster=cluster)
    if report:
        from edgefl.report import write_report

        write_report(folder)
    return Result._of(folder, summary)


def simulate_partition(
    job: Job,
    strategy: Strategy,
    dealt: Partition,
    out: Path,
    *,
    model: Factory | None = None,
    workers: int | None = None,
    cluster: str | None = None,
) -> Record:
    """Run on data that has been dealt already, and return the summary."""
    if workers is not None and (workers < 1 or cluster):
        raise EdgeflError("Give --workers a number from 1, or --cluster an address, but not both.")
    plan = Plan(job, strategy, dealt.test, dealt.shared, model, dealt.split)
    devices = dealt.split.devices
    count = min(workers or loky.cpu_count(), len(devices))
    site = (dealt.train, devices, plan.reader)
    with (
        open_run(out, plan, mode="simulate", data=_fingerprint(dealt)) as folder,
        cluster_pool(*site, cluster) if cluster else local_pool(*site, count) as pool,
    ):
        carrier = SimulatedCarrier(pool, devices, folder.path)
        with Board(folder, carrier, job.name) as board:
            return Coordinator(plan, folder, carrier, board).run()


def _given(job: Job, data: Sequence[Any], test: Sequence[Any] | None) -> tuple[Samples, Samples | None]:
    if test is not None:
        return from_arrays(*data), from_arrays(*test)
    return from_arrays(*data), read_samples(job.data.test, job.data.reader(), part="test") if job.data.test else None


def _fingerprint(dealt: Partition) -> str:
    """Enough of the data to notice that a resumed run was given other samples."""
    some = dealt.train.batch(slice(None, None, len(dealt.train) // 64 + 1))
    digest = digest_of(some.tobytes() + dealt.train.labels.astype("<i4").tobytes())
    return f"{len(dealt.train)} samples ({digest.hex()[:8]})"
