"""Which of a job's models each device gets."""

from fnmatch import fnmatchcase

from edgefl.fleet.boards import announced_features
from edgefl.fleet.factory import ModelFactory, UnfitError
from edgefl.job import Job
from edgefl_broker.protocol.messages import ANY_PROGRAM, Hello


def assign_model(job: Job, models: ModelFactory, device: str, hello: Hello, turn: int) -> str:
    """The architecture for a device: by its firmware, its wish, the job's list, its memory, or else in turn."""
    names, listed = list(job.architectures), job.models
    if hello.program != ANY_PROGRAM:
        for name in names:
            if models.program(name).digest == hello.program:
                return name
        ours = ", ".join(models.program(name).digest.hex()[:12] for name in names)
        cure = "Build it again with `edgefl firmware`"
        if job.solves and (features := announced_features([hello])) and "features" not in job.model.args:
            cure += f". If boards join late, give the job model.args.features = {features} and start a new run"
        raise UnfitError(
            f"its firmware was built for another program, {hello.program.hex()[:12]}; this job runs {ours}. {cure}"
        )
    if hello.model and listed:
        return models.known(hello.model)
    for name, table in listed.items():
        if any(fnmatchcase(device, pattern) for pattern in table.devices):
            return name
    if hello.memory and any(table.min_memory for table in listed.values()):
        fitting = {table.min_memory or 0: name for name, table in listed.items()}
        if min(fitting) > hello.memory:
            raise UnfitError(f"it has {hello.memory:,} bytes of memory, less than any model's min_memory")
        return fitting[max(least for least in fitting if least <= hello.memory)]
    free = [name for name, table in listed.items() if not table.devices] or names
    return free[turn % len(free)]
