"""Keys that cannot do their job at this fleet's size, or at this job's length, are refused before a run starts."""

from collections.abc import Iterator

from edgefl.coordinator.plan import Plan
from edgefl.job import Job
from edgefl.job.strategy import FEWEST_TO_OUTVOTE, StrategyTable
from edgefl.privacy.compatibility import check_delta
from edgefl.privacy.groups import threshold_of
from edgefl.strategies.ifca import Ifca
from edgefl.support.plaintext import counted
from edgefl_broker.errors import EdgeflError


def check_keys(job: Job) -> None:
    """Before any device is waited for. A resumed run goes on as it began."""
    _refuse(_against_keys(job))


def check_size(plan: Plan, devices: int) -> None:
    """Once the first devices are there. A live fleet waits for as many more as a round needs."""
    _refuse(_against_size(plan, max(devices, plan.job.fleet.min_updates) if plan.live else devices))


def _refuse(problems: Iterator[str]) -> None:
    if problem := next(problems, None):
        raise EdgeflError(f"{problem}.")


def _against_keys(job: Job) -> Iterator[str]:
    fleet, strategy = job.fleet, job.strategy
    for key, rule in (("max_norm", "clip"), ("trim", "trimmed-mean")):
        if strategy.aggregate == "mean" and getattr(strategy, key) != getattr(StrategyTable(), key):
            yield f'strategy.{key} guards nothing without strategy.aggregate = "{rule}". Set that, or remove it'
    if strategy.aggregate == "trimmed-mean" and not strategy.trim:
        yield 'strategy.trim = 0 trims nothing. Raise it, or set strategy.aggregate = "mean"'
    if strategy.aggregate != "mean" and strategy.head == "closed-form":
        yield "strategy.aggregate cannot guard strategy.head, which sums every device's statistics. Remove one"
    if job.endless and job.training.learning_rate_decay < 1:
        yield 'training.learning_rate_decay would stop a job with rounds = "forever" from learning. Remove one'
    chooses = "keep_best" if fleet.keep_best else "early_stopping" if fleet.early_stopping else ""
    if chooses and not job.open_ended and fleet.evaluate_every >= job.rounds > 1:
        yield f"fleet.{chooses} has no choice, since only round {job.rounds} is scored. Lower fleet.evaluate_every"


def _against_size(plan: Plan, devices: int) -> Iterator[str]:
    job, table, privacy = plan.job, plan.job.fleet, plan.job.privacy
    drawn = min(max(round(table.fraction * devices), table.min_updates), devices)
    has = f"a round here has {counted(drawn, 'device')}"
    needed = FEWEST_TO_OUTVOTE * (plan.strategy.clusters if isinstance(plan.strategy, Ifca) else 1)
    if job.strategy.outvotes and drawn < needed:
        rule = f'strategy.aggregate = "{job.strategy.aggregate}"'
        yield f'{rule} needs {needed} updates to outvote one, and {has}. Use "clip", or more devices'
    if table.min_updates > devices:
        why = "privacy.secure_aggregation" if privacy.insists else "fleet.min_updates"
        yield f"With {why}, a round needs {table.min_updates} updates, and {has}"
    if privacy.insists and privacy.epsilon is not None and privacy.colluders >= threshold_of(drawn):
        yield (
            f"privacy.colluders = {privacy.colluders} cannot be withstood: {has}, of which {threshold_of(drawn)} can "
            "unmask a single update. Lower it, or start with more devices"
        )
    if not plan.live:  # real devices keep their counts, so their first noisy sum has to show it
        check_delta(job, sum(map(len, (plan.layout or {})["devices"].values())))
