"""`edgefl split`: a split as files, one for each device."""

import logging
from pathlib import Path

from edgefl.datasets import load_source
from edgefl.job import Job
from edgefl.plaintext import counted, listed
from edgefl.splits.ids import TEST_NAME
from edgefl.splits.split import split_samples
from edgefl_broker.errors import EdgeflError
from edgefl_device.data import write_npz

log = logging.getLogger("edgefl")


def write_split(job: Job, out: Path) -> dict[str, Path]:
    """Write <id>.npz for each device, and test.npz if there is test data. Returns the devices' files by id."""
    out = Path(out)
    train, test = load_source(job.data, parts=job.split.kind == "files")
    devices = split_samples(train, job.split, job.seed).devices
    parts = {device: train.subset(own) for device, own in devices.items()} | ({TEST_NAME: test} if test else {})
    paths = {name: out / f"{name}.npz" for name in parts}
    _check_free(out, set(paths.values()), inputs=[Path(path) for path in (job.data.source, job.data.test) if path])
    try:
        out.mkdir(parents=True, exist_ok=True)
        for name, samples in parts.items():
            write_npz(paths[name], samples)
    except OSError as error:
        raise EdgeflError(f"Cannot write the split to {out}: {error.strerror}. Choose another --out.") from error
    log.info("Wrote %s%s to %s.", counted(len(devices), "device file"), " and test.npz" if test else "", out)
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
