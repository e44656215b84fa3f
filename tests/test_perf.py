import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_the_gpu_benchmark_needs_only_torch_and_transformers(real_data):
    program = f"""
import runpy, sys
sys.argv = ["gpu", {str(real_data)!r}, "--shape", "tiny"]
runpy.run_module("perf.gpu", run_name="__main__")
print(sorted(name for name in sys.modules if name.startswith("lmunit_harness.")))
"""
    *lines, modules = subprocess.check_output(
        [sys.executable, "-c", program], cwd=Path(__file__).parents[1], text=True
    ).splitlines()
    assert sum("as fast as padded batches" in line for line in lines) == 6
    parts = ("engines", "engines.cpu", "engines.packing", "engines.transformers", "errors")
    assert modules == str([f"lmunit_harness.{part}" for part in parts])
