"""PyTorch tensors, and scripts that expect a GPU."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import triton
import triton.language as tl

from tests.frontends.device import ReferenceDevice
from tilewright.frontends.triton.session import launching_on

torch = pytest.importorskip("torch")


@triton.jit
def copy(x, out, x_stride, out_stride):
    i = tl.arange(0, 8)
    tl.store(out + i * out_stride, tl.load(x + i * x_stride))


@pytest.mark.parametrize("name", ["float32", "bfloat16", "float16", "float8_e4m3fn", "float8_e5m2", "bool", "int64"])
def test_strided_views_are_written_in_place(device, name):
    x = (torch.arange(16.0) % 5).to(getattr(torch, name))
    out = torch.zeros(8, 3, dtype=x.dtype, requires_grad=x.dtype.is_floating_point)
    copy[(1,)](x[1::2], out[:, 1], 2, 3)
    assert out.float().T.tolist() == [[0] * 8, x[1::2].float().tolist(), [0] * 8]


def test_a_script_for_cuda():
    class Reverse(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            assert x.is_cuda and x.device == torch.device("cuda")
            with torch.cuda.device(x.device):
                copy[(1,)](x, out := torch.empty(8, device="cuda:0"), 1, 1)
            return out.flip(0)

        @staticmethod
        def backward(ctx, gradient):
            return torch.zeros(8, device="cuda") + gradient.flip(0)

    had_gpu = torch.cuda.is_available()
    with launching_on(device := ReferenceDevice()):
        assert torch.cuda.is_available()
        assert torch.cuda.get_device_properties(torch.cuda.current_device()).multi_processor_count == device.cores
        torch.cuda.nvtx.range_push("setup")
        torch.cuda.current_stream().wait_event(torch.cuda.Event())
        torch.accelerator.synchronize()
        torch.manual_seed(0)
        triton.set_allocator(lambda size, alignment, stream: torch.empty(size, device="cuda"))
        x = torch.randn(8, device="cuda", generator=torch.Generator("cuda"), requires_grad=True)
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        y = Reverse.apply(x)
        assert torch.cuda.current_stream().record_event(end).query() and y.get_device() == 0
        y.backward(torch.arange(8.0).to("cuda"))
        torch.cuda.synchronize()
        assert start.elapsed_time(end) == pytest.approx(1)
        assert torch.nn.Linear(2, 2).cuda()(torch.ones(2).cuda()).shape == (2,)
    assert torch.equal(y, x.flip(0)) and torch.equal(x.grad, torch.arange(8.0).flip(0))
    assert torch.cuda.is_available() == had_gpu and not x.is_cuda


@pytest.mark.parametrize(
    "upload",
    [
        lambda host: torch.from_numpy(host).cuda(),
        lambda host: torch.from_numpy(host).to(0, torch.float32),
        lambda host: torch.as_tensor(host, device="cuda"),
        lambda host: torch.zeros(8, device="cuda").double().float(),
        lambda host: torch.empty_like(torch.zeros(8, device="cuda")).zero_(),
        lambda host: torch.cat([torch.zeros(4, 2, device="cuda")] * 2).max(1).values,
    ],
)
@pytest.mark.parametrize("download", [lambda x: x.cpu(), lambda x: x.to("cpu"), lambda x: x.to(device="cpu")])
def test_only_transfers_copy(device, upload, download):
    there = upload(host := np.zeros(8, np.float32))
    snapshot = download(there)
    copy[(1,)](torch.ones(8), there.to("cuda").cuda(), 1, 1)
    assert there.all() and not host.any() and not snapshot.any()
    assert download(snapshot) is snapshot


def test_torch_may_be_imported_inside_the_block():
    script = """
from tests.frontends.device import ReferenceDevice
from tilewright.frontends.triton.session import launching_on
with launching_on(ReferenceDevice()):
    import torch
    assert torch.ones(1, device="cuda").is_cuda
assert not torch.ones(1).is_cuda
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])


@triton.jit
def add_through_table(table):
    row = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32)) + tl.arange(0, 4)
    tl.store(row, tl.load(row) + tl.program_id(0) + 1)


def test_a_table_of_addresses(device):
    a, b = torch.zeros(4), torch.zeros(2, 4)
    add_through_table[(3,)](torch.tensor([b[1].data_ptr(), a.data_ptr(), b.data_ptr()]))
    assert (a.tolist(), b.tolist()) == ([2] * 4, [[3] * 4, [1] * 4])


def test_tensors_claim_the_gpu_once_the_script_has_used_it(device):
    driver = triton.runtime.driver.active
    assert torch.ones(1).device.type == "cpu"
    x = torch.ones(8, device=driver.get_active_torch_device())
    assert (x + 1).device == torch.device("cuda:0") == torch.empty(1, device=x.device).device
    assert driver.get_current_target().backend == "cuda"


def test_wrappers_have_their_own_start_and_strides(device):
    class Reversed:
        def __init__(self, tensor):
            self.tensor, self.dtype, self.shape = tensor, tensor.dtype, tensor.shape

        def data_ptr(self):
            return self.tensor[-1:].data_ptr()

        def stride(self):
            return (-1,)

    x, out = torch.arange(8.0), torch.zeros(8, dtype=torch.int32)
    copy[(1,)](Reversed(x), triton.reinterpret(out, tl.float32), -1, 1)
    assert torch.equal(out.view(torch.float32), x.flip(0))
