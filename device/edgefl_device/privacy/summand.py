"""One device's way through a masked sum, from its result to the shares that open the total."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgefl_broker.errors import ProtocolError
from edgefl_broker.protocol.replies import Section
from edgefl_device.privacy import masking, ring
from edgefl_device.privacy.contribution import OPEN, exponent_of, rounded, vectors_of
from edgefl_device.privacy.masking import Secrets
from edgefl_device.privacy.noise import Terms, noisy_integers
from edgefl_device.privacy.steps import Share, Step, Unmask, Upload
from edgefl_device.support.files import write_atomically
from edgefl_device.support.payloads import to_bytes
from edgefl_device.tasks.assignment import Done
from edgefl_device.tasks.work import Work


class Summand:
    """From the upload on, its shares are on disk, so that a sum can still be opened after everyone has restarted."""

    def __init__(self, path: Path | None, spend: Callable[[Terms, int], None], secrets: bytes = b"") -> None:
        self._path, self._spend = path, spend
        self.secrets = Secrets.from_bytes(path.read_bytes() if path and path.exists() else secrets)

    def hide(self, work: Work) -> Done:
        """Do the task, and keep back what is to be summed."""
        done = work.perform()
        if Section.ERROR in done.reply.sections:
            return done
        sections = {tag: data for tag, data in done.reply.sections.items() if tag in OPEN}
        sections[Section.MASKING] = self.keep(vectors_of(done.reply, work.program))
        return replace(done, reply=replace(done.reply, sections=sections))

    def keep(self, vectors: Sequence[NDArray[Any]], terms: Terms | None = None, samples: int = 0) -> bytes:
        """Its public keys, and the size of its vectors. Of clipped gradients, the sample count says enough."""
        exponents = [samples.bit_length() if terms else exponent_of(vector) for vector in vectors]
        keys, self.secrets = masking.start(vectors, terms.encode() if terms else b"")
        return keys + to_bytes(exponents, "i1")

    def answer(self, step: Step | None, seed: int) -> bytes:
        if isinstance(step, Share):
            answer, self.secrets = masking.share(self.secrets, step)
            return answer
        if isinstance(step, Upload):
            answer, self.secrets = masking.upload(self.secrets, step, self._integers(step, seed))
        elif isinstance(step, Unmask):
            answer, self.secrets = masking.unmask(self.secrets, step)
        else:
            raise ProtocolError("the task names no step of secure aggregation")
        if self._path:
            write_atomically(self._path, self.secrets.to_bytes())
        return answer

    def _integers(self, step: Upload, seed: int) -> list[NDArray[np.int64]]:
        own, group = self.secrets, self.secrets.place(step.session).group
        if not own.vectors or len(own.vectors) != len(step.scales):
            raise ProtocolError("it holds no such update for this sum")
        if not own.terms:
            scaled = zip(own.vectors, step.scales, strict=True)
            return [rounded(vector, factor, ring.largest(width), seed) for vector, (width, factor) in scaled]
        terms = Terms.decode(own.terms)
        integers = noisy_integers(own.vectors[0], terms, group.sharers, step.scales[0][1])
        self._spend(terms, group.sharers)
        return [integers]
