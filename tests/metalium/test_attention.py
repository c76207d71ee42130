"""Softmaxes under a limit, in one pass and shared among cores, on the vendor's simulator."""

import pytest

from tests.mesh.test_attention import PINNED, pinned
from tests.metalium.compiled import Emitted, run_all
from tests.metalium.vendor import CHIPS, require

pytestmark = pytest.mark.vendor


@pytest.mark.parametrize(("chip", "accumulate"), [(chip, kind) for chip in CHIPS for kind in ("fp32", "bf16")])
def test_each_way_gives_numpys_result_on_ttsim(tmp_path, chip, accumulate):
    require("ttsim")
    cases = [pinned(name, accumulate, machine=chip) for name in PINNED]
    emitted = [Emitted.of(case.compile(), tmp_path / str(number)) for number, case in enumerate(cases)]
    for case, (each, result) in zip(cases, run_all("ttsim", chip, emitted), strict=True):
        result.check_size(each.program)
        case.check(result.outputs)
