"""The round loop. A round counts once its checkpoint is written, and until then can be repeated from the last one."""

import logging
import time
from dataclasses import replace
from typing import Any

from edgefl.coordinator import records
from edgefl.coordinator.checkpoint import Checkpoint
from edgefl.coordinator.enrolment import Enrolment
from edgefl.coordinator.evaluation import Evaluator, Measure
from edgefl.coordinator.folder import RunFolder
from edgefl.coordinator.models import hand_over, write_models
from edgefl.coordinator.plan import Plan
from edgefl.coordinator.status import StatusWriter
from edgefl.fleet.carrier import Carrier
from edgefl.fleet.dispatch import Dispatcher, Ledger
from edgefl.fleet.fleet import Fleet, TooFewRepliesError
from edgefl.runs.records import Record, read_record
from edgefl.strategies import Outcome
from edgefl.strategies.closed_form import solvable_head, with_closed_form_head
from edgefl.strategies.sharing import Sharing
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
        status.rounds = plan.job.rounds

    def run(self) -> Record:
        """Do the rounds that are left, and return the summary."""
        saved = self._folder.checkpoint
        if saved:
            fleet = self._enrolment.fleet(saved.schema, dict(saved.members))
            self._carrier.memory = saved.carrier
            self._dispatcher.round = self._status.round = self._status.rounds = saved.round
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
            self._dispatcher.round = self._status.round = saved.round + 1
            self._status.rounds = saved.round + left
            saved = self._round(saved, fleet, evaluator, last=left == 1)
        self._folder.write("summary.json", saved.summary)  # the last round's may have been cut off
        return saved.summary

    def _start(self, fleet: Fleet, evaluator: Evaluator) -> Checkpoint:
        strategy, details = self._plan.strategy, {}
        if fleet.job.strategy.head == "closed-form":
            solvable_head(fleet.new_model())
        state = strategy.start(fleet)
        if isinstance(strategy, Sharing):
            details["warm_up_accuracy"] = evaluator.measure(strategy.outcome(state, fleet), {}, last=False).accuracy
        return self._save(fleet, state, {"details": details}, self._carrier.take_traffic())

    def _round(self, saved: Checkpoint, fleet: Fleet, evaluator: Evaluator, *, last: bool) -> Checkpoint:
        began, rejections = time.monotonic(), 0
        while True:
            self._dispatcher.receipts.clear()
            self._await_quorum(fleet)
            try:
                state = self._plan.strategy.step(saved.state, fleet)
                self._status.note(self._dispatcher.receipts)
                self._require_updates(fleet.job.fleet.min_updates)
                outcome, measure = self._conclude(state, fleet, evaluator, last=last)
                break
            except TooFewRepliesError as error:
                rejections += self._judge_failure(str(error), rejections)
                self._dispatcher.roll_back()

        receipts = self._dispatcher.receipts
        if not self._carrier.live:  # a live run has said so as it happened
            for receipt in [one for one in receipts if one.rejected][:5]:
                log.warning("Round %d: rejected %s: %s", fleet.round, receipt.device, receipt.rejected)
        traffic = saved.unreported + self._carrier.take_traffic()
        line = records.metrics_line(fleet.round, outcome, measure, receipts, traffic, time.monotonic() - began)
        self._folder.append("metrics.jsonl", [line])
        self._folder.append("devices.jsonl", records.device_lines(fleet.round, receipts))
        summary = records.summary_after(saved.summary, line, self._plan, measure, dict(outcome.details))
        saved = self._save(fleet, state, summary, Traffic())
        self._folder.write("summary.json", summary, durable=False)
        log.info("%s", _in_words(line, self._status.rounds), extra={"progress": (fleet.round, self._status.rounds)})
        return saved

    def _conclude(self, state: Any, fleet: Fleet, evaluator: Evaluator, *, last: bool) -> tuple[Outcome, Measure]:
        job, outcome = fleet.job, self._plan.strategy.outcome(state, fleet)
        if not last:
            due = fleet.round % job.fleet.evaluate_every == 0
            return outcome, evaluator.measure(outcome, {}, last=False) if due else Measure()
        self._enrolment.wait_for(job.fleet.min_updates, lambda: fleet.devices)
        self._dispatcher.send_exact_models()
        if job.strategy.head == "closed-form" and outcome.single:
            model = with_closed_form_head(outcome.single, fleet, job.strategy.head_shrinkage)
            outcome = replace(outcome, models=(model,))
            self._dispatcher.send_exact_models()
        said = self._census.get("devices", {})
        counts = {device: one["label_counts"] for device, one in said.items() if one["label_counts"]}
        measure = evaluator.measure(outcome, counts, last=True)
        write_models(outcome, fleet, self._folder.path)
        served = hand_over(outcome, fleet, self._folder.path)
        if missed := sorted(set(outcome.users(list(fleet.members))).difference(served)):
            log.warning("The final model did not reach %s. The same command sends it again.", listed(missed))
        return outcome, measure

    def _hand_over_again(self, state: Any, fleet: Fleet) -> None:
        """For devices that were away when the run ended."""
        self._enrolment.wait_for(fleet.size, lambda: fleet.devices, fleet.job.fleet.heartbeat)
        if self._carrier.live and fleet.devices:
            self._dispatcher.send_exact_models()
            served = hand_over(self._plan.strategy.outcome(state, fleet), fleet, self._folder.path)
            log.info("Sent the final model to %s", listed(served) or "no device")

    def _await_quorum(self, fleet: Fleet) -> None:
        def members() -> list[str]:
            self._enrolment.admit_newcomers(fleet)
            return fleet.devices

        if len(members()) < fleet.job.fleet.min_updates and self._carrier.live:
            self._enrolment.wait_for(fleet.job.fleet.min_updates, members)
            self._gather(fleet)

    def _require_updates(self, least: int) -> None:
        """Over the whole round, since a device may have dropped out before its training task was made."""
        training = [one for one in self._dispatcher.receipts if one.trained]
        count = len({one.device for one in training if one.reply and not one.rejected})
        if training and count < least:
            raise TooFewRepliesError(f"{counted(count, 'update')} counted, and fleet.min_updates is {least}")

    def _gather(self, fleet: Fleet) -> None:
        self._enrolment.wait_for(fleet.size, lambda: fleet.devices, _GATHERING_HEARTBEATS * fleet.job.fleet.heartbeat)

    def _judge_failure(self, problem: str, rejections: int) -> bool:
        """Whether this attempt failed through rejections. Silence is waited out; rejections again and again are not."""
        receipts, round_ = self._dispatcher.receipts, self._dispatcher.round
        self._status.note(receipts)
        rejected = next((one for one in receipts if one.rejected), None)
        if not self._carrier.live or (rejected and rejections + 1 >= _ATTEMPTS):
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
        )
        self._folder.save(checkpoint)
        self._dispatcher.commit()
        return checkpoint


def _in_words(line: Record, rounds: int) -> str:
    kind = "personal accuracy" if line["accuracy_kind"] == "personal" else "accuracy"
    parts = [f"{kind} {line['accuracy']:.1%}"] if line["accuracy"] is not None else []
    parts += [f"loss {line['loss']:.3f}"] if line["loss"] is not None else []
    return f"Round {line['round']}/{rounds}: " + ", ".join(
        [*parts, counted(line["devices"], "device"), duration(line["seconds"])]
    )
