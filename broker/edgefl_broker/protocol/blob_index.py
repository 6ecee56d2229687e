"""Which blobs a device holds. Real and simulated devices follow the same rule, so their byte counts agree."""

from collections.abc import Callable
from dataclasses import dataclass, field

from edgefl_broker.protocol.history import Step, steps_to
from edgefl_broker.protocol.limits import MAX_BLOB
from edgefl_broker.protocol.tasks import BlobName, Role, Task

Read = Callable[[bytes], bytes]  # a blob, by its digest

ROUTES_TO_MODEL = {Role.MODEL_BASE, Role.MODEL_DIFFERENCE, Role.MODEL_HISTORY}  # no task reads these
_OF_THE_PROGRAM = {Role.CLASSES, Role.COLUMNS, Role.PROGRAM, Role.LAYERS, Role.CONSTANTS}
_FOR_THE_RUN = _OF_THE_PROGRAM | {Role.SHARED_SAMPLES}
PUBLIC_ROLES = (  # those that may be broadcast
    _OF_THE_PROGRAM
    | ROUTES_TO_MODEL
    | {Role.MODEL, Role.CONTROL, Role.PROTOTYPES, Role.MODEL_FILE, Role.MODEL_FILE_PARTS, Role.FIT}
)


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

    def discard(self, digest: bytes) -> None:
        for held in (self.lasting, self.current, self.previous):
            held.discard(digest)

    def missing(self, task: Task, read: Read | None = None) -> list[tuple[Role, BlobName]]:
        """What to pull next: in place of the model, a difference from a model that the device holds, or the history
        in which to look for one."""
        wanted = []
        for role, name in task.blobs.items():
            if role in ROUTES_TO_MODEL or name.digest in self:
                continue
            route = self._route(task, read) if role is Role.MODEL else None
            wanted.append(route or (role, name))
        return wanted

    def next_step(self, task: Task, read: Read | None) -> Step | None:
        """From the newest model held. None where its difference is here already, and so has failed."""
        history = task.blobs.get(Role.MODEL_HISTORY)
        steps = steps_to(task, read(history.digest) if read and history and history.digest in self else b"")
        step = next((step for step in reversed(steps) if step.base in self), None)
        sound = step and step.difference.digest not in self and step.difference.length <= MAX_BLOB
        return step if sound else None

    def passed(self, task: Task, step: Step) -> list[bytes]:
        """Note that a step was taken, and return the digests that are no longer held."""
        self.add(Role.MODEL, step.result)
        dropped = [] if step.result == task.blobs[Role.MODEL].digest else [step.base, step.difference.digest]
        for digest in dropped:
            self.discard(digest)
        return dropped

    def fetch(self, task: Task, read: Read) -> list[tuple[Role, BlobName]]:
        """Do all that a device does for a new task, without the bytes. Returns what it would pull."""
        self.begin(task)
        pulled = []
        while missing := self.missing(task, read):
            role, name = missing[0]
            step = self.next_step(task, read) if role is Role.MODEL_DIFFERENCE else None
            self.add(role, name.digest)
            if step:
                self.passed(task, step)
            pulled.append((role, name))
        return pulled

    def _route(self, task: Task, read: Read | None) -> tuple[Role, BlobName] | None:
        if step := self.next_step(task, read):
            return Role.MODEL_DIFFERENCE, step.difference
        history, base = task.blobs.get(Role.MODEL_HISTORY), task.blobs.get(Role.MODEL_BASE)
        if read and history and base and self.previous and history.digest not in self and base.digest not in self:
            return Role.MODEL_HISTORY, history
        return None
