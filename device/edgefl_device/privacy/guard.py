"""Stands between a device's work and the network: it refuses, masks, adds noise and withholds."""

import math
import os
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from edgefl_broker import log
from edgefl_broker.errors import EdgeflError, ProtocolError
from edgefl_broker.protocol.replies import Reply, Section
from edgefl_broker.protocol.tasks import CodecId, Kind, Role
from edgefl_device.codecs import codec_with
from edgefl_device.privacy import disclosure, steps
from edgefl_device.privacy.bounded import bounded, is_bounded
from edgefl_device.privacy.contribution import OPEN, Vectors, contribution
from edgefl_device.privacy.demands import Demands, RefusalError
from edgefl_device.privacy.noise import Terms, with_noise
from edgefl_device.privacy.releases import Releases
from edgefl_device.support.payloads import to_bytes, to_floats
from edgefl_device.tasks.assignment import Done
from edgefl_device.tasks.failures import failure
from edgefl_device.tasks.work import Work

if TYPE_CHECKING:
    from edgefl_device.privacy.summand import Summand


class Guard:
    """SQLite and the ciphers are loaded only once they are needed, so a plain job pays no memory for them."""

    def __init__(
        self,
        folder: Path | None = None,
        demands: Demands = Demands(),  # noqa: B008
        *,
        ledger: str | os.PathLike[str] | None = None,
        device: str = "",
    ) -> None:
        self.summand: Summand | None = None
        self.demands, self._folder, self._ledger = demands, folder, None
        self._approved: Reply | None = None
        self._releases = Releases(folder and folder / "released")
        self._paid = False  # whether the vector that is held for a masked sum costs nothing more
        if demands.epsilon is not None:
            from edgefl_device.privacy.ledger import PrivacyLedger, default_path

            path = default_path(device) if ledger is None else Path(ledger)
            self._ledger = PrivacyLedger(path, demands.epsilon, demands.delta)
            log.info("This device has spent ε = %.3f of %g, by %s", self._ledger.spent(), demands.epsilon, path)
        elif ledger is not None:
            raise EdgeflError("--ledger has no effect without --epsilon. Give that too.")

    def perform(self, work: Work) -> Done:
        """The reply is for the device's own log. Pass it through `released` before it is sent."""
        self._approved, task, start = None, work.task, time.monotonic()
        try:
            terms = Terms.decode(work.blobs[Role.PRIVACY]) if Role.PRIVACY in work.blobs else None
            step = steps.decode(work.blobs[Role.MASKING]) if Role.MASKING in work.blobs else None
            if task.kind is not Kind.KEEP_MODEL:
                self._insist(work, terms, step)
            if task.kind is Kind.MASKING:
                done = Done(Reply(sections={Section.MASKING: self._summand().answer(step, task.config.seed)}))
            elif terms and is_bounded(task):
                done = self._with_noise(work, terms, masked=step is not None)
            else:
                hidden = step is not None and task.summed
                done = (replace(work, task=replace(task, codec=CodecId.FLOAT32)) if hidden else work).perform()
                if terms or self._ledger:
                    self._approved = disclosure.disclosed(work, terms, done.reply)
                if not hidden or Section.ERROR in done.reply.sections:
                    return done
                done = replace(done, reply=self._hidden(work, self._approved or done.reply))
        except (RefusalError, ProtocolError) as error:  # these speak of the task, and not of the data
            done = Done(failure(error))
        self._approved = replace(done.reply, task=task.id)
        loss = math.nan if Role.PRIVACY in work.blobs else done.reply.loss
        return replace(done, reply=replace(self._approved, loss=loss, seconds=time.monotonic() - start))

    def released(self, blobs: Mapping[Role, bytes], reply: Reply) -> Reply:
        """What may leave. Under differential privacy that is only what `perform` approved."""
        approved, self._approved = self._approved, None
        if Role.PRIVACY not in blobs and not self._ledger:
            return disclosure.without_words(reply)
        whole = approved and (Section.ERROR in approved.sections or Section.ERROR not in reply.sections)
        if not (approved and whole and approved.task == reply.task):
            return disclosure.failed(reply)
        return disclosure.without_words(approved)

    def _insist(self, work: Work, terms: Terms | None, step: steps.Step | None) -> None:
        demands, task = self.demands, work.task
        if demands.secure_aggregation and step is None and (task.summed or task.sends_moments):
            raise RefusalError(
                "it has --secure-aggregation, and this sum is not masked. Set privacy.secure_aggregation = true"
            )
        if isinstance(step, steps.Share) and step.group.least < demands.min_group:
            raise RefusalError(
                f"the sum may hold {step.group.least} devices, under its --min-group {demands.min_group}"
            )
        if terms:
            disclosure.require_covered(work, terms)
        if not self._ledger:
            return
        if terms is None:
            raise RefusalError("it has --epsilon, and the job lacks privacy.epsilon")
        if terms.normalization or terms.validation:
            raise RefusalError("it has --epsilon, and the job's privacy.public asks for figures without noise")
        if task.kind is Kind.DESCRIBE and not is_bounded(task):  # so that it is refused as it joins
            self._ledger.require_room(terms.rate, terms.noise)

    def _hidden(self, work: Work, reply: Reply) -> Reply:
        """Keep back what is to be summed."""
        vectors, exponents = contribution(reply, work)
        sections = {tag: data for tag, data in reply.sections.items() if tag in OPEN} | self._kept(vectors)
        sections[Section.MASKING] = bytes(sections[Section.MASKING]) + to_bytes(exponents, "i1")
        return replace(reply, sections=sections)

    def _kept(self, vectors: Vectors, terms: Terms | None = None) -> dict[Section, bytes]:
        return {Section.MASKING: self._summand().keep(vectors, terms)}

    def _with_noise(self, work: Work, terms: Terms, *, masked: bool) -> Done:
        """Sums of samples that no earlier sum has held cost nothing more."""
        task, earlier = work.task, self._releases.earlier(work.task)
        self._paid = bool(earlier) or (task.kind is Kind.FEATURE_SUMS and work.state.counted is not None)
        if self._ledger and not self._paid:
            self._ledger.require_room(terms.rate, terms.noise)
        fitted = work.confined() if Role.PROGRAM in work.blobs else None
        found = earlier or bounded(work, terms)
        if masked:
            sections = self._kept([found.vector], terms) | ({Section.WHOLE_NOISE: b""} if self._distrusts else {})
        else:
            if not earlier:
                found = found._replace(vector=to_floats(self._add_noise(found.vector, terms, 1)))
                self._releases.keep(task, found)
            exact = len(found.vector) - 1 if task.kind is Kind.TRAIN else 0
            sections = {Section.NOISY: to_bytes(found.vector[exact:])}
            sections |= (
                {Section.UPDATE: codec_with(task.codec).encode(to_floats(found.vector[:exact]))[0]} if exact else {}
            )
        reply = Reply(codec=task.codec, samples=disclosure.UNCOUNTED, steps=task.kind is Kind.TRAIN, sections=sections)
        return Done(reply, found.state, fitted=fitted)

    @property
    def _distrusts(self) -> bool:
        return self._ledger is not None and not self.demands.trust_peers

    def _add_noise(self, vector: NDArray[Any], terms: Terms, sharers: int) -> NDArray[np.float64]:
        if self._ledger and not self._paid:
            self._ledger.spend(terms.rate, terms.noise)
        return with_noise(vector, terms.deviation(1 if self._distrusts else sharers))

    def _summand(self, secrets: bytes = b"") -> "Summand":
        from edgefl_device.privacy.summand import Summand

        path = self._folder and self._folder / "masking.safetensors"
        self.summand = self.summand or Summand(path, self._add_noise, secrets)
        return self.summand


