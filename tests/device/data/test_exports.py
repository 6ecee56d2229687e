"""Edge Impulse's exports."""

import json

import cbor2
import numpy as np
import pytest
import soundfile
from PIL import Image

from edgefl_broker.errors import EdgeflError
from edgefl_device.data import ReaderSettings, has_test_part, read_samples
from edgefl_device.data.folders import format_of

FILES = [("training", "ok", 1), ("training", "worn.badly", 2), ("training", "ok", 3), ("testing", "worn.badly", 4)]


def document(values):
    payload = {"interval_ms": 10, "sensors": [{"name": "accX", "units": "m/s2"}], "values": values}
    return {"protected": {"ver": "v1", "alg": "none"}, "signature": "0", "payload": payload}


def binary(numbers):
    header = cbor2.dumps(document("HERE")).replace(b"dHERE", b"\x9f" + cbor2.dumps("Ref-BINARY-i16  ") + b"\xff")
    return header + np.array(numbers, "<i2").tobytes()


WRITERS = {
    "png": lambda path, level: Image.new("L", (2, 2), level).save(path),
    "wav": lambda path, level: soundfile.write(path, np.full(4, level, np.float32), 8000, "FLOAT"),
    "json": lambda path, level: path.write_text(json.dumps(document([[level]] * 4))),
    "cbor": lambda path, level: path.write_bytes(cbor2.dumps(document([level] * 4))),
    "binary.cbor": lambda path, level: path.write_bytes(binary([level] * 4)),
}


def write_list(folder, entries, encoding="utf-8"):
    (folder / "info.labels").write_text(json.dumps({"version": 1, "files": entries}), encoding)


def export(folder, suffix="json", *, flat=False, lists="all"):
    """The names begin with a label that was later corrected."""
    entries = []
    for part, label, level in FILES:
        path = folder / ("" if flat else part) / f"old.{level}x.ingestion-5.{suffix}"
        path.parent.mkdir(exist_ok=True)
        WRITERS[suffix](path, level)
        name = path.relative_to(folder).as_posix()
        entries.append({"path": name, "category": part, "label": {"type": "label", "label": label}})
    if lists != "inner":
        write_list(folder, entries)
    for part in ("training", "testing") if lists != "top" else ():
        own = [entry | {"path": entry["path"].partition("/")[2]} for entry in entries if entry["category"] == part]
        write_list(folder / part, own, "utf-8-sig")
    return entries


def read(folder, part="train", **keys):
    samples = read_samples(folder, ReaderSettings(**keys), part=part)
    levels = samples.batch(slice(None)).reshape(len(samples), -1)[:, 0]
    return [(samples.classes[label], level) for label, level in zip(samples.labels, levels, strict=True)]


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("form", [{}, {"lists": "inner"}, {"lists": "top"}, {"lists": "top", "flat": True}])
def test_the_list_gives_the_labels_and_the_parts(tmp_path, suffix, form, caplog):
    export(tmp_path, suffix, **form)
    assert has_test_part(tmp_path)
    for keys in ({}, {"window": 4})[: 1 + (suffix != "png")]:
        assert read(tmp_path, **keys) == [file[1:] for file in FILES[:3]]
        assert read(tmp_path, "test", **keys) == [FILES[3][1:]]
    assert not caplog.messages


def test_one_part_alone_is_read_whole(tmp_path):
    export(tmp_path, "png")
    assert not has_test_part(tmp_path / "testing") and read(tmp_path / "testing") == [FILES[3][1:]]
    next((tmp_path / "testing").glob("*.png")).unlink()
    assert not has_test_part(tmp_path) and read(tmp_path) == [file[1:] for file in FILES[:3]]


def test_a_jobs_own_keys_come_first(tmp_path):
    export(tmp_path, "png")
    keys = {"file_names": "{label}.*", "test_files": "testing/*"}
    assert len(read(tmp_path, **keys)) == 3 and read(tmp_path, "test", **keys) == [("old", 4)]


def test_unlabelled_file_is_counted_and_an_unlisted_one_named_by_its_start(tmp_path, caplog):
    entries = export(tmp_path, "wav", flat=True, lists="top")
    write_list(tmp_path, [entries[0] | {"label": {"type": "unlabeled"}}, *entries[2:]])
    assert read(tmp_path) == [("old", 2), ("ok", 3)]
    assert "left out 1 of 3 files, which have no label" in caplog.text


def test_stretches_label_single_readings(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps(document(list(range(8)))))
    stretches = [{"label": "ok", "startIndex": 0, "endIndex": 2}, {"label": "worn", "startIndex": 3, "endIndex": 7}]
    write_list(tmp_path, [{"path": "run.json", "label": {"type": "multi-label", "labels": stretches}}])
    with pytest.raises(EdgeflError, match=r"several labels.*data\.window"):
        read(tmp_path)
    assert read(tmp_path, window=2) == [("ok", 0), ("worn", 3), ("worn", 5)]


def test_other_kinds_of_label_are_named_with_a_cure(tmp_path):
    WRITERS["png"](tmp_path / "ok.1.png", 1)
    named = {"type": "keyvalue-labels", "labels": {"state": "worn", "site": "north"}}
    write_list(tmp_path, [{"path": "ok.1.png", "label": named}])
    with pytest.raises(EdgeflError, match=r'"state", "site"\. Name one in data\.label'):
        read(tmp_path)
    assert read(tmp_path, label="state") == [("worn", 1)]
    write_list(tmp_path, [{"path": "ok.1.png", "label": {"label": "-"}, "boundingBoxes": [{"label": "cube"}]}])
    with pytest.raises(EdgeflError, match="bounding boxes"):
        read(tmp_path)
    (tmp_path / "info.labels").write_text('{"files": [')
    with pytest.raises(EdgeflError, match=r'data\.file_names = "\{label\}\.\*"'):
        read(tmp_path)
    (tmp_path / "info.labels").unlink()
    assert read(tmp_path, file_names="{label}.*") == [("ok", 1)]


@pytest.mark.parametrize("name", ["ok.7a.ingestion-5", "ok-7", "ok 7", "ok"])
def test_the_suggested_pattern_fits_the_name(tmp_path, name):
    WRITERS["wav"](tmp_path / f"{name}.wav", 1)
    with pytest.raises(EdgeflError, match="has no label") as refusal:
        read(tmp_path)
    assert read(tmp_path, file_names=str(refusal.value).split('"')[-2]) == [("ok", 1)]


def test_other_json_is_no_recording(tmp_path):
    for text in ('[\n{"a": 1}\n]', '{"sensors": 2}\n', json.dumps(document([1])) + "\n" + json.dumps(document([2]))):
        (tmp_path / "a.json").write_text(text)
        assert format_of(tmp_path / "a.json") == "unknown"


def test_damaged_cbor_is_read_or_named(tmp_path):
    random, whole = np.random.default_rng(0), binary(range(6))
    (path := tmp_path / "a.cbor").write_bytes(whole)
    write_list(tmp_path, [{"path": "a.cbor", "label": {"label": "ok"}}])
    outcomes = set()
    for _ in range(300):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[random.integers(len(whole), size=2)] = random.integers(256, size=2)
        path.write_bytes(damaged.tobytes())
        try:
            outcomes.add(read(tmp_path)[0][0])
        except EdgeflError as error:
            outcomes.add("a.cbor" in str(error))
    assert outcomes == {"ok", True}
