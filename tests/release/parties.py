"""The two sides of several runs, each side in one process. It runs under the release and under today's code."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import edgefl


def serve_each(jobs, url, folder):
    for job in jobs:
        edgefl.serve(job, out=Path(folder, job["name"], "run"), broker=url)


def join_each(jobs, url, folder, files):
    def join(job, device):
        state = Path(folder, job["name"], device)
        edgefl.join(job=job["name"], broker=url, id=device, data=files[device], state=state, patience=100)

    with ThreadPoolExecutor(len(files)) as pool:
        for job in jobs:
            list(pool.map(join, [job] * len(files), files))


def write_firmware(job, out, device, file):
    edgefl.write_firmware(job, out=out, id=device, data=file)
