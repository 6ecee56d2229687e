"""Stands between a device's work and the network: it refuses, masks, adds noise and withholds."""

import math
import os
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from edgefl_broker import log
from edgefl_broker.errors import EdgeflError, ProtocolError
from edgefl_broker.protocol.replies import Reply, Section
from edgefl_broker.protocol.tasks import CodecId, Kind, Role
from edgefl_device.codecs import codec_with
from edgefl_device.privacy import disclosure, noise, steps
from edgefl_device.privacy.demands import Demands, RefusalError
from edgefl_device.privacy.noise import Terms
from edgefl_device.tasks.assignment import Done
from edgefl_device.tasks.work import Work, failure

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
        self._folder, self._demands, self._ledger = folder, demands, None
        self._approved: Reply | None = None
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
            elif terms and task.kind is Kind.TRAIN:
                done = self._private_step(work, terms, masked=step is not None)
            elif step and task.summed:
                done = self._summand().hide(replace(work, task=replace(task, codec=CodecId.FLOAT32)))
            else:
                done = work.perform()
                if terms or self._ledger:
                    self._approved = disclosure.disclosed(work, terms, done.reply)
                return done
        except (RefusalError, ProtocolError) as error:  # these speak of the task, and not of the data
            done = Done(failure(str(error), own=isinstance(error, RefusalError)))
        self._approved = replace(done.reply, task=task.id)
        loss = math.nan if Role.PRIVACY in work.blobs else done.reply.loss
        return replace(done, reply=replace(self._approved, loss=loss, seconds=time.monotonic() - start))

    def released(self, blobs: Mapping[Role, bytes], reply: Reply) -> Reply:
        """What may leave. Under differential privacy that is only what `perform` approved."""
        approved, self._approved = self._approved, None
        if Role.PRIVACY not in blobs and not self._ledger:
            return reply
        whole = approved and (Section.ERROR in approved.sections or Section.ERROR not in reply.sections)
        return approved if approved and whole and approved.task == reply.task else disclosure.failed(reply)

    def _insist(self, work: Work, terms: Terms | None, step: steps.Step | None) -> None:
        demands = self._demands
        if demands.secure_aggregation and step is None:
            raise RefusalError("it has --secure-aggregation, and the job lacks privacy.secure_aggregation")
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
        if work.task.kind is not Kind.MASKING:
            sharers = step.sharers if isinstance(step, steps.Start) else 1
            try:
                self._ledger.require_room(terms.rate, self._counted_noise(terms, sharers))
            except RefusalError as error:
                hint = "" if demands.trust_peers or not step else ". Only --trust-peers counts other devices' noise"
                raise RefusalError(f"{error}{hint}") from error

    def _private_step(self, work: Work, terms: Terms, *, masked: bool) -> Done:
        fitted = work.needs, work.plan  # raises if the model is too large for --memory
        total, count, task = noise.clipped_sum(work, terms), len(work.parts.train), work.task
        if masked:
            sections = {Section.MASKING: self._summand().keep([total], terms, count)}
        else:
            self._spend(terms, 1)
            mean = noise.with_noise(total, terms.deviation()) / (terms.rate * max(count, 1))
            change = noise.sgd_change(mean, work.values.weights, task.config.learning_rate, task.config.weight_decay)
            sections = {Section.UPDATE: codec_with(task.codec).encode(change)[0]}
        return Done(Reply(codec=task.codec, samples=count, steps=1, sections=sections), work.state, fitted=fitted)

    def _spend(self, terms: Terms, sharers: int) -> None:
        if self._ledger:
            self._ledger.spend(terms.rate, self._counted_noise(terms, sharers))

    def _counted_noise(self, terms: Terms, sharers: int) -> float:
        return terms.noise if self._demands.trust_peers else terms.noise / math.sqrt(sharers)

    def _summand(self) -> "Summand":
        from edgefl_device.privacy.summand import Summand

        self.summand = self.summand or Summand(self._folder and self._folder / "masking.safetensors", self._spend)
        return self.summand


def perform_simulated(work: Work, secrets: bytes) -> tuple[Done, bytes | None]:
    """For a worker that keeps nothing: the device's secrets come in and, if the task used them, go out."""
    if not work.blobs.keys() & {Role.PRIVACY, Role.MASKING}:
        return work.perform(), None
    guard = Guard()
    if work.task.kind is Kind.MASKING:
        from edgefl_device.privacy.summand import Summand

        guard.summand = Summand(None, lambda terms, sharers: None, secrets)
    try:
        done = guard.perform(work)
    except EdgeflError as error:
        done = Done(replace(failure(str(error)), task=work.task.id))
    if Section.ERROR not in done.reply.sections:  # whoever simulates has the data, and may see an error's text
        done = replace(done, reply=guard.released(work.blobs, done.reply))
    return done, guard.summand.secrets.to_bytes() if guard.summand else None
