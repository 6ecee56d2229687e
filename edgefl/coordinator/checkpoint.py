"""All that a run needs to go on from its last whole round.

Class and field names are part of the stored format: see CONTRIBUTING.md before renaming one.
"""

import dataclasses
import struct
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import safetensors

from edgefl.coordinator.models import ModelFiles
from edgefl.coordinator.snapshot import Best, Snapshot
from edgefl.coordinator.tree import dump_tree, load_tree
from edgefl.fleet.claims import Claim
from edgefl.fleet.dispatch import Ledger
from edgefl.fleet.fleet import Member
from edgefl.fleet.health import Trouble
from edgefl.fleet.model import Change, Model
from edgefl.fleet.packing import Published
from edgefl.fleet.schema import Schema
from edgefl.strategies import Strategy
from edgefl.strategies.scaffold import Controlled
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.orders import Traffic
from edgefl_broker.protocol.wire import DIGEST_SIZE, digest_of
from edgefl_device.files import write_atomically
from edgefl_device.program import Values

FORMAT = 2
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
    log_sizes: dict[str, int] = field(default_factory=dict)  # format 1 only

    # Format 2. The defaults are what a run of format 1 meant.
    aggregator: dict[str, Any] = field(default_factory=dict)  # what its rule keeps
    identity: dict[str, Any] | None = None  # as in job.json
    run: int = 0
    hold_out: Literal["position", "sample"] = "position"
    validation: float | None = None
    troubles: dict[str, Trouble] = field(default_factory=dict)
    notes: dict[str, dict[str, str]] = field(default_factory=dict)
    began: float = 0.0  # when this round did, by the carrier's clock
    best: Best | None = None
    final: Snapshot | None = None  # what was handed over, if the run ended with this round
    published: int = 0  # the round of the model that devices of an unfinished run should hold

    def to_bytes(self, strategy: Strategy) -> bytes:
        return _sealed(dump_tree(self, _types(strategy)))


def read_checkpoint(path: Path, strategy: Strategy) -> Checkpoint:
    try:
        checkpoint: Checkpoint = load_tree(_unsealed(path), _types(strategy))
    except (KeyError, TypeError, safetensors.SafetensorError) as error:
        raise EdgeflError(
            f"{path} holds state that the strategy no longer defines ({error}). Restore its code."
        ) from error
    return checkpoint


def store_model_files(folder: Path, files: ModelFiles) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / "models.bin", _sealed(dump_tree(files, _types(Strategy()))))


def read_model_files(folder: Path) -> ModelFiles:
    files: ModelFiles = load_tree(_unsealed(folder / "models.bin"), _types(Strategy()))
    return files


def _sealed(body: bytes) -> bytes:
    return _HEAD.pack(_MAGIC, FORMAT, digest_of(body)) + body


def _unsealed(path: Path) -> bytes:
    data = path.read_bytes()
    magic, version, digest = _HEAD.unpack(data[: _HEAD.size].ljust(_HEAD.size))
    if magic == _MAGIC and version > FORMAT:
        raise EdgeflError(f"{path} has format {version}, and this edgefl reads up to {FORMAT}. Upgrade edgefl.")
    if magic != _MAGIC or digest != digest_of(data[_HEAD.size :]):
        raise EdgeflError(f"{path} is damaged. Restore it from a copy, or start again with another --out.")
    return data[_HEAD.size :]


def _types(strategy: Strategy) -> dict[str, type]:
    """Our own dataclasses, and those that the strategy's files can see."""
    ours = (Checkpoint, Schema, Member, Ledger, Published, Traffic, Model, Values, Change, Controlled)
    later = (Claim, Trouble, Best, Snapshot, ModelFiles)
    modules = [vars(sys.modules[kind.__module__]) for kind in reversed(type(strategy).__mro__)]
    theirs = [value for module in modules for value in module.values() if isinstance(value, type)]
    known: dict[str, type] = {kind.__name__: kind for kind in (*ours, *later)}
    for kind in filter(dataclasses.is_dataclass, theirs):
        if kind not in (*ours, *later):  # one of the strategy's may have a name that we use too, now or in future
            known[f"strategy.{kind.__name__}"] = kind
    return {kind.__name__: kind for kind in theirs if dataclasses.is_dataclass(kind)} | known  # format 1's names too
