"""The best recipe for 40 devices with two classes each, within 40 passes over the data and with no shared samples."""

from benchmarks.studies.runner import Keys

JOB: Keys = {
    "model.source": "lenet",
    "data.source": "fashion-mnist",
    "split.kind": "classes",
    "split.devices": 40,
    "split.classes_per_device": 2,
    "training.batch_size": 64,
    "training.learning_rate": 0.01,
    "training.momentum": 0.9,
}
SEARCH: Keys = {"data.test": False, "data.validation": 0.1}
CLOSED_FORM: Keys = {"strategy.head": "closed-form"}
