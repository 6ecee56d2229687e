import pytest

from edgefl.job import load_job
from edgefl.platforms.firmware.library import Firmware
from edgefl.platforms.python import Python
from edgefl.platforms.web.build import Web


@pytest.mark.parametrize(
    ("override", "word", "refusing"),
    [
        ("rounds=3", "", set()),
        ("training.optimizer=adam", "adam", {Firmware}),
        ("strategy.name=bherd", "herding", {Firmware, Web}),
        ("privacy.secure_aggregation=true", "[privacy]", {Firmware}),
        ("privacy.epsilon=2", "add noise", {Firmware, Web}),
        ("data.test_from=0.8", "other formats", {Web}),
        ("data.train_rows=10", "data.train_rows", {Firmware}),
    ],
)
def test_a_platform_names_what_it_cannot_do(override, word, refusing):
    job = load_job({"strategy": {"name": "fedavg"}}, [override])
    said = {platform: platform.refusals(job) for platform in (Python, Firmware, Web)}
    assert {platform for platform, reasons in said.items() if reasons} == refusing
    assert all(word in said[platform][0] for platform in refusing)