class _Rehearsal(Guard):
    """A simulated device that skips the masks. It sends its vectors, and as many bytes as its keys would take."""

    def _kept(self, vectors: Vectors, terms: Terms | None = None) -> dict[Section, bytes]:
        arrays = [(vector.dtype.str, np.ascontiguousarray(vector).data) for vector in vectors]
        return {Section.MASKING: bytes(2 * steps.KEY), Section.UNMASKED: msgspec.msgpack.encode(arrays)}


def perform_simulated(work: Work, secrets: bytes, *, rehearsed: bool = False) -> tuple[Done, bytes | None]:
    """For a worker that keeps nothing: the device's secrets come in and, if the task used them, go out.

    Whoever simulates has the data, and may read the words of notes and errors.
    """
    if not work.blobs.keys() & {Role.PRIVACY, Role.MASKING}:
        return work.perform(), None
    guard = _Rehearsal() if rehearsed and Role.PRIVACY not in work.blobs else Guard()
    if work.task.kind is Kind.MASKING:
        guard._summand(secrets)
    try:
        done = guard.perform(work)
    except EdgeflError as error:
        done = Done(replace(failure(error), task=work.task.id))
    if Role.PRIVACY in work.blobs and Section.ERROR not in done.reply.sections:
        done = replace(done, reply=guard.released(work.blobs, done.reply))
    return done, guard.summand.secrets.to_bytes() if guard.summand else None
