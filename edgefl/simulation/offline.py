"""A job's models without a fleet, for commands that run before any device has joined."""

import numpy as np

from edgefl.coordinator.warm_start import warm_schema
from edgefl.fleet.factory import ModelFactory
from edgefl.fleet.schema import Schema
from edgefl.job import Job
from edgefl.objectives import objective_of
from edgefl.simulation.datasets import load_source
from edgefl.strategies.registry import build_strategy
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.capabilities import Capability
from edgefl_device.data import read_samples


def job_schema(job: Job) -> Schema:
    """The shape and classes that the fleet will agree on, from the job's own keys or else its data. Not normalised."""
    data, objective = job.data, objective_of(job)
    shape, classes, columns = data.shape, objective.named_by(job), data.features
    if shape is None or classes is None:
        if data.source:
            samples, _ = load_source(data, parts=job.split.kind == "files", objective=objective.kind)
        elif data.test:
            samples = read_samples(data.test, job.reader(), part="test")
        else:
            raise EdgeflError(
                "The job does not say what its samples are. Give data.source, or data.shape and any classes or target."
            )
        shape, classes = shape or samples.shape, classes or objective.agree([samples.classes])
        columns = columns or samples.columns
    mean = np.zeros(shape[0], np.float32)
    return warm_schema(job, Schema(shape, classes, columns, False, mean, np.ones_like(mean)))


def job_models(job: Job, schema: Schema) -> ModelFactory:
    """Gives the very programs that `serve` will send."""
    return ModelFactory(job, schema, prototypes=Capability.PROTOTYPES in build_strategy(job).capabilities())
