"""One device's way through a masked sum, from its result to the shares that open the total."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from edgefl_broker.errors import ProtocolError
from edgefl_device.privacy import masking
from edgefl_device.privacy.contribution import Vectors, integers
from edgefl_device.privacy.masking import Secrets
from edgefl_device.privacy.noise import Terms, in_steps
from edgefl_device.privacy.steps import Share, Step, Unmask, Upload
from edgefl_device.support.files import write_atomically

AddNoise = Callable[[NDArray[Any], Terms, int], NDArray[Any]]  # to a vector, for a sum whose noise so many share


class Summand:
    """From the upload on, its shares are on disk, so that a sum can still be opened after everyone has restarted."""

    def __init__(self, path: Path | None, add_noise: AddNoise, secrets: bytes = b"") -> None:
        self._path, self._add_noise = path, add_noise
        self.secrets = Secrets.from_bytes(path.read_bytes() if path and path.exists() else secrets)

    def keep(self, vectors: Vectors, terms: Terms | None = None) -> bytes:
        """Returns its public keys."""
        keys, self.secrets = masking.start(vectors, terms.encode() if terms else b"")
        return keys

    def answer(self, step: Step | None, seed: int) -> bytes:
        if isinstance(step, Share):
            answer, self.secrets = masking.share(self.secrets, step)
            return answer
        if isinstance(step, Upload):
            parts, self.secrets = masking.upload(self.secrets, step, self._integers(step, seed))
            answer = b"".join(parts)  # now that its vectors have been let go
        elif isinstance(step, Unmask):
            answer, self.secrets = masking.unmask(self.secrets, step)
        else:
            raise ProtocolError("the task names no step of secure aggregation")
        if self._path:
            write_atomically(self._path, self.secrets.to_bytes())
        return answer

    def _integers(self, step: Upload, seed: int) -> list[NDArray[Any]]:
        own, group = self.secrets, self.secrets.place(step.session).group
        if not own.terms or len(own.vectors) != 1 or len(step.scales) != 1:
            return integers(() if own.terms else own.vectors, step, seed)
        terms, factor = Terms.decode(own.terms), step.scales[0][1]
        terms.require_step(factor, group.sharers)
        return [in_steps(self._add_noise(own.vectors[0], terms, group.sharers), factor)]
