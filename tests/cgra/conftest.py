import shutil

import pytest

from benchmarks.cgra.device import Recorder
from tilewright.cgra.target import CgraTarget
from tilewright.frontends.c import Source
from tilewright.machine.files import load_fabric

HARNESS = """#include <math.h>
#include <stdio.h>
#define N %(n)d
%(type)s a[N], b[N], c[N];
void kernel(int n, %(type)s *a, %(type)s *b, %(type)s *c) {
    %(code)s
}
int main(void) {
    for (int i = 0; i < N; i++) a[i] = i * 37 %% 101 - 40, b[i] = i * 11 %% 29, c[i] = i %% 7;
    kernel(N, a, b, c);
    for (int i = 0; i < N; i++) printf("%%a %%a %%a\\n", (double)a[i], (double)b[i], (double)c[i]);
}
"""


@pytest.fixture
def compilers():
    for module in ("ziglang", "islpy", "pyosys"):
        pytest.importorskip(module, reason="needs the cgra extra")
    if not shutil.which("gcc"):
        pytest.skip("needs gcc as the oracle")


@pytest.fixture
def program(tmp_path, compilers):
    """A kernel over three arrays of `n` elements. Its code starts on line 6."""

    def write(code, n=128, type="int"):
        (tmp_path / "kernel.c").write_text(HARNESS % {"code": code, "n": n, "type": type})
        return Source([tmp_path / "kernel.c"], "kernel")

    return write


@pytest.fixture
def run(program):
    """Checks a kernel against gcc on a preset with some changes, and returns its result."""

    def check(code, machine="fusion", n=128, type="int", **changes):
        device = Recorder(CgraTarget(load_fabric(machine).changed(changes)))
        assert device.matches_gcc(program(code, n, type))
        return device.results[0]

    return check
