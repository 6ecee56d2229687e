"""A profile as `edgefl profile --json` prints it. Sizes are in bytes (docs/reference/profiling.md)."""

from typing import TypedDict


class Time(TypedDict):
    step: float
    steps: int  # in a round
    round: float
    head_round: float | None


class Layer(TypedDict):
    name: str
    share: float


class Memory(TypedDict):
    peak: int
    runtime: int
    weights: int
    activations: int
    optimiser: int
    herding: int
    data: int


class Fit(TypedDict):
    limit: int
    fits: bool
    reason: str | None
    largest_batch: int
    adaptations: list[str]


MASKED = "masked"  # in place of a codec, for a fleet of three devices or more


class Bytes(TypedDict):
    up: int
    down: int


class CodecBytes(TypedDict):
    """One device's."""

    codec: str
    codec_down: str
    round: Bytes
    head_round: Bytes | None
    once: Bytes
    total: Bytes


class Setting(TypedDict):
    batch_size: int
    threads: int
    step: float | None  # None where the batch does not fit
    samples_per_second: float | None
    peak: int | None


class Readings(TypedDict):
    temperature: float | None
    power: float | None
    throttled: bool | None


class Profile(TypedDict):
    format: int
    job: str
    model: str
    strategy: str
    rounds: int
    head_rounds: int
    weights: int
    features: int | None  # where they are frozen, and a device sums them in place of taking steps
    samples: int
    data: str | None  # None where the samples are made up
    batch_size: int
    batch_statistics: bool
    threads: int
    provider: str
    engine: str  # "native" or "onnx"
    engine_description: str
    seconds: Time
    layers: list[Layer]  # on ONNX Runtime, whichever engine trains
    memory: Memory
    fit: Fit | None
    bytes: list[CodecBytes]  # the job's own codecs first
    sweep: list[Setting]
    sensors: Readings
