"""ProtoNorm against FedProto and training alone, with three architectures in one fleet."""

from benchmarks.studies.runner import Keys, Runner, equal_searches, megabytes, percent, rates
from benchmarks.timing import print_table

JOB: Keys = {
    "rounds": 20,
    "samples": 8000,
    "data.source": "fashion-mnist",
    "data.validation": 0.25,
    "split.kind": "dirichlet",
    "split.alpha": 0.1,
    "split.devices": 20,
    "training.batch_size": 32,
    "models.mlp.source": "mlp",
    "models.lenet.source": "lenet",
    "models.cnn.source": "cnn",
    "models.cnn.args.widths": [8, 16],
    **{f"models.{name}.args.features": 64 for name in ("mlp", "lenet", "cnn")},
}
METHODS: dict[str, tuple[str, list[Keys]]] = {
    "Alone": ("alone", rates(0.01, 0.02, 0.05, 0.1)),
    "FedProto": ("fedproto", [{**rate, "strategy.prototype_weight": w} for rate in rates(0.01, 0.05) for w in (1, 10)]),
    "ProtoNorm": (
        "protonorm",
        [
            {"training.learning_rate": 0.01, "strategy.prototype_weight": 10},
            {"training.learning_rate": 0.01, "strategy.prototype_weight": 1},
            {"training.learning_rate": 0.05, "strategy.prototype_weight": 1},
            {"training.learning_rate": 0.05, "strategy.prototype_weight": 1, "strategy.scale": 10},
        ],
    ),
}


def report(runner: Runner) -> None:
    """Seed 0 only chooses the settings, since personal accuracy is itself measured on the validation parts."""
    equal_searches(choices for _, choices in METHODS.values())
    rows = []
    for method, (name, choices) in METHODS.items():
        chosen = runner.best({**JOB, "strategy.name": name}, choices)
        runs = [runner.run({**chosen, "seed": 1 + seed}) for seed in range(runner.seeds)]
        setting = ", ".join(f"{key.partition('.')[2]} {chosen[key]}" for key in choices[-1] if key in chosen)
        scores = percent(run.validation for run in runs), percent(run.worst for run in runs)
        rows.append([method, setting, *scores, megabytes(runs)])
    print_table(["Method", "Chosen setting", "Personal accuracy", "Worst device", "MB moved"], rows)
