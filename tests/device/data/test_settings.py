import json

import pytest

from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.capabilities import Capability
from edgefl_device.data import ReaderSettings


def test_settings_survive_json_with_keys_from_a_later_release():
    settings = ReaderSettings(features=("a", "é"), shape=(2, 8), window=8, validation=0.25, seed=3)
    assert ReaderSettings.from_json(json.dumps(json.loads(settings.to_json()) | {"new": 1})) == settings


@pytest.mark.parametrize(
    ("override", "key", "value"),
    [
        ("data.window=64", "window", 64),
        ("data.label=State 2", "label", "State 2"),
        ("data.label=7", "label", "7"),
        ("data.time=", "time", ""),
        ("data.decimal=,", "decimal", ","),
        ('data.delimiter="\\t"', "delimiter", "\t"),
        ('data.features=["a,b", "c"]', "features", ("a,b", "c")),
        ("data.features=[a, b]", "features", ("a", "b")),
        ("data.features=0,1", "features", ("0", "1")),
        ("data.shape=3,8,8", "shape", (3, 8, 8)),
    ],
)
def test_override_is_read_with_or_without_quotes(override, key, value):
    assert getattr(ReaderSettings(time="t").overridden([override]), key) == value


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.windw=3", 'Did you mean "data.window"'),
        ("data.window", "has no value"),
        ("data.window=-1", "data.window must be"),
        ("data.window=1.5", "data.window must be"),
        ("data.validation=nan", "data.validation must be"),
        ("data.encoding=klingon", "data.encoding must be"),
        ("data.features=x,Label", "data.label and again in data.features"),
    ],
)
def test_bad_override_is_explained(override, message):
    with pytest.raises(EdgeflError, match=message):
        ReaderSettings().overridden([override])


@pytest.mark.parametrize(
    ("keys", "needs"),
    [
        ({"window": 8, "missing": "drop", "hold_out": "sample", "keep": 9}, Capability(0)),
        ({"objective": "anomaly"}, Capability.OBJECTIVES),
        ({"missing": "fill"}, Capability.TABLE_OPTIONS),
        ({"time": ("date", "clock")}, Capability.TABLE_OPTIONS),
        ({"missing_values": (-9999, "ERR")}, Capability.TABLE_OPTIONS),
        ({"test_from": 0.8}, Capability.OTHER_FORMATS),
    ],
)
def test_key_that_version_1_would_pass_over_needs_an_ability(keys, needs):
    settings = ReaderSettings(**keys)
    assert settings.needs == needs
    assert ReaderSettings.from_json(settings.to_json()) == settings


def test_job_of_version_1_sends_the_keys_that_it_did():
    assert list(json.loads(ReaderSettings().to_json()))[-3:] == ["max_megabytes", "validation", "seed"]
