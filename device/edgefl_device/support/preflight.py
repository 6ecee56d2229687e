"""Some builds of ONNX Runtime kill the process that imports them on some boards, so another process tries first."""

import platform
import signal
import subprocess
import sys

from edgefl_broker.errors import EdgeflError

_TRY = "import sys; sys.path[:] = sys.argv[1:]; import onnxruntime"


def require_onnx_runtime() -> None:
    if "onnxruntime" in sys.modules or getattr(sys, "frozen", False) or not sys.executable:
        return
    tried = subprocess.run([sys.executable, "-c", _TRY, *sys.path], capture_output=True, check=False)
    if not tried.returncode:
        return
    last_words = tried.stderr.decode(errors="replace").strip().splitlines()[-1:]
    cause = [signal.strsignal(-tried.returncode) or ""] if tried.returncode < 0 else []
    raise EdgeflError(
        f"ONNX Runtime cannot be loaded on this {platform.machine()} machine ({'; '.join(cause + last_words)[:300]}). "
        "Install another version, with `pip install --upgrade onnxruntime` or `pip install onnxruntime==VERSION`, or "
        "the build that the board's maker offers. `python -c 'import onnxruntime'` shows whether one works."
    )
