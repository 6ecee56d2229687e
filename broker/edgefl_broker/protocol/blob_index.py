"""Which blobs a device holds. Real and simulated devices follow the same rule, so their byte counts agree."""

from dataclasses import dataclass, field

from edgefl_broker.protocol.tasks import BlobName, Role, Task

_FOR_THE_RUN = {Role.CLASSES, Role.COLUMNS, Role.PROGRAM, Role.CONSTANTS, Role.SHARED_SAMPLES}


@dataclass
class BlobIndex:
    """Blobs that serve a whole run stay. The others go once two of the device's rounds have not named them."""

    lasting: set[bytes] = field(default_factory=set)
    current: set[bytes] = field(default_factory=set)
    previous: set[bytes] = field(default_factory=set)
    round: int = -1

    def __contains__(self, digest: bytes) -> bool:
        return digest in self.lasting or digest in self.current or digest in self.previous

    def to_text(self) -> str:
        """A compact form, for a simulation's checkpoint."""
        sets = (
            ",".join(sorted(digest.hex() for digest in held)) for held in (self.lasting, self.current, self.previous)
        )
        return ";".join([*sets, str(self.round)])

    @classmethod
    def from_text(cls, text: str) -> "BlobIndex":
        *sets, round_ = text.split(";")
        lasting, current, previous = ({bytes.fromhex(name) for name in held.split(",") if name} for held in sets)
        return cls(lasting, current, previous, int(round_))

    def add(self, role: Role, digest: bytes) -> None:
        (self.lasting if role in _FOR_THE_RUN else self.current).add(digest)

    def begin(self, task: Task) -> set[bytes]:
        """Note what a new task names, and return the digests that are no longer held."""
        named = [(role, name.digest) for role, name in task.blobs.items() if name.digest in self]
        dropped: set[bytes] = set()
        if task.round != self.round:
            dropped, self.previous, self.current, self.round = self.previous, self.current, set(), task.round
        for role, digest in named:
            self.add(role, digest)
        return {digest for digest in dropped if digest not in self}

    def missing(self, task: Task) -> list[tuple[Role, BlobName]]:
        """What to pull: a difference in place of the model, where the device holds the model it applies to."""
        base, difference = task.blobs.get(Role.MODEL_BASE), task.blobs.get(Role.MODEL_DIFFERENCE)
        wanted = []
        for role, name in task.blobs.items():
            if role in (Role.MODEL_BASE, Role.MODEL_DIFFERENCE) or name.digest in self:
                continue
            if role is Role.MODEL and base and difference and base.digest in self and difference.digest not in self:
                wanted.append((Role.MODEL_DIFFERENCE, difference))
            else:
                wanted.append((role, name))
        return wanted
