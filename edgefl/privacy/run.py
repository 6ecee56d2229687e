"""One run's privacy: its dispatcher, its budget and its statement."""

import sys
from pathlib import Path
from typing import Any

from edgefl.fleet.dispatch import Dispatcher
from edgefl.fleet.fleet import Fleet
from edgefl.job import Job
from edgefl.privacy.accounting import epsilon_of, noise_for
from edgefl.privacy.dispatch import PrivateDispatcher
from edgefl.privacy.journal import Book, Journal
from edgefl.privacy.masked import UPDATES
from edgefl.privacy.statement import statement
from edgefl.strategies import Strategy
from edgefl_broker import log
from edgefl_broker.errors import EdgeflError
from edgefl_device.privacy.noise import Terms

_OF_LOCAL_STEPS = {"epochs", "batch_size", "optimizer", "momentum", "clip_norm", "label_offset"}


class Privacy:
    """It does nothing for a job without a [privacy] table."""

    def __init__(self, job: Job, strategy: Strategy, folder: Path, *, resumed: bool) -> None:
        self._job, self._strategy, table = job, strategy, job.privacy
        self._journal: Journal | None = None
        self._terms: Terms | None = None
        if table.wanted:
            self._journal = Journal(folder / "privacy.bin", None if resumed else self._new_book())
        if self._journal and table.epsilon is not None:
            book, public = self._journal.book, ("normalization" in table.public, "validation" in table.public)
            self._terms = Terms(table.clip, table.sampling_rate, book.noise, *public)
            _warn_of_idle_keys(job, strategy)
            log.info(
                "Privacy: noise of %g times the clip keeps %d rounds within ε = %g; %d are spent",
                *(book.noise, book.steps_allowed, table.epsilon, book.steps_spent),
            )

    def dispatcher(self, *arguments: Any) -> Dispatcher:
        if self._journal is None:
            return Dispatcher(*arguments)
        return PrivateDispatcher(*arguments, strategy=self._strategy, journal=self._journal, terms=self._terms)

    def check_model(self, fleet: Fleet) -> None:
        if self._terms and ((program := fleet.models.program()).batch_statistics or program.buffers):
            raise EdgeflError(
                "privacy.epsilon cannot cover BatchNorm or other running statistics, through which one sample "
                "changes the gradients of others. Use GroupNorm or LayerNorm."
            )

    def rounds_left(self, done: int) -> int:
        """How many the budget allows after that round. A sum that was taken for the next is paid for already."""
        if self._journal is None or self._terms is None:
            return sys.maxsize
        book = self._journal.book
        return book.steps_allowed - book.steps_spent + (book.round == done + 1 and UPDATES in book.sums)

    def summary(self, fleet: Fleet) -> dict[str, Any]:
        if self._journal is None:
            return {}
        table, book = self._job.privacy, self._journal.book
        facts: dict[str, Any] = {"secure_aggregation": table.secure_aggregation}
        spent = epsilon_of(book.noise, table.delta, table.sampling_rate, book.steps_spent) if self._terms else None
        if spent is not None:
            facts |= {key: getattr(table, key) for key in ("delta", "clip", "sampling_rate")}
            facts |= {"noise_multiplier": book.noise, "steps": book.steps_spent, "budget": table.epsilon}
        facts["statement"] = statement(fleet.job, spent, book)
        return {"privacy": facts} if spent is None else {"epsilon": spent, "privacy": facts}

    def _new_book(self) -> Book:
        table, rounds = self._job.privacy, self._job.rounds
        if table.epsilon is None:
            return Book()
        return Book(noise_for(table.epsilon, table.delta, table.sampling_rate, rounds), rounds)


def _warn_of_idle_keys(job: Job, strategy: Strategy) -> None:
    idle = [f"training.{key}" for key in sorted(_OF_LOCAL_STEPS & job.training.model_fields_set)]
    if idle := idle + ["strategy.batch_size"] * bool(getattr(strategy, "batch_size", None)):
        log.warning(
            "With privacy.epsilon, privacy.sampling_rate sets a round's one batch. Not used: %s", ", ".join(idle)
        )
    if job.strategy.name in ("fedavg", "fednova"):
        log.warning('With privacy.epsilon a round is one gradient step, of which strategy.name = "soap" makes the most')
