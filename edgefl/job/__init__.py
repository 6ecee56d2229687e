"""The job file. docs/reference/job.md lists its keys."""

from edgefl.job.job import Job
from edgefl.job.loading import JobSource, load_job, with_network
