"""What a job's firmware is made of."""

from dataclasses import dataclass, replace
from math import prod

from torch import nn

from edgefl.compiler.layers import Layer
from edgefl.coordinator.plan import Plan
from edgefl.fleet.model import Model
from edgefl.fleet.schema import Schema
from edgefl.job import Job
from edgefl.platforms.firmware.graphs_c import GraphCode, graph_code
from edgefl.simulation.offline import job_models, job_schema
from edgefl.strategies.registry import build_strategy, capabilities_needed
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.capabilities import Capabilities, Capability, named
from edgefl_broker.protocol.wire import pack_names
from edgefl_device.program import ANOMALY, CLASSIFIER, Program, Slot

DEFAULT_RAM, DEFAULT_FLASH = 256 * 1024, 1024 * 1024

_ALWAYS = named("DESCRIBE TRAIN EVALUATE CLASS_STATISTICS MOMENTUM PROXIMAL_TERM")
CAPABILITIES = _ALWAYS | named("PERSONAL_MODEL PROTOTYPES GRADIENT_CLIPPING LABEL_OFFSET")
_MOST_CONFUSED = 20  # classes for which it keeps a confusion matrix
_SCORED_FOR_THRESHOLD = 1024
_REPLY_SLACK = 1024  # for the fixed fields, the sections' heads, or an error
_OTHER_RAM = 10 * 1024  # ample for the library's small variables, the MQTT client and the stack


@dataclass(frozen=True, eq=False)
class Design:
    job: Job
    schema: Schema
    model: Model
    code: GraphCode
    validation: float  # the share of the samples that the board holds out
    states: int = 2  # with one, there is no error feedback and no personal model
    keeps: bool = True  # a model that was handed over has a copy of its own, which training leaves alone
    clips: bool = False  # gradient clipping takes a further copy, so only a job that needs it has it

    @property
    def program(self) -> Program:
        return self.model.program

    @property
    def given_values(self) -> int:
        """The constants that come from the fleet, and so lie in RAM. The rest are frozen in flash."""
        return sum(slot.size for slot in self.program.given_constants)

    @property
    def labels(self) -> int:
        return self.program.outputs if self.program.loss == CLASSIFIER else 1

    @property
    def confusion(self) -> bool:
        return 1 < self.labels <= _MOST_CONFUSED

    @property
    def head_bias(self) -> Slot | None:
        return self.program.head[1] if self.program.head else None

    @property
    def copies(self) -> int:
        """Of the trainable weights, in RAM."""
        return 2 + self.states + self.keeps + self.clips

    @property
    def capabilities(self) -> Capabilities:
        had = {
            Capability.PERSONAL_MODEL: self.states > 1,
            Capability.PROTOTYPES: self.program.prototypes,
            Capability.GRADIENT_CLIPPING: self.clips,
            Capability.LABEL_OFFSET: self.head_bias,
        }
        return _ALWAYS | {capability for capability, has in had.items() if has}

    @property
    def scratch_values(self) -> int:
        """Enough for any blob, for the velocity, for the errors that set a threshold, and for any reply."""
        program = self.program
        names = len(pack_names(self.schema.classes + self.schema.columns)) // 4
        errors = _SCORED_FOR_THRESHOLD * (program.loss == ANOMALY)
        scores = 2 * self.labels + 3 * self.confusion * self.labels**2
        figures = self._survey_values + 2 * self.labels
        largest = max(program.weight_count + program.outputs, self.given_values, names, errors, scores, figures)
        return largest + _REPLY_SLACK // 4

    @property
    def buffer_bytes(self) -> int:
        """The RAM that grows with the model."""
        program = self.program
        vectors = (self.copies - 1) * program.weight_count + self.scratch_values
        beside = (1 + self.keeps) * (self.given_values + program.outputs * program.feature_width * program.prototypes)
        sample = prod(program.shape) + 6 * program.outputs + program.feature_width + program.metrics
        return 4 * (vectors + beside + sample + self._survey_values) + self.code.arena_bytes

    @property
    def _survey_values(self) -> int:
        program, labels = self.program, self.labels
        sums = 4 * program.shape[0] + 6 * (program.outputs - labels + 1)
        return max(sums, labels * program.feature_width, labels + self.confusion * labels**2, 2 * program.metrics + 2)


def design_firmware(job: Job, model: str | None = None, ram: int = DEFAULT_RAM) -> Design:
    """Gives up the kept model's copy, and then error feedback, if that makes the firmware fit `ram`."""
    strategy = build_strategy(job)
    needed = capabilities_needed(job, strategy, validation=True)
    if model is None and len(job.architectures) > 1:
        raise EdgeflError(f"The job has the models {', '.join(job.architectures)}. Choose one with --model.")
    schema = job_schema(job)
    models = job_models(job, schema)
    compiled = models.model(model)
    if compiled.program.batch_statistics or compiled.program.buffers:
        raise EdgeflError(_stateful_layer(compiled.program, models.module(model)))

    tested = job.data.test and job.data.validation is None and not strategy.personal
    validation = 0.0 if tested else Plan(job, strategy, None).validation
    design = Design(
        job, schema, compiled, graph_code(compiled.program), validation, clips=Capability.GRADIENT_CLIPPING in needed
    )
    if design.buffer_bytes + _OTHER_RAM > ram:
        design = replace(design, keeps=False)
    if Capability.PERSONAL_MODEL not in needed and design.buffer_bytes + _OTHER_RAM > ram:
        return replace(design, states=1)
    return design


def _stateful_layer(program: Program, module: nn.Module) -> str:
    for name, layer in module.named_modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm) and (layer.training or not layer.track_running_stats):
            return (
                f"{Layer(name, type(layer).__name__)} takes statistics over a batch, and a microcontroller holds one "
                "sample at a time. Use nn.GroupNorm, or freeze the layer by leaving it out of model.train."
            )
    owner = program.buffers[0].name.rpartition(".")[0] if program.buffers else ""
    fault = "changes its buffers in training" if program.buffers else "mixes the samples of a batch"
    kind = type(module.get_submodule(owner)).__name__
    return f"{Layer(owner, kind)} {fault}, which a microcontroller cannot do."
