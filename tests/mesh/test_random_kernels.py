import pytest

from benchmarks.fuzz.compare import verdicts


@pytest.mark.parametrize("seeds", [range(4), range(178, 179), range(298, 299), range(451, 452)], ids=str)
def test_random_kernels_agree_with_tritons_interpreter(seeds, tmp_path):
    """In 178, a gather follows a rewritten loop. In 298, padding changes which store is the largest. In 451, a flat
    reduction is broadcast over a tile."""
    assert [verdict for _, verdict, _ in verdicts("wormhole", seeds, tmp_path)] == ["right"] * len(seeds)
