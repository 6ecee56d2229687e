"""`edgefl simulate`."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgefl.coordinator.store.defaults import as_begun
from edgefl.fleet.factory import Factory
from edgefl.job import Job, JobSource, load_job, with_network
from edgefl.runs.result import Result
from edgefl.simulation.partition import partition
from edgefl.simulation.simulate import simulate_partition
from edgefl.strategies.registry import build_strategy
from edgefl_broker.errors import EdgeflError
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
    engine: str | None = None,
    on_round: Callable[[dict[str, Any]], object] | None = None,
) -> Result:
    """Run a job on simulated devices. Called again on the same `out`, it resumes.

    `job` is a job file, or a mapping of the same shape. `model(input_shape, classes)` returns an `nn.Module`, and
    `data` and `test` are arrays `(x, y)`; each replaces what the job names. `workers` defaults to every core;
    `cluster` is a Dask scheduler's address. `on_round` is given each round's line of metrics.jsonl.
    """
    job = load_job({} if job is None else job, overrides)
    job = as_begun(with_network(job) if model else job, Path(out))
    strategy = build_strategy(job)
    if test is not None and data is None:
        raise EdgeflError("test= goes with data=. With the job's own data, name a test file in data.test.")
    dealt = partition(job, strategy, None if data is None else _given(job, data, test))
    folder = Path(out).absolute()
    listeners = [on_round] if on_round else []
    summary = simulate_partition(
        job, strategy, dealt, folder, model=model, workers=workers, cluster=cluster, engine=engine, on_round=listeners
    )
    if report:
        from edgefl.runs.report.page import try_report

        try_report(folder)
    return Result._of(folder, summary)


def _given(job: Job, data: Sequence[Any], test: Sequence[Any] | None) -> tuple[Samples, Samples | None]:
    reader = replace(job.reader(), hold_out="sample")
    train = from_arrays(*data, settings=reader)
    if test is not None:
        return train, from_arrays(*test, settings=reader)
    return train, read_samples(job.data.test, job.reader(), part="test") if job.data.test else None
