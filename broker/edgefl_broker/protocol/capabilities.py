"""What a device says it can do when it joins."""

from collections.abc import Iterable
from enum import IntEnum


class Capability(IntEnum):
    """Checkpoints store these ids, so none is ever given another meaning. 18 and 19 are spent."""

    DESCRIBE = 0
    TRAIN = 1
    EVALUATE = 2
    CLASS_STATISTICS = 3
    READER_SETTINGS = 4  # wants the job's reader settings in its welcome
    MODEL_FILE = 5  # takes the final model as an ONNX file, rather than as weights
    MOMENTUM = 6
    ADAM = 7
    PROXIMAL_TERM = 8
    CONTROL_VARIATE = 9
    PROTOTYPES = 10
    PERSONAL_MODEL = 11
    HERDING = 12
    SHARED_SAMPLES = 13
    AUGMENTATION = 14
    FEATURE_SCATTER = 15
    VALUE_HISTOGRAMS = 16
    CACHED_FEATURES = 17
    OTHER_FORMATS = 20  # reads by the keys for files that are not one plain table
    COMPACT_CODEC = 21
    BROADCAST = 22  # listens to the topic that the whole job reads
    CATCH_UP = 23  # applies several differences in a row
    GRADIENT_CLIPPING = 24
    LABEL_OFFSET = 25
    NATIVE_ENGINE = 26  # wants each program's list of layers
    SECURE_AGGREGATION = 27
    DIFFERENTIAL_PRIVACY = 28
    MODEL_FILE_PARTS = 29
    FEATURE_SUMS = 30


Capabilities = frozenset[Capability]
NOTHING, EVERYTHING = Capabilities(), Capabilities(Capability)


def known(ids: Iterable[int]) -> Capabilities:
    return Capabilities(map(Capability, EVERYTHING.intersection(ids)))


def named(names: str) -> Capabilities:
    return Capabilities(Capability[name] for name in names.split())


def in_words(capabilities: Iterable[Capability]) -> str:
    return ", ".join(one.name.lower().replace("_", " ") for one in sorted(capabilities))
