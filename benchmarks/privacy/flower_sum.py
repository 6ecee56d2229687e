"""Flower's side of `benchmarks.privacy.protocol`. It runs in Flower's own environment, and prints its figures as JSON.

Its own workflow and client mod do all the work, with their default ranges, over a grid that only counts.
"""

import copy
import json
import logging
import sys
import time
from collections.abc import Iterable

import numpy as np
from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.client.mod import secaggplus_mod
from flwr.common import Code, FitRes, Status, ndarrays_to_parameters
from flwr.common.secure_aggregation.secaggplus_constants import RECORD_KEY_CONFIGS
from flwr.compat.common import recorddict_compat as compat
from flwr.server import LegacyContext
from flwr.server.compat.grid_client_proxy import GridClientProxy
from flwr.server.strategy import FedAvg
from flwr.server.workflow import SecAggPlusWorkflow
from flwr.server.workflow.constant import MAIN_CONFIGS_RECORD, MAIN_PARAMS_RECORD, Key
from flwr.supercore.task_identity import TaskIdentity

DEVICES, SHARES, WEIGHTS = map(int, sys.argv[1:])
UPDATES = np.random.default_rng(0).normal(0, 0.01, (DEVICES, WEIGHTS)).astype(np.float32)


def context(node: int) -> Context:
    return Context(run_id=1, node_id=node, node_config={}, state=RecordDict(), run_config={})


def size(message: Message) -> int:
    """The protocol's own values, with a number as 8 bytes."""
    values = message.content.config_records[RECORD_KEY_CONFIGS].values()
    flat = (one for value in values for one in (value if isinstance(value, list) else [value]))
    return sum(len(one) if isinstance(one, bytes | str) else 8 for one in flat)


def train(message: Message, own: Context) -> Message:
    result = FitRes(Status(Code.OK, ""), ndarrays_to_parameters([UPDATES[own.node_id - 1]]), 1000, {})
    return Message(compat.fitres_to_recorddict(result, keep_input=False), reply_to=message)


class CountingGrid:
    def __init__(self) -> None:
        self.contexts = {node: context(node) for node in range(1, DEVICES + 1)}
        self.found = {"device": 0.0, "up": 0, "down": 0}
        self.seconds = 0.0

    def send_and_receive(self, messages: Iterable[Message], timeout: float | None = None) -> list[Message]:
        start, replies = time.process_time(), []
        for message in map(copy.deepcopy, messages):
            self.found["down"] += size(message)
            began = time.process_time()
            replies.append(secaggplus_mod(message, self.contexts[message.metadata.dst_node_id], train))
            self.found["device"] += time.process_time() - began
            self.found["up"] += size(replies[-1])
        self.seconds += time.process_time() - start
        return replies


def main() -> None:
    logging.getLogger("flwr").setLevel(logging.ERROR)
    TaskIdentity.run_id, TaskIdentity.node_id, TaskIdentity.task_id = 1, 0, 1
    grid, server = CountingGrid(), LegacyContext(context(0), strategy=FedAvg())
    for node in grid.contexts:
        server.client_manager.register(GridClientProxy(node, grid, 1))
    server.state[MAIN_CONFIGS_RECORD] = ConfigRecord({Key.CURRENT_ROUND: 1})
    server.state[MAIN_PARAMS_RECORD] = compat.parameters_to_arrayrecord(ndarrays_to_parameters([UPDATES[0]]), True)
    start = time.process_time()
    SecAggPlusWorkflow(SHARES, SHARES // 2 + 1)(grid, server)
    seconds = time.process_time() - start - grid.seconds
    error = float(np.abs(server.state[MAIN_PARAMS_RECORD].to_numpy_ndarrays()[0] - UPDATES.mean(axis=0)).max())
    print(json.dumps(grid.found | {"coordinator": seconds, "shares": SHARES, "error": error}))


if __name__ == "__main__":
    main()
