import numba
import numpy as np

import tilewright as tw
from examples.matmul import matmul
from tilewright.jit import entry
from tilewright.mesh.check.replay import replay
from tilewright.mesh.sim.clock.processor import advance
from tilewright.mesh.warm import warm

FACTOR = 2


def double(x):
    return FACTOR * x


def test_damaged_or_stale_machine_code_is_compiled_again(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def is_reused():
        compiled = entry(double)
        assert compiled(21) == 21 * FACTOR
        return bool(compiled.stats.cache_hits)

    assert [is_reused(), is_reused()] == [False, True]
    (file,) = tmp_path.rglob("*.nbc")
    whole = file.read_bytes()
    for damaged in (b"", whole[:-9], whole[:2000] + bytes([whole[2000] ^ 1]) + whole[2001:]):
        file.write_bytes(damaged)
        assert [is_reused(), is_reused()] == [False, True]
    monkeypatch.setitem(globals(), "FACTOR", 3)
    assert not is_reused()


def test_warming_compiles_what_a_launch_needs():
    with tw.simulate(cache=False):
        matmul(*np.ones((3, 64, 64), np.float32))
    needed = advance.signatures, replay.signatures
    warm("clock")
    warm("checker")
    assert (advance.signatures, replay.signatures) == needed
