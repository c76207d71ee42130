import numpy as np
import pytest
import triton
import triton.language as tl

import tilewright as tw


@triton.jit
def nested(x_ptr, n):
    x = tl.load(x_ptr + tl.arange(0, 32))
    for _ in range(n):
        for j in range(n):
            x = x * 3 + j
    tl.store(x_ptr + tl.arange(0, 32), x)


@pytest.mark.parametrize(
    ("machine", "grid", "n", "words"),
    [
        ("reference", (2**31 - 1, 65535, 65535), 2, "limit is 67,108,864"),
        ("reference", (1,), 2**20, "limit is 1,073,741,824"),
        ("wormhole", (1,), 2**20, r"limit is 1e\+09"),
        ("wormhole", (2**31,), 2, "the grid must be"),
    ],
)
def test_work_beyond_a_limit_is_refused_and_changes_nothing(machine, grid, n, words):
    x = np.ones(32, np.int32)
    with pytest.raises(tw.TilewrightError, match=words), tw.simulate(machine):
        nested[grid](x, n)
    assert (x == 1).all()


@triton.jit
def unrolled(x_ptr):
    for trip in tl.static_range(10**9):
        tl.store(x_ptr, trip)


def test_unrolling_beyond_the_limit_is_refused():
    with pytest.raises(tw.TilewrightError, match="limit is 16,384") as caught:
        tw.compile(unrolled, (1,), np.ones(1, np.int32))
    assert "static_range" in caught.value.location.source


def test_a_launch_beyond_the_hosts_memory_is_refused(monkeypatch):
    monkeypatch.setattr("tilewright.pipeline.reference.interpret", lambda launch: np.ones(2**60, np.int8))
    with pytest.raises(tw.TilewrightError, match="too little memory"), tw.simulate("reference"):
        nested[(1,)](np.ones(32, np.int32), 2)


def test_a_tensor_beyond_the_dram_is_refused():
    with pytest.raises(tw.TilewrightError, match="the DRAM has"):
        tw.compile(nested, (1,), tw.Tensor((2**40,), "i32"), 2)


@pytest.mark.parametrize(
    "arguments", [((-5,), "bf16"), ((2.5,), "bf16"), (64, "bf16"), ((64,), "bf17"), ((64,), "bf16", (1, 2))]
)
def test_a_malformed_tensor_is_refused(arguments):
    with pytest.raises(tw.TilewrightError, match="cannot make this tensor"):
        tw.Tensor(*arguments)


@pytest.mark.parametrize(
    "options", [{"machine": 3}, {"cores": 5}, {"tensors": "a"}, {"tensors": {"a": 3}}, {"plan": 3}]
)
def test_an_option_of_the_wrong_type_is_refused(options):
    with pytest.raises(tw.TilewrightError), tw.simulate(**options):
        pass


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_arrays_are_never_unpickled(tilewright, tmp_path):
    np.savez(tmp_path / "in.npz", a=np.array([Trap(tmp_path / "sprung")]))
    (tmp_path / "model.onnx").touch()
    status, _, err = tilewright("run", tmp_path / "model.onnx", "--inputs", tmp_path / "in.npz")
    assert (status, "cannot read the arrays" in err, (tmp_path / "sprung").exists()) == (2, True, False)
