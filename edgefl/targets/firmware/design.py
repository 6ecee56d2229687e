"""What a job's firmware is made of, and the reasons why a job can have none."""

from dataclasses import dataclass, replace
from math import prod

from torch import nn

from edgefl.compiler.layers import Layer
from edgefl.coordinator.plan import Plan
from edgefl.fleet.model import Model
from edgefl.fleet.schema import Schema
from edgefl.job import Job
from edgefl.simulation.offline import job_catalogue, job_schema
from edgefl.strategies.registry import abilities_needed, build_strategy
from edgefl.targets.firmware.graphs_c import GraphCode, graph_code
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.abilities import Ability
from edgefl_broker.protocol.wire import pack_names
from edgefl_device.program import Program

DEFAULT_RAM, DEFAULT_FLASH = 256 * 1024, 1024 * 1024

_ALWAYS = (
    Ability.DESCRIBE
    | Ability.TRAIN
    | Ability.EVALUATE
    | Ability.CLASS_STATISTICS
    | Ability.MOMENTUM
    | Ability.PROXIMAL_TERM
)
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

    @property
    def program(self) -> Program:
        return self.model.program

    @property
    def abilities(self) -> Ability:
        personal = Ability.PERSONAL_MODEL if self.states > 1 else Ability(0)
        return _ALWAYS | personal | (Ability.PROTOTYPES if self.program.prototypes else 0)

    @property
    def scratch_values(self) -> int:
        """Enough for any blob, for the velocity, and for any reply."""
        program = self.program
        names = len(pack_names(self.schema.classes + self.schema.columns)) // 4
        sums = program.outputs + 4 * program.shape[0]
        means = program.outputs * (program.feature_width + 2)
        return max(program.weight_count + program.outputs, names, sums, means) + _REPLY_SLACK // 4

    @property
    def buffer_bytes(self) -> int:
        """The RAM that grows with the model."""
        program = self.program
        means = program.outputs * program.feature_width
        vectors = (1 + self.states) * program.weight_count + self.scratch_values
        rest = (
            prod(program.shape) + 2 * program.shape[0] + max(means, 4 * program.shape[0]) + means * program.prototypes
        )
        return 4 * (vectors + rest + 3 * program.outputs + program.feature_width) + self.code.arena_bytes


def design_firmware(job: Job, model: str | None = None, ram: int = DEFAULT_RAM) -> Design:
    """Gives up error feedback if that makes the firmware fit `ram`."""
    strategy = build_strategy(job)
    needed = abilities_needed(job, strategy, validation=True)
    if lacking := needed & ~(_ALWAYS | Ability.PERSONAL_MODEL | Ability.PROTOTYPES):
        raise EdgeflError(
            f"This job needs what a microcontroller cannot do: {lacking.in_words()}. "
            "docs/microcontrollers.md lists what it can."
        )
    if model is None and len(job.architectures) > 1:
        raise EdgeflError(f"The job has the models {', '.join(job.architectures)}. Choose one with --model.")
    schema = job_schema(job)
    catalogue = job_catalogue(job, schema)
    compiled = catalogue.model(model)
    if compiled.program.batch_statistics or compiled.program.buffers:
        raise EdgeflError(_stateful_layer(compiled.program, catalogue.module(model)))

    tested = job.data.test and job.data.validation is None and not strategy.personal
    validation = 0.0 if tested else Plan(job, strategy, None).validation
    design = Design(job, schema, compiled, graph_code(compiled.program), validation)
    if Ability.PERSONAL_MODEL not in needed and design.buffer_bytes + _OTHER_RAM > ram:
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
