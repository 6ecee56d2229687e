"""`edgefl split`: a split as files, one for each device."""

import os
from collections.abc import Sequence
from pathlib import Path

from edgefl.job import Job, JobSource, load_job
from edgefl.simulation.partition import partition
from edgefl.simulation.splits.ids import SHARED_NAME, TEST_NAME
from edgefl.strategies.registry import build_strategy
from edgefl.support.plaintext import counted, listed
from edgefl_broker import log
from edgefl_broker.errors import EdgeflError
from edgefl_device.data import write_npz


def write_split(job: JobSource | Job, out: str | os.PathLike[str], overrides: Sequence[str] = ()) -> dict[str, Path]:
    """Write <id>.npz for each device, and any test.npz and shared.npz. Returns the devices' files by id."""
    out = Path(out)
    job = load_job(job, overrides)
    dealt = partition(job, build_strategy(job))
    devices = dealt.split.devices
    held = {name: samples for name, samples in ((TEST_NAME, dealt.test), (SHARED_NAME, dealt.shared)) if samples}
    parts = {device: dealt.train.subset(own) for device, own in devices.items()} | held
    paths = {name: out / f"{name}.npz" for name in parts}
    _check_free(out, set(paths.values()), inputs=[Path(path) for path in (job.data.source, job.data.test) if path])
    try:
        out.mkdir(parents=True, exist_ok=True)
        for name, samples in parts.items():
            write_npz(paths[name], samples)
    except OSError as error:
        raise EdgeflError(f"Cannot write the split to {out}: {error.strerror}. Choose another --out.") from error
    log.info(
        "Wrote %s%s to %s.", counted(len(devices), "device file"), "".join(f" and {name}.npz" for name in held), out
    )
    return {device: paths[device] for device in devices}


def _check_free(out: Path, wanted: set[Path], inputs: list[Path]) -> None:
    """Only an earlier split with the same devices may be replaced: two splits in one folder would share samples."""
    present = set(out.glob("*.npz"))
    written = {path.resolve() for path in (out, *wanted)}
    if any(path.is_absolute() and path.resolve() in written for path in inputs):
        raise EdgeflError(f"The job reads its data from {out}. Choose another --out.")
    if present and present != wanted:
        names = listed(sorted(path.name for path in present), 3)
        raise EdgeflError(f"{out} already holds other data: {names}. Empty it, or choose another --out.")
