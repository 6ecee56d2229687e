"""Large values that a strategy's state names, and that a checkpoint need not write again each round."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from edgefl.support.sealed import Seal
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.wire import digest_of

_SEAL = Seal(b"EFLF", 1, "is damaged.")


@dataclass(frozen=True)
class Shelf:
    """A file is named by what it holds, so a round that does not count changes none."""

    folder: Path

    def put(self, data: bytes) -> str:
        self.folder.mkdir(exist_ok=True)
        _SEAL.write(self.folder / (name := f"{digest_of(data).hex()}.bin"), data)
        return name

    def get(self, name: str) -> bytes | None:
        try:
            return _SEAL.read(self.folder / name)
        except (OSError, EdgeflError):
            return None

    def keep_only(self, names: Collection[str]) -> None:
        for path in self.folder.glob("*.bin"):
            if path.name not in names:
                path.unlink()
