"""The pytest plugin, as a user's own suite meets it."""

import subprocess
import sys

SUITE = """
import numpy as np, triton, triton.language as tl

CORES = triton.runtime.driver.active.utils.get_device_properties(0)["multiprocessor_count"]

@triton.jit
def fill(x):
    tl.store(x + tl.program_id(0), 3)

def test_as_written_for_a_gpu():
    fill[(CORES,)](x := np.zeros(CORES))
    assert (x == 3).all()

def test_with_the_fixture(tilewright):
    fill[(1,)](np.zeros(1))
    assert [launch.kernel for launch in tilewright.launches] == ["fill"]
"""


def run_suite(folder, machine):
    (folder / "test_mine.py").write_text(SUITE)
    command = [sys.executable, "-m", "pytest", "-q", f"--tilewright={machine}"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def test_a_suite_runs_on_the_machine(tmp_path):
    assert "2 passed" in run_suite(tmp_path, "reference").stdout


def test_a_misspelt_machine(tmp_path):
    result = run_suite(tmp_path, "wormhol")
    assert result.returncode and "did you mean `wormhole`" in result.stderr and "Traceback" not in result.stderr
