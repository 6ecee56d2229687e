"""All that a run needs to go on from its last whole round.

Class and field names are part of the stored format: see CONTRIBUTING.md before renaming one.
"""

import dataclasses
import struct
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors

from edgefl.coordinator.tree import dump_tree, load_tree
from edgefl.fleet.dispatch import Ledger
from edgefl.fleet.fleet import Member
from edgefl.fleet.model import Change, Model
from edgefl.fleet.packing import Published
from edgefl.fleet.schema import Schema
from edgefl.strategies import Strategy
from edgefl.strategies.scaffold import Controlled
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.orders import Traffic
from edgefl_broker.protocol.wire import DIGEST_SIZE, digest_of
from edgefl_device.program import Values

FORMAT = 1
_MAGIC = b"EFLC"
_HEAD = struct.Struct(f"<4sI{DIGEST_SIZE}s")


@dataclass(frozen=True, eq=False, kw_only=True)
class Checkpoint:
    round: int
    state: Any  # the strategy's
    schema: Schema
    members: dict[str, Member]
    ledger: Ledger
    carrier: dict[str, Any]
    unreported: Traffic  # what the start moved, which counts toward round 1
    summary: dict[str, Any]
    log_sizes: dict[str, int]  # lines past these belong to a round that did not finish
    aggregator: dict[str, Any] = dataclasses.field(default_factory=dict)  # what its rule keeps

    def to_bytes(self, strategy: Strategy) -> bytes:
        body = dump_tree(self, _types(strategy))
        return _HEAD.pack(_MAGIC, FORMAT, digest_of(body)) + body


def read_checkpoint(path: Path, strategy: Strategy) -> Checkpoint:
    data = path.read_bytes()
    magic, version, digest = _HEAD.unpack(data[: _HEAD.size].ljust(_HEAD.size))
    if magic == _MAGIC and version > FORMAT:
        raise EdgeflError(f"{path} has format {version}, and this edgefl reads up to {FORMAT}. Upgrade edgefl.")
    if magic != _MAGIC or digest != digest_of(data[_HEAD.size :]):
        raise EdgeflError(f"{path} is damaged. Restore it from a copy, or start again with another --out.")
    try:
        checkpoint: Checkpoint = load_tree(data[_HEAD.size :], _types(strategy))
    except (KeyError, TypeError, safetensors.SafetensorError) as error:
        raise EdgeflError(
            f"{path} holds state that the strategy no longer defines ({error}). Restore its code."
        ) from error
    return checkpoint


def _types(strategy: Strategy) -> dict[str, type]:
    """Our own dataclasses, and those that the strategy's files can see."""
    ours = (Checkpoint, Schema, Member, Ledger, Published, Traffic, Model, Values, Change, Controlled)
    modules = [vars(sys.modules[kind.__module__]) for kind in reversed(type(strategy).__mro__)]
    theirs = [value for module in modules for value in module.values() if isinstance(value, type)]
    return {kind.__name__: kind for kind in (*theirs, *ours) if dataclasses.is_dataclass(kind)}
