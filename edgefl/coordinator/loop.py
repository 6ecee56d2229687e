"""The round loop. A round counts once its checkpoint is written, and until then can be repeated from the last one."""

import logging
import time
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from edgefl.coordinator.evaluator import Evaluator, unmeasured
from edgefl.coordinator.joining.bootstrap import Bootstrap
from edgefl.coordinator.joining.census import Census
from edgefl.coordinator.joining.enrolment import Enrolment
from edgefl.coordinator.plan import Plan
from edgefl.coordinator.retries import Retries
from edgefl.coordinator.stages.add_classes import can_grow, grown
from edgefl.coordinator.stages.drift import measure_drift
from edgefl.coordinator.stages.finish import end_run, end_run_again, personalize
from edgefl.coordinator.stages.publish import Publisher
from edgefl.coordinator.stages.select import best_after, has_stalled, is_worse
from edgefl.coordinator.store import records
from edgefl.coordinator.store.checkpoint import Checkpoint
from edgefl.coordinator.store.folder import RunFolder
from edgefl.coordinator.store.snapshot import Best, Snapshot
from edgefl.coordinator.store.status import StatusWriter, device_status
from edgefl.fleet.dispatch import DispatchState
from edgefl.fleet.fleet import Fleet
from edgefl.fleet.round import TooFewRepliesError
from edgefl.fleet.transport import Transport
from edgefl.objectives import Measure
from edgefl.privacy import Privacy
from edgefl.runs.records import Record
from edgefl.strategies import Outcome
from edgefl.strategies.closed_form import solvable_head, with_closed_form_head
from edgefl.support.plaintext import counted
from edgefl_broker.protocol.notes import Code
from edgefl_broker.protocol.orders import Traffic
from edgefl_device.engines.label_offset import offset_bias

log = logging.getLogger("edgefl")

_GATHERING_HEARTBEATS = 3  # how long the rest of a known fleet gets to come back after an outage


@dataclass(frozen=True, eq=False)
class _Attempt:
    """A round that has its quorum, and has yet to be recorded."""

    state: Any
    outcome: Outcome  # as it is to be judged and handed over
    measure: Measure
    best: Best | None
    last: bool
    began: float


