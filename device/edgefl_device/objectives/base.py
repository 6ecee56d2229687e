"""What a device needs to know of an objective: how to measure a model, in sums that merge across devices."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol

from numpy.typing import NDArray

from edgefl_broker.protocol.replies import Reply, Section
from edgefl_device.data import Samples
from edgefl_device.program import Program, Values
from edgefl_device.support.payloads import Floats

Outputs = Iterator[tuple[Floats, Floats, Floats]]  # targets, outputs and features, a batch at a time
Run = Callable[[Program, dict[str, Floats]], NDArray[Any]]  # a program's metrics graph, on those inputs
Sums = dict[str, NDArray[Any]]


class Metrics(Protocol):
    """`detailed` sums may tell what the device's targets are, and `predictions` what the model made of them.

    So each is sent only where the job allows that.
    """

    def sums(
        self, outputs: Outputs, program: Program, prototypes: Floats | None, values: Values, samples: Samples, run: Run
    ) -> tuple[Sums, float]:
        """All that may be sent of those samples' outputs, and the mean loss."""

    def sections(self, sums: Sums, *, detailed: bool, predictions: bool) -> dict[Section, bytes]: ...

    def read(self, reply: Reply, program: Program, *, detailed: bool) -> Sums:
        """What `sections` sent. Raises ProtocolError unless it could be true."""

    def most_bytes(self, program: Program) -> int: ...
