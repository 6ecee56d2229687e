"""The round loop. A round counts once its checkpoint is written, and until then can be repeated from the last one."""

import logging
import time
from dataclasses import replace
from typing import Any

from edgefl.coordinator import records
from edgefl.coordinator.checkpoint import Checkpoint
from edgefl.coordinator.enrolment import Enrolment
from edgefl.coordinator.evaluation import Evaluator, unmeasured
from edgefl.coordinator.folder import RunFolder
from edgefl.coordinator.models import hand_over, write_models
from edgefl.coordinator.plan import Plan
from edgefl.coordinator.status import StatusWriter
from edgefl.fleet.carrier import Carrier
from edgefl.fleet.dispatch import Dispatcher, Ledger
from edgefl.fleet.fleet import Fleet
from edgefl.fleet.round import TooFewRepliesError
from edgefl.objectives import Measure
from edgefl.runs.records import Record, read_record
from edgefl.strategies import Outcome
from edgefl.strategies.closed_form import solvable_head, with_closed_form_head
from edgefl.support.plaintext import counted, duration, listed
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.orders import Traffic

log = logging.getLogger("edgefl")

_ATTEMPTS = 3  # at a round whose replies are rejected, rather than missing
_GATHERING_HEARTBEATS = 3  # how long the rest of a known fleet gets to come back after an outage


