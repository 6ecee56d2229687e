"""Flower's side of the aggregation benchmark. It runs in Flower's own environment, in a folder with updates.npy.

Each input line names a strategy and a number of layers. The answer is the seconds that Flower took, with its
result in result.npy.
"""

import logging
import sys
import time

import numpy as np
from flwr.app import ArrayRecord, Message, MessageType, Metadata, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedAvg, FedMedian, FedTrimmedAvg
from numpy.typing import NDArray


def reply(node: int, update: NDArray[np.float32], layers: int) -> Message:
    content = RecordDict(
        {"arrays": ArrayRecord(np.array_split(update, layers)), "metrics": MetricRecord({"num-examples": 1})}
    )
    metadata = Metadata(
        run_id=1,
        message_id=str(node),
        src_node_id=node,
        dst_node_id=0,
        reply_to_message_id="task",
        group_id="1",
        created_at=time.time(),
        ttl=3600,
        message_type=MessageType.TRAIN,
    )
    return Message(content=content, metadata=metadata)


def main() -> None:
    logging.getLogger("flwr").setLevel(logging.ERROR)
    strategies = {"mean": FedAvg(), "median": FedMedian(), "trimmed": FedTrimmedAvg(beta=0.2)}
    updates = np.load("updates.npy")
    for line in sys.stdin:
        name, layers = line.split()
        replies = [
            reply(node, update, int(layers)) for node, update in enumerate(updates, 1)
        ]  # aggregating uses them up
        start = time.perf_counter()
        arrays, _ = strategies[name].aggregate_train(1, replies)
        seconds = time.perf_counter() - start
        np.save("result.npy", np.concatenate(arrays.to_numpy_ndarrays()))
        print(seconds, flush=True)


if __name__ == "__main__":
    main()
