"""Adding classes that appear while a job goes on. The strategy starts again, from the model so far."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgefl.coordinator.plan import Plan
from edgefl.coordinator.stages.base import Attempt, Stage
from edgefl.coordinator.store.models import weights_file
from edgefl.fleet.factory import ModelFactory
from edgefl.job import Job
from edgefl.strategies import Fleet
from edgefl.support.plaintext import listed
from edgefl_broker import log
from edgefl_broker.protocol.limits import MAX_CLASSES
from edgefl_broker.protocol.notes import Code
from edgefl_device.data import agree_classes, class_key

_MOST_AT_ONCE = 10  # from one device; more look like a wrong label column
_LONGEST_NAME = 200


class AddClasses(Stage):
    _state: Any = None  # of the larger model, until a round of it has counted

    def run(self, attempt: Attempt) -> Attempt:
        run, state = self._run, attempt.state if self._state is None else self._state
        growing = run.plan.can_grow(run.fleet)
        run.tasks.quiet = (Code.UNKNOWN_CLASSES,) if growing else ()
        if growing and (larger := _grown(run.plan, run.fleet, state)):
            fleet, state = larger
            self._state = state
            run.use(fleet)
            run.census.note(fleet.schema, {})
        return replace(attempt, state=state)

    def commit(self, attempt: Attempt) -> None:
        self._state = None


def _grown(plan: Plan, fleet: Fleet, state: Any) -> tuple[Fleet, Any] | None:
    """The fleet and state with the classes that devices have reported since the last call, if there are any."""
    names = _new_names(fleet)
    outcome = plan.strategy.outcome(state, fleet) if names else None
    if not outcome or not outcome.single or len(fleet.classes) + len(names) > MAX_CLASSES:
        return None
    log.info("Adding %s to the model's classes", listed(names, 10))
    schema = replace(fleet.schema, classes=fleet.classes + names)

    def larger(job: Job) -> Fleet:
        return replace(fleet, schema=schema, models=ModelFactory(job, schema, prototypes=False, factory=plan.factory))

    with tempfile.TemporaryDirectory(prefix="edgefl-") as folder:
        (path := Path(folder, "weights.safetensors")).write_bytes(weights_file(outcome.single, outcome, fleet))
        model = next(iter(plan.job.architectures.values())).model_copy(update={"weights": path})
        state = plan.strategy.start(larger(plan.job.model_copy(update={"model": model, "models": {}})))
    fleet.tasks.cancel(fleet.tasks.open)
    fleet.tasks.schema = schema
    fleet.tasks.state.published.clear()
    return larger(plan.job), state


def _new_names(fleet: Fleet) -> tuple[str, ...]:
    known, names = set(map(class_key, fleet.classes)), []
    for device, reported in fleet.tasks.unknown_classes.items():
        own = [name for name in reported if class_key(name) not in known and 0 < len(name.strip()) <= _LONGEST_NAME]
        crowd = f"it has over {_MOST_AT_ONCE} new classes ({listed(own, 3)}), so none is added. Check its data.label"
        fleet.tasks.remark(device, "classes", crowd if len(own) > _MOST_AT_ONCE else "")
        names += own if len(own) <= _MOST_AT_ONCE else []
    fleet.tasks.unknown_classes.clear()
    return agree_classes(names)
