import pytest

from benchmarks.fuzz.compare import verdicts


@pytest.mark.parametrize("machine", ["reference"])
def test_random_kernels_agree_with_tritons_interpreter(machine, tmp_path):
    pytest.importorskip("torch")
    assert list(verdicts(machine, range(12), tmp_path)) == [(seed, "right", "") for seed in range(12)]
