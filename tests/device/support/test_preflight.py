import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("import os; os.abort()", "Aborted"), ("raise ImportError('GLIBC_2.38 not found')", "GLIBC_2.38")],
)
def test_a_board_on_which_onnx_runtime_dies_gets_a_message(tmp_path, fault, cause):
    (tmp_path / "onnxruntime.py").write_text(fault)
    command = [sys.executable, "-m", "edgefl", "join", "--job", "j", "--data", "."]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert ended.returncode == 1
    assert ended.stderr.startswith("Error: ONNX Runtime cannot be loaded") and cause in ended.stderr
