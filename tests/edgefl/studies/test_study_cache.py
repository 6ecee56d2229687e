"""The published studies keep finished runs, and must never show one that other code made."""

import pytest

import edgefl_kernels
from benchmarks.studies import runner

KEYS = {"rounds": 1, "data.source": "digits", "split.devices": 2, "model.args.hidden": [4]}


def test_a_run_is_kept_until_the_code_changes(tmp_path, monkeypatch):
    (package := tmp_path / "package").mkdir()
    (package / "kernel.py").write_text("RATE = 1")
    with monkeypatch.context() as patch:
        patch.setattr(edgefl_kernels, "__path__", [str(package)])
        digests = [runner.code_digest.__wrapped__()]
        (package / "kernel.py").write_text("RATE = 2")
        digests.append(runner.code_digest.__wrapped__())

    written = []
    for digest in (digests[0], digests[0], digests[1]):
        monkeypatch.setattr(runner, "code_digest", lambda digest=digest: digest)
        run = runner.Runner(tmp_path / "runs", 1, 1).run(KEYS)
        written.append((run.folder / "checkpoint.bin").stat().st_mtime_ns)
    assert written[0] == written[1] < written[2]
    assert run.weights == 65 * 4 + 5 * 10


def test_unequal_searches_are_refused():
    with pytest.raises(ValueError, match="unequal"):
        runner.equal_searches([runner.rates(0.1), runner.rates(0.1, 0.2)])
