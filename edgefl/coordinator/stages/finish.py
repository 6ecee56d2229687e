"""The end of a run: its last measure, and its models written and handed over."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.numpy

from edgefl.coordinator.judge import judged
from edgefl.coordinator.run import Run
from edgefl.coordinator.stages.base import Attempt, Stage
from edgefl.coordinator.stages.select import best_after
from edgefl.coordinator.store.checkpoint import Checkpoint
from edgefl.coordinator.store.models import ModelFiles
from edgefl.coordinator.store.snapshot import Snapshot
from edgefl.runs.records import Record
from edgefl.strategies import Fleet, Model, Outcome
from edgefl.strategies.personalize import personalized
from edgefl.support.plaintext import counted, listed
from edgefl_broker import log
from edgefl_broker.errors import EdgeflError
from edgefl_device.program.onnx_bytes import initializer_spans


class Finish(Stage):
    def run(self, attempt: Attempt) -> Attempt:
        if not attempt.last:
            return attempt
        run, fleet, outcome = self._run, self._run.fleet, attempt.outcome
        with fleet.tasks.exact_models():
            measure = run.evaluator.measure(outcome, run.census.devices, last=True)
        if not (guarded := attempt.guarded).good:  # else the hand-overs have shown more than one model can
            guarded = run.named(guarded, judged(fleet, run.evaluator, outcome, measure, None), measure)
        final = Snapshot.of(fleet.round, outcome, measure.threshold)
        files = ModelFiles.of(final, outcome, fleet)
        files.write(run.folder.path)
        if measure.predictions:
            run.folder.write("predictions.json", measure.predictions)
        best = attempt.best if run.plan.ranks else best_after(attempt.best, outcome, measure, fleet)
        if best:
            ModelFiles.of(best.snapshot, outcome, fleet).write(run.folder.path / "best")
        served = files.hand_over(fleet, fleet.present)
        run.note_models(served, fleet.round)
        if missed := sorted(set(outcome.users(list(fleet.members))).difference(served)):
            log.warning("The final model did not reach %s. The same command sends it again.", listed(missed))
        return replace(attempt, measure=measure, final=final, best=best, guarded=guarded)


def end_run_again(saved: Checkpoint, outcome: Outcome, fleet: Fleet, folder: Path) -> None:
    """For devices that were away when the run ended. Files that have been damaged since are written anew."""
    final = saved.final or Snapshot.of(saved.round, outcome)
    if not saved.final and fleet.job.strategy.head == "closed-form" and outcome.single:
        final = Snapshot.of(saved.round, Outcome((_with_stored_weights(outcome.single, folder),)))
    files = ModelFiles.of(final, outcome, fleet)
    files.write(folder)
    if fleet.present:
        log.info("Sent the final model to %s", listed(files.hand_over(fleet, fleet.present)) or "no device")


def personalized_summary(run: Run, saved: Checkpoint) -> Record:
    """After the last checkpoint, which knows nothing of it: a run that is taken further personalizes afresh."""
    fleet, outcome = run.fleet, run.plan.strategy.outcome(saved.state, run.fleet)
    if not fleet.present:  # served again, with nobody there
        return saved.summary | run.folder.read("summary.json")
    final = saved.final or Snapshot.of(saved.round, outcome)
    if (model := final.within(outcome).single) is None:
        raise EdgeflError(f"strategy.personalize needs one final model, and {fleet.job.strategy.name} ends in several.")
    run.transport.take_traffic()
    with fleet.tasks.exact_models():
        own = replace(personalized(model, fleet), module=outcome.module)
        measure = run.evaluator.measure(own, {}, last=True)
    ModelFiles.of(Snapshot.of(final.round, own, final.threshold), own, fleet).hand_over(fleet, fleet.present)
    fleet.tasks.roll_back()
    score, moved = fleet.objective.in_words(measure), run.transport.take_traffic()
    log.info(
        "%s went on alone from the final model%s", counted(len(own.assigned or ()), "device"), score and f": {score}"
    )
    return saved.summary | {
        "personalized": fleet.objective.summary(measure) | {"score": score},
        "bytes_up": saved.summary["bytes_up"] + moved.up,
        "bytes_down": saved.summary["bytes_down"] + moved.down,
    }


def _with_stored_weights(model: Model, folder: Path) -> Model:
    """A checkpoint of format 1 lacks the closed-form head, so it must come from whichever file is whole."""
    slots, faults = model.program.weights, (OSError, LookupError, ValueError, EdgeflError, safetensors.SafetensorError)
    with suppress(*faults):
        tensors = safetensors.numpy.load_file(folder / "weights.safetensors")
        return model.with_weights(np.concatenate([tensors[slot.name].reshape(slot.size) for slot in slots]))
    with suppress(*faults):
        spans = initializer_spans(file := (folder / "model.onnx").read_bytes())
        parts = [np.frombuffer(file[spans[f"weight{k}"]], "<f4").reshape(slot.size) for k, slot in enumerate(slots)]
        return model.with_weights(np.concatenate(parts))
    raise EdgeflError(f"{folder} has lost its final model. Raise rounds by one, and the head is solved again.")
