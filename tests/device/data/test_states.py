"""States as numbers, outages as gaps, and the few empty readings that any log has."""

import json

import pytest

from edgefl_broker.errors import EdgeflError
from edgefl_device.data import ReaderSettings, read_samples


@pytest.fixture
def read(tmp_path):
    def read(lines, **keys):
        (tmp_path / "log").write_text("".join(f"{line}\n" for line in lines))
        return read_samples(tmp_path / "log", ReaderSettings(**{"objective": "anomaly"} | keys))

    return read


def column(samples):
    return samples.values[samples.rows, 0].tolist()


@pytest.mark.parametrize("pair", ["ON,OFF", "on,off", "Open,Closed", "OPEN,CLOSE", "TRUE,false", " yes, No", "oN,0"])
def test_states_are_features_of_one_and_zero(read, pair):
    on, off = pair.split(",")
    samples = read(["state,power", f"{on},2.5", f"{off},3", f"{on},4"])
    assert (samples.values.tolist(), samples.notes) == ([[1, 2.5], [0, 3], [1, 4]], ())


def test_words_dates_and_versions_are_no_features(read):
    rows = [f"{wind},2024-01-05T10:00:00,1.2.3,0x00158d,{row}" for row, wind in enumerate(["NO", "SW", "N"])]
    samples = read(["wind,since,firmware,address,x", *rows])
    assert (samples.columns, [note.amount for note in samples.notes]) == (("x",), [4])


@pytest.mark.parametrize("missing", ["auto", "error", "drop", "fill"])
@pytest.mark.parametrize("word", ["unavailable", "Unknown"])
def test_an_outage_is_a_gap_whatever_the_job_says(read, missing, word):
    samples = read(["x,y", "1,0", "2,0", *[f"{word},0"] * 5, "3,0", "4,0"], missing=missing, window=2, stride=1)
    assert samples.batch(slice(None))[:, 0].tolist() == [[1, 2], [3, 4]]
    assert [note.amount for note in samples.notes] == [5]


def test_nothing_is_filled_across_an_outage(read):
    assert column(read(["x,y", "1,0", ",0", "unavailable,0", ",0", "3,0", ",0"], missing="fill")) == [1, 1, 3, 3]


def test_an_outage_in_a_long_table_lasts_until_the_sensor_is_back(read):
    heat = [
        f"heat,{'unavailable' if minute == 10 else minute},{60 * minute}" for minute in (*range(11), *range(20, 30))
    ]
    damp = [f"damp,{minute % 3},{60 * minute + 1}" for minute in range(30)]
    samples = read(
        ["id,state,t", *heat, *damp], channel="id", value="state", time="t", missing="fill", features=["heat", "damp"]
    )
    assert sorted(set(column(samples))) == [*range(10), *range(20, 30)]
    assert column(samples).count(9) <= 2


def hundred(cell, count):
    return ["x,y", *(f"{cell if 20 <= row < 20 + count else row % 7},{row % 5}" for row in range(100))]


@pytest.mark.parametrize(("cell", "few"), [("", 10), ("NaN", 10), ("null", 10), ("#N/A", 10), ("ERR", 1), ("1,2", 1)])
def test_a_few_bad_rows_are_counted_and_many_are_an_error_whose_cures_work(read, cell, few):
    samples = read(hundred(cell, few))
    assert (len(samples), [note.amount for note in samples.notes]) == (100 - few, [few])
    with pytest.raises(EdgeflError, match=rf'row 22: .*"drop".* {few + 1} of 100 rows') as refusal:
        read(hundred(cell, few + 1))
    assert len(read(hundred(cell, few + 1), missing="drop")) == 99 - few
    if '"fill"' in str(refusal.value):
        assert len(read(hundred(cell, few + 1), missing="fill")) == 100


def test_rows_without_a_label_are_counted_however_many(read):
    samples = read(["x,label", *(f"{row % 7},{'hot' * (row < 5)}" for row in range(40))], objective="classification")
    assert (len(samples), [note.amount for note in samples.notes]) == (5, [35])


@pytest.mark.parametrize("form", ["csv", "json"])
def test_rare_and_empty_columns_are_left_out_by_name(read, form):
    rows = [{"x": row % 7, "never": None, "battery": 90 if row % 10 == 0 else None} for row in range(40)]
    lines = list(map(json.dumps, rows))
    if form == "csv":
        lines = [
            "x,never,battery",
            *(",".join("" if cell is None else str(cell) for cell in row.values()) for row in rows),
        ]
    samples = read(lines)
    assert (samples.columns, len(samples)) == (("x",), 40)
    assert '"never", "battery" for having few readings' in samples.notes[0]
    assert read(lines, missing="fill").columns == ("x", "battery")
    assert read(lines, ignore=["never", "battery"]).notes == ()


def test_row_numbers_and_marks_of_faults_are_no_features_unless_named(read):
    lines = ["No,x,changepoint", *(f"{row},{row % 7},0" for row in range(9))]
    assert read(lines).columns == ("x",)
    assert read(lines, features=["No", "changepoint"]).columns == ("No", "changepoint")
