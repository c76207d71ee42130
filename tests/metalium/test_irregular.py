"""Irregular kernels on ttsim, against NumPy."""

import pytest
from numpy.testing import assert_allclose

from tests.mesh.irregular import CASES
from tests.metalium.compiled import Emitted, run_all
from tests.metalium.vendor import CHIPS, require

pytestmark = pytest.mark.vendor


@pytest.mark.parametrize("chip", CHIPS)
def test_irregular_kernels(tmp_path, chip):
    require("ttsim")
    cases = {name: make() for name, make in CASES.items()}
    emitted = [Emitted.of(case.compile(chip), tmp_path / name) for name, case in cases.items()]
    for (name, case), (each, result) in zip(cases.items(), run_all("ttsim", chip, emitted), strict=True):
        out = result.outputs["out"].reshape(case.expected.shape)
        assert_allclose(out, case.expected, rtol=case.tolerance, atol=case.tolerance, err_msg=name)
        result.check_size(each.program)
