"""The corpus's own machinery. Its cases need other projects' sources, so only the benchmark runs them."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from benchmarks.corpus.saved import save_launch, saved_launches
from tests.frontends.test_session import accumulate
from tilewright.frontends.triton.session import capture
from tilewright.ir.interpreter import interpret


def test_a_saved_launch_keeps_overlapping_arguments(tmp_path):
    whole = np.arange(12, dtype=np.float32)
    save_launch(launch := capture(accumulate, (1,), whole[4:], whole[:8], 8, 8), tmp_path / "case" / "0")
    ((name, loaded),) = saved_launches(tmp_path)
    interpret(loaded)
    assert (name, loaded.memories) == ("case/0", launch.memories)
    assert_array_equal(loaded.arguments["out"], whole[:8] + 2 * whole[4:])


def test_one_bad_element_is_a_disagreement():
    torch = pytest.importorskip("torch")
    from benchmarks.corpus.cases import disagreement

    right = torch.ones(10_000)
    assert disagreement([right * 1.01], [right], 2e-2) is None
    for bad in (0.9, float("nan")):
        assert disagreement([right.index_fill(0, torch.tensor([5]), bad)], [right], 2e-2)
