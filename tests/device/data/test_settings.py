import json

import pytest

from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.capabilities import Capability
from edgefl_device.data import ReaderSettings


def test_settings_survive_json_and_an_unknown_key_is_refused_only_if_it_is_set():
    settings = ReaderSettings(features=("a", "é"), shape=(2, 8), validation=0.25, missing_values=(-9999, 0.5, "ERR"))
    assert ReaderSettings.from_json(json.dumps(json.loads(settings.to_json()) | {"new": 0})) == settings
    with pytest.raises(EdgeflError, match=r"data\.new, which is unknown here"):
        ReaderSettings.from_json('{"new": 1}')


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
        ("data.missing=skip", 'must be "auto" or "error" or "drop" or "fill", not "skip"'),
        ("data.test_from=2.5", "data.test_from must be"),
        ("data.max_gap=inf", "data.max_gap must be"),
        ("data.delimiter=ab", "one character"),
        ("data.file_names=x", "data.file_names must be"),
        ("data.encoding=klingon", "data.encoding must be"),
        ("data.features=x,Label", "data.label and again in data.features"),
    ],
)
def test_bad_override_is_explained(override, message):
    with pytest.raises(EdgeflError, match=message):
        ReaderSettings().overridden([override])


def test_only_the_keys_for_other_formats_need_a_capability():
    assert not ReaderSettings(objective="anomaly", missing="fill", time=("date", "clock")).needs
    assert ReaderSettings(test_from=0.8).needs == {Capability.OTHER_FORMATS}
