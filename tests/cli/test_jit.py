import numba
import numpy as np

import tilewright as tw
from examples.matmul import matmul
from tilewright.jit import cached
from tilewright.mesh.check.replay import replay
from tilewright.mesh.sim.clock.processor import advance
from tilewright.mesh.warm import warm


def double(x):
    return 2 * x


def test_damaged_or_stale_machine_code_is_compiled_again(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def is_reused(version="1"):
        compiled = cached(double, version)
        assert compiled(21) == 42
        return bool(compiled.stats.cache_hits)

    assert [is_reused(), is_reused()] == [False, True]
    (entry,) = tmp_path.rglob("*.nbc")
    whole = entry.read_bytes()
    for damaged in (b"", whole[:-9], whole[:2000] + bytes([whole[2000] ^ 1]) + whole[2001:]):
        entry.write_bytes(damaged)
        assert [is_reused(), is_reused()] == [False, True]
    assert not is_reused("2")


def test_warming_compiles_what_a_launch_needs():
    with tw.simulate(cache=False):
        matmul(*np.ones((3, 64, 64), np.float32))
    needed = advance.signatures, replay.signatures
    warm("clock")
    warm("checker")
    assert (advance.signatures, replay.signatures) == needed
