"""The jobs that the firmware is built for."""

from pathlib import Path

from edgefl.job import load_job

MODELS = Path(__file__).with_name("models.py")
AWKWARD_NAMES = ['say "hi"', "back\\slash", "what??/", "*/ end /*", "größe1", "歩く", "%s%n", "é9"]

_TRAINING = {"epochs": 2, "batch_size": 5, "learning_rate": 0.05}
_WINDOWS = {"window": 8, "stride": 3}
_KEYS = {
    "digits": {
        "rounds": 4,
        "model": {"source": "mlp", "args": {"hidden": [32]}},
        "data": {"source": "digits"},
        "split": {"kind": "classes", "devices": 3, "classes_per_device": 6},
        "training": {"batch_size": 16, "learning_rate": 0.1, "momentum": 0.5},
        "fleet": {"min_devices": 3, "min_updates": 3, "heartbeat": 2},
    },
    "windows": {
        "model": {"source": "cnn1d"},
        "data": {"shape": [6, 128], "classes": AWKWARD_NAMES[:6], "features": AWKWARD_NAMES[2:], "validation": 0},
        "training": _TRAINING,
    },
    "assorted": {
        "seed": 5,
        "model": {"source": f"{MODELS}:Assorted", "train": ["body", "rnn", "norm", "twice", "head"]},
        "data": {"shape": [2, 8, 7], "classes": 4, "time": "t"},
        "training": _TRAINING,
    },
    "front end": {
        "model": {"args": {"hidden": [4]}, "front_end": {"kind": "log-mel", "rate": 100, "frame": 16, "bands": 4}},
        "data": {"shape": [2, 48], "classes": 3},
        "training": _TRAINING,
    },
    "clipped": {"data": {"shape": [6], "classes": 4}, "training": _TRAINING | {"clip_norm": 0.3}},
    "regression": {
        "objective": {"kind": "regression"},
        "model": {"args": {"hidden": [8]}},
        "data": {"shape": [3], "features": ["a", "b", "c"], "target": ["u", "v"], "normalize": "device"},
        "training": _TRAINING,
    },
    "forecast": {
        "objective": {"kind": "forecast"},
        "model": {"source": "linear"},
        "data": {"shape": [3, 8], "features": ["a", "b", "c"], "target": ["c", "a"], "horizon": 2} | _WINDOWS,
        "training": _TRAINING,
    },
    "anomaly": {
        "objective": {"kind": "anomaly", "quantile": 0.9},
        "model": {"source": "autoencoder"},
        "data": {"shape": [3, 8], "features": ["a", "b", "c"], "normalize": "device"} | _WINDOWS,
        "training": _TRAINING,
    },
    "soap": {"model": {"source": "mlp", "args": {"hidden": [32]}}, "data": {"shape": [64], "classes": 10}},
    "ridge windows": {"data": {"shape": [3, 40], "classes": 4}, "model": {"args": {"features": 140}}},
    "ridge table": {"data": {"shape": [40], "classes": 3}, "model": {"args": {"features": 64}}},
    "ridge regression": {
        "objective": {"kind": "regression"},
        "data": {"shape": [3, 24], "features": ["a", "b", "c"], "target": ["u", "v"], "normalize": "device"}
        | {"window": 24, "stride": 3},
        "model": {"args": {"features": 128}},
    },
    "ridge forecast": {
        "objective": {"kind": "forecast"},
        "data": {"shape": [3, 8], "features": ["a", "b", "c"], "target": ["c", "a"], "horizon": 2} | _WINDOWS,
        "model": {"args": {"features": 48}},
    },
    "ridge anomaly": {
        "objective": {"kind": "anomaly"},
        "data": {"shape": [3, 16], "features": ["a", "b", "c"], "window": 16, "stride": 4},
    },
    "prototypes": {
        "rounds": 4,
        "models": {
            "large": {"source": "mlp", "args": {"hidden": [96, 16]}, "devices": ["*"]},
            "small": {"source": "mlp", "args": {"hidden": [16]}},
        },
        "data": {"source": "digits"},
        "split": {"kind": "classes", "devices": 3, "classes_per_device": 4},
        "training": {"epochs": 2, "batch_size": 16, "learning_rate": 0.01},
        "strategy": {"name": "protonorm", "prototype_weight": 1.0},
        "fleet": {"min_devices": 3, "min_updates": 3, "heartbeat": 2},
    },
}


def job_of(name, *overrides):
    return load_job({"name": "mcu-test"} | _KEYS[name], overrides)
