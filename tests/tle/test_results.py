import numpy as np
import pytest

import tilewright as tw
from tests.tle.kernels import CASES


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("machine", ["reference", "wormhole"])
def test_result_is_numpys(machine, name):
    with tw.simulate(machine, top_k=1):
        np.testing.assert_array_equal(*CASES[name]())
