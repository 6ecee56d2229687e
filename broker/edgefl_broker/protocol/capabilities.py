"""What a device says it can do when it joins."""

from enum import IntFlag


class Capability(IntFlag):
    DESCRIBE = 1 << 0
    TRAIN = 1 << 1
    EVALUATE = 1 << 2
    CLASS_STATISTICS = 1 << 3
    READER_SETTINGS = 1 << 4  # wants the job's reader settings in its welcome
    MODEL_FILE = 1 << 5  # takes the final model as an ONNX file, rather than as weights
    MOMENTUM = 1 << 6
    ADAM = 1 << 7
    PROXIMAL_TERM = 1 << 8
    CONTROL_VARIATE = 1 << 9
    PROTOTYPES = 1 << 10
    PERSONAL_MODEL = 1 << 11
    HERDING = 1 << 12
    SHARED_SAMPLES = 1 << 13
    AUGMENTATION = 1 << 14
    FEATURE_SCATTER = 1 << 15
    VALUE_HISTOGRAMS = 1 << 16
    CACHED_FEATURES = 1 << 17
    OBJECTIVES = 1 << 18  # runs programs for regression, forecasts and anomalies, by their own metrics graph
    TABLE_OPTIONS = 1 << 19  # reads tables by the [data] keys that version 1 lacks
    OTHER_FORMATS = 1 << 20  # reads by the keys for files that are not one plain table
    COMPACT_CODEC = 1 << 21
    BROADCAST = 1 << 22  # listens to the topic that the whole job reads
    CATCH_UP = 1 << 23  # applies several differences in a row
    GRADIENT_CLIPPING = 1 << 24
    LABEL_OFFSET = 1 << 25
    NATIVE_ENGINE = 1 << 26  # wants each program's list of layers
    SECURE_AGGREGATION = 1 << 27
    DIFFERENTIAL_PRIVACY = 1 << 28
    MODEL_FILE_PARTS = 1 << 29

    def in_words(self) -> str:
        return ", ".join(
            str(capability.name).lower().replace("_", " ") for capability in Capability if capability in self
        )


NOTHING = Capability(0)
EVERYTHING = Capability(sum(Capability))
