from dataclasses import fields

import pytest
from pydantic import ValidationError

from edgefl.job.data import DataTable
from edgefl_device.data import ReaderSettings


def test_source_is_a_name_unless_it_looks_like_a_path_or_is_one(tmp_path):
    (tmp_path / "logs").mkdir()

    def source(text):
        return DataTable.model_validate({"source": text}, context={"folder": tmp_path}).source

    assert source("digits") == "digits"
    for path in ("logs", "gone.csv", "gone/logs"):
        assert source(path) == str(tmp_path / path)


def test_every_reader_setting_is_a_key_and_reaches_the_reader():
    assert {field.name for field in fields(ReaderSettings)} - set(DataTable.model_fields) == {
        "seed",
        "objective",
        "hold_out",
        "version",
    }
    reader = DataTable(features="x", window=8, shape=[1, 8]).reader(0.2, 5)
    assert reader == ReaderSettings(features=("x",), window=8, shape=(1, 8), validation=0.2, seed=5)


@pytest.mark.parametrize(("given", "names"), [([7, " on"], ("7", "on")), (3, ("0", "1", "2"))])
def test_classes_are_names_numbers_or_a_count(given, names):
    assert DataTable(classes=given).classes == names


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"classes": ["on", "ON"]}, "each once"),
        ({"stride": 4}, "needs data.window"),
        ({"window": -1}, "data.window must be"),
        ({"time": "label"}, "one role"),
    ],
)
def test_bad_key_is_explained(keys, message):
    with pytest.raises(ValidationError, match=message):
        DataTable(**keys)
