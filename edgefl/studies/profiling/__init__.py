"""`edgefl compile` and `edgefl profile`. Profiling a compiled job needs only the base install."""

import json
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

from edgefl.support.extras import explained_imports
from edgefl_broker import log
from edgefl_broker.admin.embedded import SAFE_PATH
from edgefl_broker.errors import EdgeflError
from edgefl_device.engines.onnx.session import find_provider
from edgefl_device.profile.figures import Profile
from edgefl_device.profile.measure import Probe
from edgefl_device.profile.replay import RefusedError
from edgefl_device.support.sizes import parse_size

if TYPE_CHECKING:
    from edgefl.job import Job, JobSource


PathLike = str | os.PathLike[str]


def compile_job(
    job: "JobSource | Job", *, out: PathLike, model: str | None = None, overrides: Sequence[str] = ()
) -> Path:
    """Write the one file that a board without torch needs to profile the job. It holds none of the job's data."""
    with explained_imports():
        from edgefl.job import load_job
        from edgefl.platforms.python import Python

        path = Path(out)
        if is_job(path) or path.is_dir():
            raise EdgeflError(f"--out {path} names a job file or a folder. Give a file name such as job.edgefl.")
        loaded = load_job(job, overrides)
        path.parent.mkdir(parents=True, exist_ok=True)
        Python(loaded, model).build(path)
    return path


def profile(
    source: "JobSource | Job",
    *,
    model: str | None = None,
    samples: int | None = None,
    data: PathLike | None = None,
    memory: str | int | None = None,
    threads: int = 1,
    provider: str | None = None,
    engine: str | None = None,
    sweep: bool = True,
    overrides: Sequence[str] = (),
) -> Profile:
    """What a job, or a file from `compile_job`, costs one device on this machine: time, memory and bytes.

    The device holds `data`, or that many made-up `samples`. The other settings are as for `join`.
    """
    if samples is not None and data is not None:
        raise EdgeflError("Give --samples or --data, not both.")
    if threads < 1 or (samples is not None and samples < 1):
        raise EdgeflError("--samples and --threads must be 1 or more.")
    if data is not None and not Path(data).exists():
        raise EdgeflError(f"{data} does not exist. Give --data a file or folder on this machine.")
    request = Probe(
        program="",
        data=None if data is None else os.fspath(data),
        samples=samples,
        overrides=[],
        memory=None if memory is None else parse_size(memory),
        refusal=None,
        threads=threads,
        provider=find_provider(provider),
        engine=engine,
        sweep=sweep,
    )
    if isinstance(source, str | os.PathLike) and not is_job(Path(source)):
        if model is not None:
            raise EdgeflError("A compiled job holds one model. Give --model to `edgefl compile`.")
        return _measure(replace(request, program=os.fspath(source), overrides=list(overrides)))
    with tempfile.TemporaryDirectory(prefix="edgefl-") as folder:
        path = compile_job(source, out=Path(folder, "job.edgefl"), model=model, overrides=overrides)
        return _measure(replace(request, program=str(path)))


def is_job(path: Path) -> bool:
    return path.suffix.lower() == ".toml"


def _measure(request: Probe) -> Profile:
    """Within the limit if that can be done, so that a small board survives its own profile."""
    log.info("Measuring")
    try:
        return _probe(request)
    except RefusedError as error:
        if request.memory is None:
            raise
        return _probe(replace(request, refusal=error.reason))


def _probe(request: Probe) -> Profile:
    command = [sys.executable, "-c", f"{SAFE_PATH}; from edgefl.cli.probe import main; main()"]
    done = subprocess.run(command, input=json.dumps(asdict(request)), stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        cause = "was killed, perhaps for lack of memory. Try --memory" if done.returncode < 0 else "failed"
        known = f" With --memory, {request.refusal}." if request.refusal else ""
        raise EdgeflError(f"The measuring process {cause}.{known}")
    answer = json.loads(done.stdout)
    if "refused" in answer:
        raise RefusedError(answer["refused"])
    if "error" in answer:
        raise EdgeflError(answer["error"])
    figures: Profile = answer["profile"]
    return figures
