"""The job's architectures: built and compiled."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from edgefl.fleet.model import Model
from edgefl.fleet.schema import Schema
from edgefl.job import Job
from edgefl.job.auto import RIDGE
from edgefl.job.loading import nearest
from edgefl.job.model import BACKBONE
from edgefl.job.table import AUTO
from edgefl.objectives import Known, Objective, objective_of
from edgefl_broker import log
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.limits import MAX_BLOB
from edgefl_device.data.targets import channel_names
from edgefl_device.engines.augment import channels_last
from edgefl_device.program import Program
from edgefl_device.support.shuffle import mix

if TYPE_CHECKING:
    from torch import nn


Factory = Callable[..., Any]

_PHOTO_BACKBONE, _SMALLEST_PHOTO = f"{BACKBONE}mobilenetv3_large_100.ra_in1k", 32
_MAX_VALUES = MAX_BLOB // 16  # SCAFFOLD's reply holds two float32 copies; this leaves as much again to spare


class UnfitError(EdgeflError):
    """None of the job's models suits a device."""


class ModelFactory:
    """Torch is imported on first use, so that a coordinator answers its devices while it loads."""

    def __init__(self, job: Job, schema: Schema, *, prototypes: bool, factory: Factory | None = None) -> None:
        self._job, self._schema, self._prototypes, self._factory = job, schema, prototypes, factory
        self._programs: dict[str, Program] = {}

    @cached_property
    def _objective(self) -> Objective:
        return objective_of(self._job).over(channel_names(self._schema.columns, self._schema.shape[0]))

    def module(self, architecture: str | None = None, variant: int = 0) -> "nn.Module":
        """A freshly initialised torch module. Each variant starts from other random weights."""
        from edgefl.compiler.models import build_model
        from edgefl.compiler.models.given import Context

        table = self._job.architectures[self.known(architecture)]
        targets = self._schema.target_scale if self._job.objective.traits.has_answers else None
        source: str | Factory = self._factory or self._source(self.known(architecture))
        if isinstance(source, str) and source.startswith(BACKBONE):
            from edgefl.compiler.models.backbones import Backbone

            pixels = self._schema.pixels and not self._objective.own_scaling
            source = partial(Backbone, name=source.removeprefix(BACKBONE), pixels=pixels)
        return build_model(
            source,
            self._schema.shape,
            self._objective.module_outputs(self._schema.shape, self._schema.outputs),
            table.args,
            seed=self._job.seed ^ mix(variant),
            weights=table.weights,
            train=table.train,
            names=self._schema.classes,
            context=Context(self._schema.columns, table.layout, bool(self._job.data.normalize), targets),
            front_end=table.front_end,
            kind=self._objective.kind,
        )

    def program(self, architecture: str | None = None) -> Program:
        return self._frozen.program if self._job.strategy.name == RIDGE else self._trainable(self.known(architecture))

    def _trainable(self, name: str) -> Program:
        if name not in self._programs:
            log.info("Compiling %s", "the model" if len(self._job.architectures) == 1 else f'the model "{name}"')
            self._programs[name] = self._compile(name, self.module(name), prototypes=self._prototypes)
        return self._programs[name]

    def model(self, architecture: str | None = None, variant: int = 0) -> Model:
        if self._job.strategy.name == RIDGE:
            return self._frozen
        return self._read(self.known(architecture), self.program(architecture), self.module(architecture, variant))

    @cached_property
    def _frozen(self) -> Model:
        from edgefl import features

        schema, objective, name = self._schema, self._objective, self.known(None)
        constants = objective.constants(schema.outputs, Known(schema.target_scale, schema.class_counts))
        given = {"<mean>": schema.mean, "<deviation>": schema.deviation} | constants
        layout = features.Layout(schema.shape, schema.outputs, objective, given, self._job.seed)
        if self._source(name) == AUTO:
            args = ({"features": schema.features} if schema.features else {}) | self._job.architectures[name].args
            return Model(name, *features.automatic_program(layout, args))
        encoder = self._read(name, self._trainable(name), self.module())
        return Model(name, *features.encoder_program(layout, encoder.program, encoder.values))

    @property
    def has_module(self) -> bool:
        """Whether a frozen model's weights are those of a torch module."""
        return "encoder" in self._frozen.program.spans and not self._job.objective.traits.needs_threshold

    def _source(self, name: str) -> str:
        """Colour photos get a pretrained backbone, unless the job says how many random features it wants."""
        table, shape = self._job.architectures[name], self._schema.shape
        colours, *sides = (shape[-1], *shape[:-1]) if channels_last(shape) else shape
        photos = self._schema.pixels and colours == 3 and len(sides) == 2 and min(sides) >= _SMALLEST_PHOTO
        return _PHOTO_BACKBONE if table.source == AUTO and photos and not table.args else table.source

    def head_model(self, name: str, module: "nn.Module") -> Model:
        """A model that trains only its last layer, on features that each device computes once."""
        return self._read(name, self._compile(None, module, cached_features=True), module)

    def with_fixed_statistics(self, model: Model) -> Model:
        """The same model, whose normalisation layers use their running statistics in training too."""
        import torch

        from edgefl.compiler import state_dict
        from edgefl.compiler.models.marks import FROZEN

        module = self.module()
        state = state_dict(model.program, module, model.values)
        module.load_state_dict({name: torch.tensor(array) for name, array in state.items()})
        for layer in module.modules():
            setattr(layer, FROZEN, True)
        return self._read(model.name, self._compile(None, module), module)

    def known(self, architecture: str | None) -> str:
        names = self._job.architectures
        if architecture is not None and architecture not in names:
            raise UnfitError(f"the job has no model {architecture!r}. {nearest(architecture, names)}")
        return architecture or next(iter(names))

    def _compile(self, architecture: str | None, module: "nn.Module", **options: bool) -> Program:
        from edgefl.compiler import compile_model
        from edgefl.compiler.models.front_ends import spectrogram_shape

        if (count := sum(tensor.numel() for tensor in module.state_dict().values())) > _MAX_VALUES:
            raise EdgeflError(f"The model has {count:,} weights; the limit is {_MAX_VALUES:,}. Use a smaller one.")
        objective, front_end = self._objective, self._job.architectures[self.known(architecture)].front_end
        if front_end:
            objective = objective.behind(spectrogram_shape(front_end, self._schema.shape))
        return compile_model(module, self._schema.shape, self._schema.outputs, objective=objective, **options)

    def _read(self, name: str, program: Program, module: "nn.Module") -> Model:
        from edgefl.compiler import raw_channels, read_values

        schema = self._schema
        raw = raw_channels(module, schema.shape)
        known = Known(schema.target_scale, schema.class_counts)
        scaling = np.where(raw, 0, schema.mean), np.where(raw, 1, schema.deviation)
        if getattr(module, "takes_pixels", False):
            scaling = np.zeros(1), np.full(1, 255.0)
        return Model(
            name, program, read_values(program, module, *scaling, self._objective.constants(schema.outputs, known))
        )
