"""One masked sum of `lenet`-sized updates, beside Flower's SecAgg+: processor time and bytes, without a network.

Flower leaves the number of shares to its user. Rows with equal shares compare like with like; 13 is fewer than edgefl
would choose.
"""

import json
import os
import subprocess
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.flower import _python
from benchmarks.timing import print_table
from edgefl.job import load_job
from edgefl.privacy import summing
from edgefl.privacy.groups import group_of
from edgefl_device.privacy import ring
from edgefl_device.privacy.ring import Part
from edgefl_device.privacy.steps import Step, decode
from edgefl_device.privacy.summand import Summand

WEIGHTS = 44_426
_JOB = load_job({"privacy": {"secure_aggregation": True}})


def updates(devices: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).normal(0, 0.01, (devices, WEIGHTS)).astype(np.float32)


def ours(devices: int, shares: int | None) -> dict[str, float]:
    vectors, group = updates(devices), group_of(devices, _JOB)
    group = replace(group, reach=shares // 2) if shares else group
    width = 2 if devices <= 65 else 3  # as `Updates` chooses
    factor = (ring.largest(width) // devices - 2) / 2**-4
    summands = [Summand(None, lambda vector, terms, sharers: vector) for _ in range(devices)]

    start = time.process_time()
    keys = [summand.keep([vector])[:64] for summand, vector in zip(summands, vectors, strict=True)]
    found = {"device": time.process_time() - start, "up": 65.0 * devices, "down": 0.0}

    def exchange(steps: Mapping[int, tuple[Step, int]]) -> Iterator[tuple[int, bytes]]:
        for position, (step, _) in steps.items():
            message, began = step.encode(), time.process_time()
            answer = summands[position].answer(decode(message), position)
            found["device"] += time.process_time() - began
            found["down"] += len(message)
            found["up"] += len(answer)
            yield position, answer

    inboxes = summing.pass_shares(exchange, group, keys)
    masked = summing.collect(exchange, group, keys, inboxes, [Part(WEIGHTS, width)], [[factor]] * devices)
    mean = summing.unmask(exchange, masked)[0] / factor / devices
    return found | {
        "coordinator": time.process_time() - start - found["device"],
        "shares": len(group.holders(0)),
        "error": float(np.abs(mean - vectors.mean(axis=0)).max()),
    }


def flowers(devices: int, shares: int) -> dict[str, float]:
    command = [_python(), Path(__file__).with_name("flower_sum.py"), str(devices), str(shares), str(WEIGHTS)]
    quiet = os.environ | {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
    return json.loads(subprocess.run(command, env=quiet, stdout=subprocess.PIPE, check=True).stdout)


def rows() -> Iterator[list[str]]:
    ours(4, None)  # loads the cipher library
    own, peers = [(40, None), (400, None), (40, 13), (400, 13)], [(40, 40), (40, 13), (400, 13)]
    for run, (devices, shares) in [*product([ours], own), *product([flowers], peers)]:
        found = run(devices, shares)
        yield [
            "edgefl" if run is ours else "Flower",
            str(devices),
            str(found["shares"]),
            f"{found['device'] / devices * 1000:,.1f}",
            f"{found['coordinator']:.3f}",
            *(f"{found[way] / devices / 1000:.1f}" for way in ("up", "down")),
            f"{found['error']:.0e}",
        ]


if __name__ == "__main__":
    header = ["", "Devices", "Shares", "ms a device", "Coordinator's s", "kB up", "kB down, less the model", "Error"]
    print_table(header, rows())
