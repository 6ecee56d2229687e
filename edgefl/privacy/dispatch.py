"""The dispatcher of a private job. Every task passes through it, so no strategy can ask for what the job forbids."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from edgefl.fleet.dispatch import Dispatcher, OpenTask
from edgefl.fleet.requests import Answer, ClassStatistics, Request, Train, TrainPersonal
from edgefl.fleet.round import Round
from edgefl.job import Job
from edgefl.privacy.journal import Journal
from edgefl.privacy.masked import UPDATES, Masker
from edgefl.privacy.requests import Announced
from edgefl.privacy.sums import ClassSums, NoisyGradients, Summed, Updates
from edgefl.strategies import Strategy
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.wire import digest_of
from edgefl_device.codecs import CODECS
from edgefl_device.privacy.noise import Terms


class PrivateDispatcher(Dispatcher):
    def __init__(self, job: Job, *rest: Any, strategy: Strategy, journal: Journal, terms: Terms | None) -> None:
        super().__init__(job, *rest)
        self._strategy, self._journal, self._terms = strategy, journal, terms
        self._announced = terms.encode() if terms else b""
        self._masker = Masker(job, self, self._transport, journal, self._announced, self._spend)
        self._trained: Round | None = None

    def run(self, requests: Mapping[str, Request[Answer]], *, required: bool = False) -> Iterator[Answer]:
        if not any(map(self._is_protected, requests.values())):
            yield from super().run(requests, required=required)
            return
        name, summed = self._common(requests)
        if name == UPDATES and self._trained is self.round:
            raise EdgeflError(f"With [privacy], a strategy may train once a round; {self._name} does so again.")
        self._trained = self.round if name == UPDATES else self._trained
        if self._job.privacy.secure_aggregation:
            answers = self._masker.sum(name, summed, requests, required)
            self._withhold_losses()
            yield from answers
            return
        self._spend()
        tasks = super().submit(self._with_terms(requests), required=required)
        try:
            yield from self.take(tasks)
        finally:
            self.cancel(tasks)
            self._withhold_losses()

    def submit(self, requests: Mapping[str, Request[Answer]], *, required: bool = False) -> list[OpenTask[Answer]]:
        if any(map(self._is_protected, requests.values())):
            raise EdgeflError(f"With [privacy], a strategy must train through fleet.run, which {self._name} does not.")
        return super().submit(self._with_terms(requests), required=required)

    def _with_terms(self, requests: Mapping[str, Request[Answer]]) -> dict[str, Request[Answer]]:
        own = self._announced, self._job.privacy.secure_aggregation, self._job.data.classes or ()
        return {device: Announced(request, *own) for device, request in requests.items()}

    def _is_protected(self, request: Request[Any]) -> bool:
        return request.summed or (request.KIND.contributes and self._terms is not None)

    def _common(self, requests: Mapping[str, Request[Any]]) -> tuple[str, Summed]:
        """The one sum that all of these tasks go into."""
        found = [self._sum_of(request) for request in {id(one): one for one in requests.values()}.values()]
        if any(one != found[0] for one in found):
            raise EdgeflError(f"With [privacy], all devices must train one model, and {self._name} gives them several.")
        return found[0]

    def _sum_of(self, request: Request[Any]) -> tuple[str, Summed]:
        if isinstance(request, Train) and self._terms:
            return UPDATES, NoisyGradients(request.model, self._terms)
        if self._terms:
            raise EdgeflError(f"privacy.epsilon covers only plain training, and {self._name} asks for more.")
        if isinstance(request, Train):
            lossless = CODECS[self._job.fleet.codec].lossless
            return UPDATES, Updates(request.model, request.control is not None, self._weight, lossless)
        if not isinstance(request, TrainPersonal | ClassStatistics):
            fault = "which no masked sum takes" if request.summed else "beside tasks of another kind"
            raise EdgeflError(f"With [privacy], {self._name} cannot give a {type(request).__name__} task, {fault}.")
        program = request.model.program
        sums = partial(ClassSums, program.outputs, program.feature_width)
        if isinstance(request, TrainPersonal):
            return UPDATES, sums(counted=False, scatter=False)
        return f"{digest_of(request.model.weights.data).hex()} {request.scatter}", sums(True, request.scatter)

    def _weight(self, samples: int, steps: int) -> float:
        return self._strategy.weight(samples, steps, self._job)

    def _spend(self) -> None:
        if self._terms:
            book = self._journal.book
            if book.steps_spent >= book.steps_allowed:
                raise EdgeflError("The privacy budget is spent, so this run cannot train any further.")
            book.steps_spent += 1
            self._journal.save()

    def _withhold_losses(self) -> None:
        """Devices send 0 in their place."""
        if self._terms:
            self.round.receipts[:] = [
                replace(one, reply=replace(one.reply, loss=math.nan)) if one.contributes and one.reply else one
                for one in self.round.receipts
            ]

    @property
    def _name(self) -> str:
        return self._job.strategy.name.rpartition(":")[2]
