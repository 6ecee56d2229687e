import pytest

from edgefl.job import load_job, with_network


def resolved(job):
    return job.strategy.name, job.model.source


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (["training.epochs=1"], ("fedavg", "mlp")),
        (["training.epochs=1", "model.source=cnn1d"], ("fedavg", "cnn1d")),
        (["model.source=cnn1d"], ("soap", "cnn1d")),
        (["model.source=mlp", "strategy.name=auto"], ("soap", "mlp")),
        (["model.args.hidden=[8]"], ("soap", "mlp")),
        (["model.weights=run"], ("soap", "mlp")),
        (["privacy.epsilon=3"], ("ridge", "auto")),
        (["privacy.secure_aggregation=true"], ("ridge", "auto")),
        (["privacy.epsilon=3", "privacy.clip=2"], ("soap", "mlp")),
        (["privacy.epsilon=3", "objective.kind=anomaly"], ("soap", "mlp")),
        (["fleet.codec=compact"], ("soap", "mlp")),
        (["strategy.personalize=1"], ("soap", "mlp")),
        (["objective.loss=loss.py:focal"], ("soap", "mlp")),
        (["strategy.name=fedprox", "model.source=auto"], ("fedprox", "mlp")),
        (["model.source=timm:resnet18"], ("ridge", "timm:resnet18")),
        (["model.source=timm:resnet18", 'model.train=["head"]'], ("soap", "timm:resnet18")),
        (["strategy.name=ridge", "model.source=auto"], ("ridge", "auto")),
    ],
)
def test_auto_follows_the_other_keys(keys, expected):
    assert resolved(load_job({}, keys)) == expected


def test_a_job_that_names_only_its_data_needs_no_model():
    assert load_job({"data": {"source": "digits"}, "rounds": 3}).strategy.name == "ridge"
    assert load_job({"model": {"source": "auto", "args": {"features": 256}}}).strategy.name == "ridge"


def test_a_loaded_job_is_resolved_afresh_with_its_overrides():
    job = load_job({"model": {"source": "cnn1d"}, "strategy": {"name": "auto"}})
    assert resolved(load_job(job, ["training.epochs=2"])) == ("fedavg", "cnn1d")
    assert load_job(load_job({"training": {"epochs": 2}}), ["strategy.name=ridge"]).strategy.name == "ridge"


def test_a_caller_with_its_own_network_gets_gradients():
    assert resolved(with_network(load_job({}))) == ("soap", "mlp")
    assert resolved(with_network(load_job({"model": {"source": "lenet"}}))) == ("soap", "lenet")
