import pytest

from tilewright.ir import dialect as tw

torch = pytest.importorskip("torch")
helion = pytest.importorskip("helion")
hl = pytest.importorskip("helion.language")


def matmul(a, b):
    out = torch.empty([a.size(0), b.size(1)], dtype=a.dtype, device=a.device)
    for rows, columns in hl.tile(out.size()):
        total = hl.zeros([rows, columns], dtype=torch.float32)
        for depth in hl.tile(a.size(1)):
            total = torch.addmm(total, a[rows, depth], b[depth, columns])
        out[rows, columns] = total
    return out


@pytest.mark.parametrize("sizes", [[], [32], [16, 64, 32]])
def test_helion_runs_once_with_the_best_of_its_configurations(device, sizes):
    torch.manual_seed(0)
    a, b = torch.randn(100, 40, device="cuda"), torch.randn(40, 70, device="cuda")
    kernel = helion.kernel(matmul, configs=[helion.Config(block_sizes=[size, size, 16]) for size in sizes])
    torch.testing.assert_close(kernel(a, b), a @ b)
    (launch,) = device.launches
    assert not sizes or launch.grid[0] == -(-100 // max(sizes)) * -(-70 // max(sizes))


def test_the_tuner_tries_larger_blocks_and_operations_keep_the_users_lines(device):
    helion.kernel(matmul)(torch.ones(256, 64), torch.ones(64, 256))
    (launch,) = device.launches
    (dot,) = (op for op in launch.kernel.op.walk() if isinstance(op, tw.DotOp))
    assert launch.grid == (4, 1, 1)
    assert tw.location_of(dot).file == __file__ and "addmm" in tw.location_of(dot).source