class Coordinator:
    _fleet: Fleet
    _evaluator: Evaluator

    def __init__(self, plan: Plan, folder: RunFolder, transport: Transport, status: StatusWriter) -> None:
        self._plan, self._folder, self._transport, self._status = plan, folder, transport, status
        saved = folder.checkpoint
        self._privacy = Privacy(plan.job, plan.strategy, folder.path, resumed=saved is not None)
        self._dispatcher = self._privacy.dispatcher(
            plan.job, transport, saved.dispatch.copy() if saved else DispatchState()
        )
        self._enrolment = Enrolment(plan, transport, self._dispatcher, status.waiting)
        self._census = Census(folder)
        self._publisher = Publisher(folder.path, saved.published if saved else 0, saved.round if saved else 0)
        self._rounds = saved.round if saved else plan.job.rounds  # as far as is known
        status.progress = self._progress

    def run(self) -> Record:
        """Do the rounds that are left, and return the summary."""
        saved = self._folder.checkpoint
        if saved is None:
            self._use(Bootstrap(self._plan, self._enrolment, self._transport, self._dispatcher).fleet())
            saved = self._start()
        else:
            self._resume(saved)
        while (left := self._rounds_left(saved)) > 0:
            self._rounds = saved.round + left
            self._between_rounds(saved)
            saved = self._round(saved, last=left == 1)
        summary = self._personalized(saved) if self._plan.job.strategy.personalize else saved.summary
        self._folder.write("summary.json", summary)  # the last round's may have been cut off
        return summary

    def _personalized(self, saved: Checkpoint) -> Record:
        fleet, outcome = self._fleet, self._plan.strategy.outcome(saved.state, self._fleet)
        if not fleet.present:  # served again, with nobody there
            return saved.summary | self._folder.read("summary.json")
        self._transport.take_traffic()
        measure = personalize(saved.final or Snapshot.of(saved.round, outcome), outcome, fleet, self._evaluator)
        moved = self._transport.take_traffic()
        return saved.summary | {
            "personalized": fleet.objective.summary(measure) | {"score": fleet.objective.in_words(measure)},
            "bytes_up": saved.summary["bytes_up"] + moved.up,
            "bytes_down": saved.summary["bytes_down"] + moved.down,
        }

    def _use(self, fleet: Fleet) -> None:
        self._fleet, self._evaluator = fleet, Evaluator(self._plan, fleet)
        self._status.device_status = lambda: device_status(fleet, self._census.devices)

    def _progress(self) -> Record:
        saved, job = self._folder.checkpoint, self._plan.job
        return {
            "round": self._dispatcher.round.number,
            "rounds": None if job.endless else self._rounds,
            "score": saved.summary.get("score", "") if saved else "",
            "published": self._publisher.record() if job.publish_every else None,
        }

    def _rounds_left(self, saved: Checkpoint) -> int:
        if saved.final and has_stalled(self._plan.job, saved.best, saved.round):
            return 0
        allowed = self._privacy.rounds_left(saved.round) or int(saved.final is None)  # one more, to end the run
        return min(self._plan.strategy.rounds_left(saved.state, self._fleet), allowed)

    def _start(self) -> Checkpoint:
        fleet, strategy, details = self._fleet, self._plan.strategy, {}
        if fleet.job.strategy.head == "closed-form":
            solvable_head(fleet.new_model())
        if fleet.job.training.label_offset:
            offset_bias(fleet.models.program())
        self._privacy.check_model(fleet)
        state = strategy.start(fleet)
        if strategy.start_figure:
            sums = self._evaluator.measure(strategy.outcome(state, fleet), {}, last=False).sums
            details[strategy.start_figure] = fleet.objective.score(sums) if sums else None
        return self._save(state, {"details": details}, unreported=self._transport.take_traffic())

    def _resume(self, saved: Checkpoint) -> None:
        self._transport.memory = saved.transport
        self._dispatcher.begin(saved.round)
        self._dispatcher.notes, self._enrolment.health.failures = dict(saved.notes), dict(saved.failures)
        self._use(fleet := self._enrolment.fleet(saved.schema, dict(saved.members)))
        if lost := fleet.members.keys() - self._census.devices.keys():
            claims = {device: claim.believed for device, claim in saved.dispatch.claims.items()}
            blank = {"label_counts": None, "histograms": None}
            self._census.note(
                fleet.schema, {device: {"samples": claims.get(device, 0)} | blank for device in sorted(lost)}
            )
            self._census.save()
        if self._rounds_left(saved) > 0:
            log.info("Resuming after round %d", saved.round)
            self._gather()
        else:
            more = "Raise rounds to go on" if self._privacy.rounds_left(saved.round) else "Its privacy budget is spent"
            log.info("This run has done its %s. %s.", counted(saved.round, "round"), more)
            self._enrolment.wait_for(fleet.size, lambda: fleet.devices, fleet.job.fleet.heartbeat)
            end_run_again(saved, self._plan.strategy.outcome(saved.state, fleet), fleet, self._folder.path)

    def _between_rounds(self, saved: Checkpoint) -> None:
        every = self._plan.job.fleet.every if saved.round else 0
        due = min(saved.began, self._transport.now()) + every
        while True:
            if self._plan.job.publish_every:
                self._publisher.deliver(self._fleet)
                self._note_failures()
            self._transport.wait_until(due)
            if self._transport.now() >= due:
                return

    def _round(self, saved: Checkpoint, *, last: bool) -> Checkpoint:
        timer, state = time.monotonic(), saved.state
        growing = can_grow(self._plan, self._fleet)
        self._dispatcher.quiet = (Code.UNKNOWN_CLASSES,) if growing else ()
        if growing and (larger := grown(self._plan, self._fleet, state)):
            self._use(larger[0])
            self._census.note(larger[0].schema, {})
            state = larger[1]
        fleet, retries = self._fleet, Retries(self._fleet, self._transport, self._status.waiting)
        while True:
            try:
                done = self._attempt(saved, state, last=last)
                break
            except TooFewRepliesError as error:
                self._note_failures()
                if growing and self._dispatcher.unknown_classes:  # perhaps all that they hold is new
                    self._dispatcher.roll_back()
                    return self._round(replace(saved, state=state), last=last)
                retries.after(str(error))
                self._dispatcher.roll_back()
        measure, final, best = done.measure, None, done.best
        if done.last:
            self._rounds = fleet.round
            measure, final, best = end_run(done.outcome, best, fleet, self._evaluator, self._census, self._folder)
        elif self._publishes:
            self._publish(done)
        self._note_failures()
        fleet.health.note_recoveries(fleet.round, self._dispatcher.round.receipts)

        figures = fleet.objective.figures(measure) | self._transport.timing()
        traffic, score = saved.unreported + self._transport.take_traffic(), fleet.objective.in_words(measure)
        line = records.metrics_line(self._dispatcher.round, done.outcome, figures, traffic, time.monotonic() - timer)
        self._folder.append("metrics.jsonl", [line])
        self._folder.append("devices.jsonl", records.device_lines(self._dispatcher.round))
        summary = records.summary_after(saved.summary, line, self._plan, measure, dict(done.outcome.details))
        summary |= records.choices(fleet, best, score or saved.summary.get("score", ""))
        summary |= self._privacy.summary(fleet)
        saved = self._save(done.state, summary, began=done.began, best=best, final=final, unreported=Traffic())
        self._folder.write("summary.json", summary, durable=False)
        self._announce(line, score)
        return saved

    def _attempt(self, saved: Checkpoint, state: Any, *, last: bool) -> _Attempt:
        fleet, strategy, rule = self._fleet, self._plan.strategy, self._plan.strategy.aggregate.state
        table = fleet.job.fleet
        self._dispatcher.begin(saved.round + 1)
        rule.kept, rule.random = dict(saved.aggregator), fleet.random("aggregate", fleet.round)
        self._await_quorum()
        began = self._transport.now()
        if allowed := self._privacy.rounds_left(saved.round):
            state = strategy.step(state, fleet)
        else:
            log.warning("The privacy budget is spent, so the run ends with the model of round %d", saved.round)
        last = last or allowed <= 1
        self._note_failures()
        self._dispatcher.round.require_quorum(table.min_updates)
        outcome = strategy.outcome(state, fleet)
        measure, ranks = unmeasured(outcome), bool(table.keep_best or table.early_stopping)
        if ranks if last else fleet.round % table.evaluate_every == 0:
            measure = self._evaluator.measure(outcome, {}, last=False, rank=ranks)
        best = best_after(saved.best, outcome, measure, fleet)
        if not last and (last := has_stalled(fleet.job, best, fleet.round)):
            log.info(
                "Stopping early: no model has done better on the validation parts for %d rounds", table.early_stopping
            )
        if last:
            self._dispatcher.cancel(self._dispatcher.open)
            self._enrolment.wait_for(table.min_updates, lambda: list(fleet.present))
            outcome = best.snapshot.within(outcome) if best and ranks else outcome
        if (last or self._publishes) and fleet.job.strategy.head == "closed-form" and outcome.single:
            with self._dispatcher.exact_models():
                model = with_closed_form_head(outcome.single, fleet, fleet.job.strategy.head_shrinkage)
            self._dispatcher.round.require_quorum(table.min_updates)
            outcome, measure = replace(outcome, models=(model,)), unmeasured(outcome)
        if self._publishes and not last and not measure.validation_scores:
            with self._dispatcher.exact_models():
                measure = self._evaluator.measure(outcome, {}, last=False, rank=True)
        return _Attempt(state, outcome, measure, best, last, began)

    @property
    def _publishes(self) -> bool:
        every = self._plan.job.publish_every
        return every is not None and self._fleet.round % every == 0

    def _publish(self, done: _Attempt) -> None:
        fleet, snapshot = self._fleet, Snapshot.of(self._fleet.round, done.outcome, done.measure.threshold)
        worse = partial(is_worse, done.measure, done.outcome, fleet=fleet, evaluator=self._evaluator)
        self._publisher.offer(snapshot, done.outcome, fleet, worse)
        if fleet.job.fleet.share_histograms and (drift := measure_drift(fleet, self._census.record)):
            self._census.note(fleet.schema, {device: {"drift": own} for device, own in drift.items()})

    def _await_quorum(self) -> None:
        fleet, least = self._fleet, self._plan.job.fleet.min_updates

        def members() -> list[str]:
            self._enrolment.admit_newcomers(fleet)
            if len(fleet.devices) < least:
                fleet.health.woken.update(fleet.health.failures)
            return fleet.devices

        if len(members()) < least:
            self._enrolment.wait_for(least, members)
            self._gather()

    def _gather(self) -> None:
        fleet = self._fleet
        patience = _GATHERING_HEARTBEATS * fleet.job.fleet.heartbeat
        self._enrolment.wait_for(fleet.size, lambda: list(fleet.present), patience)

    def _note_failures(self) -> None:
        round_ = self._dispatcher.round
        self._status.note(round_.receipts)
        self._fleet.health.note_failures(round_.number, round_.receipts, self._fleet.present)

    def _announce(self, line: Record, score: str) -> None:
        job, number = self._plan.job, self._fleet.round
        total = None if job.endless else self._rounds
        log.info("%s", records.in_words(line, score, total), extra={"progress": (number, total)})
        if job.endless and number % job.fleet.keep_rounds == 0:
            self._folder.forget_before(number - job.fleet.keep_rounds + 1)
        for callback in self._plan.on_round:
            callback(dict(line))

    def _save(self, state: Any, summary: Record, **rest: Any) -> Checkpoint:
        fleet = self._fleet
        if self._enrolment.census:
            self._census.note(fleet.schema, self._enrolment.census)
            self._enrolment.census = {}
        self._census.save()
        checkpoint = Checkpoint(
            round=fleet.round,
            state=state,
            schema=fleet.schema,
            members=dict(fleet.members),
            dispatch=self._dispatcher.state.copy(),
            transport=self._transport.memory,
            summary=summary,
            aggregator=self._plan.strategy.aggregate.state.kept,
            failures=dict(fleet.health.failures),
            notes=dict(self._dispatcher.notes),
            published=self._publisher.current,
            **rest,
        )
        self._folder.save(checkpoint)
        self._dispatcher.commit()
        return checkpoint
