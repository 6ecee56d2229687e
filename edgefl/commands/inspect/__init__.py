"""`edgefl inspect`: what the reader finds in some data. Without a job, it needs only the base install."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from edgefl.commands.inspect.data import open_data
from edgefl.commands.inspect.findings import Findings, findings_of
from edgefl.commands.inspect.guess import guess

if TYPE_CHECKING:
    from edgefl.job import Job, JobSource


def inspect(
    data: str | os.PathLike[str],
    *,
    job: "JobSource | Job | None" = None,
    overrides: Sequence[str] = (),
    seconds: float = 60.0,
) -> Findings:
    """Read a file, a folder or up to `seconds` of a topic: as the job does, or else as `init` would have it read.

    Data that gives no sample is no error here. The findings say why, beside all else that was found.
    """
    keys = {}
    if job is not None:
        from edgefl.job import load_job

        settings = load_job(job, overrides).reader()
    source = open_data(data, seconds)
    if job is None:
        found, read = guess(source, None, overrides)
        settings, keys = found.settings(), found.keys
    else:
        read = source.read(settings)
    timed = read
    if read.samples is None or any(log.timed and log.times is None for log in read.logs):
        timed = source.read(replace(settings.forgiving(), window=1))  # times are read only for windows
    return replace(findings_of(source.name, source.files(settings), read, timed, settings), keys=keys)
