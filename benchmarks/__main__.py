"""`make bench`: the speed and footprint comparisons of docs/reference/performance.md, one after another."""

import subprocess
import sys

for name in ("epoch", "predict", "fine_tuning", "device", "kernels", "simulation", "traffic"):
    print(f"## python -m benchmarks.{name}\n", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