class Coordinator:
    def __init__(self, plan: Plan, folder: RunFolder, carrier: Carrier, status: StatusWriter) -> None:
        self._plan, self._folder, self._carrier, self._status = plan, folder, carrier, status
        saved = folder.checkpoint
        self._dispatcher = Dispatcher(plan.job, carrier, saved.ledger.copy() if saved else Ledger())
        self._enrolment = Enrolment(plan, carrier, self._dispatcher, status.waiting)
        self._census: Record = read_record(folder.path / "fleet.json") if saved else {}
        self._rounds = saved.round if saved else plan.job.rounds  # as far as is known
        status.progress = lambda: (self._dispatcher.round.number, self._rounds)

    def run(self) -> Record:
        """Do the rounds that are left, and return the summary."""
        saved = self._folder.checkpoint
        if saved:
            fleet = self._enrolment.fleet(saved.schema, dict(saved.members))
            self._carrier.memory = saved.carrier
            self._dispatcher.begin(saved.round)
        else:
            fleet = self._enrolment.found()
        evaluator = Evaluator(self._plan, fleet)
        if saved is None:
            saved = self._start(fleet, evaluator)
        elif self._plan.strategy.rounds_left(saved.state, fleet) > 0:
            log.info("Resuming after round %d", saved.round)
            self._gather(fleet)
        else:
            log.info("This run has done its %s. Raise rounds to go on.", counted(saved.round, "round"))
            self._hand_over_again(saved.state, fleet)
        while (left := self._plan.strategy.rounds_left(saved.state, fleet)) > 0:
            self._rounds = saved.round + left
            saved = self._round(saved, fleet, evaluator, last=left == 1)
        self._folder.write("summary.json", saved.summary)  # the last round's may have been cut off
        return saved.summary

    def _start(self, fleet: Fleet, evaluator: Evaluator) -> Checkpoint:
        strategy, details = self._plan.strategy, {}
        if fleet.job.strategy.head == "closed-form":
            solvable_head(fleet.new_model())
        state = strategy.start(fleet)
        if strategy.start_figure:
            sums = evaluator.measure(strategy.outcome(state, fleet), {}, last=False).sums
            details[strategy.start_figure] = fleet.objective.score(sums) if sums else None
        return self._save(fleet, state, {"details": details}, self._carrier.take_traffic())

    def _round(self, saved: Checkpoint, fleet: Fleet, evaluator: Evaluator, *, last: bool) -> Checkpoint:
        began, rejections = time.monotonic(), 0
        while True:
            try:
                state, outcome = self._attempt(saved, fleet, last=last)
                break
            except TooFewRepliesError as error:
                rejections += self._judge_failure(str(error), rejections)
                self._dispatcher.roll_back()
        measure, round_ = self._conclude(outcome, fleet, evaluator, last=last), self._dispatcher.round

        traffic, figures = saved.unreported + self._carrier.take_traffic(), fleet.objective.figures(measure)
        line = records.metrics_line(round_, outcome, figures, traffic, time.monotonic() - began)
        self._folder.append("metrics.jsonl", [line])
        self._folder.append("devices.jsonl", records.device_lines(round_))
        summary = records.summary_after(saved.summary, line, self._plan, measure, dict(outcome.details))
        saved = self._save(fleet, state, summary, Traffic())
        self._folder.write("summary.json", summary, durable=False)
        words = _in_words(line, fleet.objective.in_words(measure))
        log.info("Round %d/%d: %s", fleet.round, self._rounds, words, extra={"progress": (fleet.round, self._rounds)})
        return saved

    def _attempt(self, saved: Checkpoint, fleet: Fleet, *, last: bool) -> tuple[Any, Outcome]:
        job, strategy, rule = fleet.job, self._plan.strategy, self._plan.strategy.aggregate.state
        self._dispatcher.begin(saved.round + 1)
        rule.kept, rule.random = dict(saved.aggregator), fleet.random("aggregate", fleet.round)
        self._await_quorum(fleet)
        state = strategy.step(saved.state, fleet)
        self._status.note(self._dispatcher.round.receipts)
        outcome = strategy.outcome(state, fleet)
        if last:
            self._enrolment.wait_for(job.fleet.min_updates, lambda: fleet.devices)
        if last and job.strategy.head == "closed-form" and outcome.single:
            self._dispatcher.send_exact_models()
            model = with_closed_form_head(outcome.single, fleet, job.strategy.head_shrinkage)
            outcome = replace(outcome, models=(model,))
        self._dispatcher.round.require_quorum(job.fleet.min_updates)
        return state, outcome

    def _conclude(self, outcome: Outcome, fleet: Fleet, evaluator: Evaluator, *, last: bool) -> Measure:
        if not last:
            due = fleet.round % fleet.job.fleet.evaluate_every == 0
            return evaluator.measure(outcome, {}, last=False) if due else unmeasured(outcome)
        self._dispatcher.send_exact_models()
        measure = evaluator.measure(outcome, self._census.get("devices", {}), last=True)
        write_models(outcome, fleet, self._folder.path)
        served = hand_over(outcome, fleet, self._folder.path)
        if missed := sorted(set(outcome.users(list(fleet.members))).difference(served)):
            log.warning("The final model did not reach %s. The same command sends it again.", listed(missed))
        return measure

    def _hand_over_again(self, state: Any, fleet: Fleet) -> None:
        """For devices that were away when the run ended."""
        self._enrolment.wait_for(fleet.size, lambda: fleet.devices, fleet.job.fleet.heartbeat)
        if fleet.devices:
            self._dispatcher.send_exact_models()
            served = hand_over(self._plan.strategy.outcome(state, fleet), fleet, self._folder.path)
            log.info("Sent the final model to %s", listed(served) or "no device")

    def _await_quorum(self, fleet: Fleet) -> None:
        def members() -> list[str]:
            self._enrolment.admit_newcomers(fleet)
            return fleet.devices

        if len(members()) < fleet.job.fleet.min_updates:
            self._enrolment.wait_for(fleet.job.fleet.min_updates, members)
            self._gather(fleet)

    def _gather(self, fleet: Fleet) -> None:
        self._enrolment.wait_for(fleet.size, lambda: fleet.devices, _GATHERING_HEARTBEATS * fleet.job.fleet.heartbeat)

    def _judge_failure(self, problem: str, rejections: int) -> bool:
        """Whether this attempt failed through rejections. Silence is waited out; rejections again and again are not."""
        receipts, round_ = self._dispatcher.round.receipts, self._dispatcher.round.number
        self._status.note(receipts)
        rejected = next((one for one in receipts if one.rejected), None)
        if (rejected and rejections + 1 >= _ATTEMPTS) or not self._carrier.pause(0.05):
            cause = f" {rejected.device}: {rejected.rejected}." if rejected else ""
            raise EdgeflError(f"Round {round_} failed: {problem}.{cause}")
        hint = "" if rejected else " If devices need longer, raise fleet.round_timeout."
        log.warning("Round %d is repeated: %s.%s", round_, problem, hint)
        return rejected is not None

    def _save(self, fleet: Fleet, state: Any, summary: Record, unreported: Traffic) -> Checkpoint:
        if self._enrolment.census:
            self._census = records.fleet_record(self._census, fleet.schema, self._enrolment.census, self._plan)
            self._folder.write("fleet.json", self._census)
            self._enrolment.census = {}
        checkpoint = Checkpoint(
            round=fleet.round,
            state=state,
            schema=fleet.schema,
            members=dict(fleet.members),
            ledger=self._dispatcher.ledger.copy(),
            carrier=self._carrier.memory,
            unreported=unreported,
            summary=summary,
            log_sizes=self._folder.log_sizes(),
            aggregator=self._plan.strategy.aggregate.state.kept,
        )
        self._folder.save(checkpoint)
        self._dispatcher.commit()
        return checkpoint


def _in_words(line: Record, score: str) -> str:
    loss = "" if line["loss"] is None else f"loss {line['loss']:.3f}"
    return ", ".join(filter(None, [score, loss, counted(line["devices"], "device"), duration(line["seconds"])]))
