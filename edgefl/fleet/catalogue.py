"""The job's architectures: building them, compiling them, and which device gets which."""

import logging
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

from edgefl.fleet.model import Model
from edgefl.fleet.schema import Schema
from edgefl.job import Job
from edgefl.job.loading import nearest
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.limits import MAX_BLOB
from edgefl_broker.protocol.messages import ANY_PROGRAM, Hello
from edgefl_device.program import Program
from edgefl_device.shuffle import mix

if TYPE_CHECKING:
    from torch import nn

log = logging.getLogger("edgefl")

Factory = Callable[..., Any]

_MAX_VALUES = MAX_BLOB // 16  # SCAFFOLD's reply holds two float32 copies; this leaves as much again to spare


class UnfitError(EdgeflError):
    """None of the job's models suits a device."""


class Catalogue:
    """Torch is imported on first use, so that a coordinator answers its devices while it loads."""

    def __init__(self, job: Job, schema: Schema, *, prototypes: bool, factory: Factory | None = None) -> None:
        self._job, self._schema, self._prototypes, self._factory = job, schema, prototypes, factory
        self._programs: dict[str, Program] = {}

    def module(self, architecture: str | None = None, variant: int = 0) -> "nn.Module":
        """A freshly initialised torch module. Each variant starts from other random weights."""
        from edgefl.compiler.models import build_model

        table = self._job.architectures[self._known(architecture)]
        return build_model(
            self._factory or table.source,
            self._schema.shape,
            len(self._schema.classes),
            table.args,
            seed=self._job.seed ^ mix(variant),
            weights=table.weights,
            train=table.train,
        )

    def program(self, architecture: str | None = None) -> Program:
        name = self._known(architecture)
        if name not in self._programs:
            log.info("Compiling %s", "the model" if len(self._job.architectures) == 1 else f'the model "{name}"')
            self._programs[name] = self._compile(self.module(name), prototypes=self._prototypes)
        return self._programs[name]

    def model(self, architecture: str | None = None, variant: int = 0) -> Model:
        return self._read(self._known(architecture), self.program(architecture), self.module(architecture, variant))

    def head_model(self, name: str, module: "nn.Module") -> Model:
        """A model that trains only its last layer, on features that each device computes once."""
        return self._read(name, self._compile(module, cached_features=True), module)

    def choose(self, device: str, hello: Hello, turn: int) -> str:
        """The architecture for a device: by its firmware, its wish, the job's list, its memory, or else in turn."""
        names, listed = list(self._job.architectures), self._job.models
        if hello.program != ANY_PROGRAM:
            for name in names:
                if self.program(name).digest == hello.program:
                    return name
            ours = ", ".join(self.program(name).digest.hex()[:12] for name in names)
            raise UnfitError(
                f"its firmware was built for another program, {hello.program.hex()[:12]}; this job runs {ours}. "
                "Build it again with `edgefl firmware`"
            )
        if hello.model and listed:
            return self._known(hello.model)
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

    def _known(self, architecture: str | None) -> str:
        names = self._job.architectures
        if architecture is not None and architecture not in names:
            raise UnfitError(f"the job has no model {architecture!r}. {nearest(architecture, names)}")
        return architecture or next(iter(names))

    def _compile(self, module: "nn.Module", **options: bool) -> Program:
        from edgefl.compiler import compile_model

        if (count := sum(tensor.numel() for tensor in module.state_dict().values())) > _MAX_VALUES:
            raise EdgeflError(f"The model has {count:,} weights; the limit is {_MAX_VALUES:,}. Use a smaller one.")
        return compile_model(module, self._schema.shape, len(self._schema.classes), **options)

    def _read(self, name: str, program: Program, module: "nn.Module") -> Model:
        from edgefl.compiler import read_values

        return Model(name, program, read_values(program, module, self._schema.mean, self._schema.deviation))
