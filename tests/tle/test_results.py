import numpy as np
import pytest

import tilewright as tw
from tests.tle.kernels import CASES
from tilewright.frontends.triton.session import launching_on
from tilewright.ir.interpreter import interpret
from tilewright.ir.tle.cutting import cut_launch


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("machine", ["reference", "wormhole"])
def test_result_is_numpys(machine, name):
    with tw.simulate(machine, top_k=1):
        np.testing.assert_array_equal(*CASES[name]())


class Cutter:
    """A device that cuts each launch wherever it can."""

    cores, local_bytes, launches = 1, 1, 0

    def run(self, launch):
        for part in (parts := cut_launch(launch)):
            self.run(part)
        if not parts:
            interpret(launch)
            self.launches += 1


@pytest.mark.parametrize("name", ["subview", "histogram", "divergence", "signals", "raw_mlir"])
def test_cutting_a_launch_keeps_its_result(name):
    with launching_on(device := Cutter()):
        np.testing.assert_array_equal(*CASES[name]())
    assert device.launches > 1
