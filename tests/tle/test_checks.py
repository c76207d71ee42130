"""Faults in users' kernels. Each line that a diagnostic must name ends with a remark that says so."""

import re

import numpy as np
import pytest
import triton
import triton.language as tl

import tilewright as tw
from tests.tle import kernels
from tests.tle.kernels import PAIR, SQUARE
from tilewright import tle
from tilewright.frontends.triton.session import launching_on
from tilewright.ir.text import format_ir, parse_ir
from tilewright.ir.tle.checker import run_clusters
from tilewright.ir.tle.dialect import clusters_of


def fault(kernel, *args):
    with pytest.raises(tw.TilewrightError) as caught, tw.simulate("reference"):
        kernel[1,](np.ones(64, np.float32), *args)
    assert caught.value.location.file == __file__ and caught.value.hint
    return caught.value


@triton.jit
def misuse(x, what: tl.constexpr, mesh: tl.constexpr):
    at, buffer = tl.arange(0, 32), tle.gpu.alloc([32], tl.float32)
    if what == 0:
        tle.gpu.copy(x + tl.arange(0, 16), buffer, [32])  # the buffer is [32] of fp32, and the other side is [16]
    if what == 1:
        tle.gpu.local_store(buffer, at)  # the tile is [32] of int32
    if what == 2:
        tle.gpu.alloc([32], tl.float32, scope="l2")  # is not a scope
    if what == 3:
        tle.gpu.local_ptr(buffer, (at, at))  # 1 dimensions, and there are 2 indices
    if what == 4:
        tle.extract_tile(at, 4, [8])  # the tile's index is 4
    if what == 5:
        tle.pipe(capacity=2, data=buffer)  # capacity is 2
    if what == 6:
        tle.remote(buffer, 2, scope=mesh)  # the peer is 2
    if what == 7:
        tle.shard_id(mesh, "z")  # no axis `z`
    if what == 8:
        tl.store(tle.gpu.local_ptr(buffer, at + 1), 0.0)  # reaches element 32
    if what == 9:
        tle.gpu.copy(tle.remote(buffer, tle.shard_id(mesh, "x") + 1), x + at, [32])  # ranks are 0 to 1
    if what == 10:
        tle.raw.call(kernels.running_maximum, [buffer, at, 0.0])  # `x` is declared memref<32xf32>
    if what == 11:
        tle.remote(x, 0)  # own local buffers
    if what == 12:
        tle.dsa.subview(buffer, [20], [16])  # runs from 20 to 35
    if what == 13:
        tle.gpu.alloc([32], tl.float32, None, tle.gpu.smem, at)  # the tile is [32] of int32
    if what == 14:
        tle.gpu.memory_space(at, "shared")  # `shared` is not a memory space
    if what == 15:
        tle.distributed_dot(at, at)  # needs sharded tensors


@pytest.mark.parametrize("what", range(16))
def test_misuse_is_refused_at_its_line(what):
    error = fault(misuse, what, PAIR)
    assert error.location.source.partition("# ")[2] in error.message and "# " in error.location.source


def named(error):
    return set(re.findall(r"# (first|second)", str(error)))


@triton.jit
def swap(x, mesh: tl.constexpr, barriers: tl.constexpr):
    rank, own = tle.shard_id(mesh, "x"), tle.gpu.alloc([32], tl.float32)
    at = rank * 32 + tl.arange(0, 32)
    for step in range(2):
        tle.gpu.local_store(own, tl.load(x + at) + step)  # first
        if barriers & 1:
            tle.distributed_barrier(mesh)
        tle.gpu.copy(tle.remote(own, 1 - rank), x + at, [32])  # second
        if barriers & 2:
            tle.distributed_barrier(mesh)


@pytest.mark.parametrize("barriers", [0, 1, 2])
def test_a_missing_barrier_names_both_accesses(barriers):
    error = fault(swap, PAIR, barriers)
    assert "nothing orders" in error.message and named(error) == {"first", "second"}


@triton.jit
def lonely(x, mesh: tl.constexpr, other: tl.constexpr):
    if tle.shard_id(mesh, "x") == 0:
        tle.distributed_barrier(mesh)  # first
    elif other:
        for _ in range(2):
            tle.distributed_barrier(mesh)  # second


def test_members_must_reach_one_barrier():
    assert "deadlock" in fault(lonely, SQUARE, False).message
    assert named(fault(lonely, SQUARE, True)) == {"first", "second"}


@triton.jit
def produce(writer, x, steps):
    for step in range(steps):
        tle.gpu.local_store(writer.acquire(step).data, tl.load(x + tl.arange(0, 32)) + step)  # first
        writer.commit(step)  # second


@triton.jit
def consume(reader, x, steps, mistake: tl.constexpr):
    for step in range(steps):
        slot = reader.wait(step).slot  # first
        if mistake == "early":
            reader.release(step)
        tle.gpu.copy(slot.data, x + 32 + tl.arange(0, 32), [32])  # second
        if mistake == "" or (mistake == "forgets" and step == 0):
            reader.release(step)  # second


@triton.jit
def piped(x, sent, taken, mistake: tl.constexpr):
    pipe = tle.pipe(capacity=2, data=tle.gpu.alloc([2, 32], tl.float32))
    tle.gpu.warp_specialize([(consume, (pipe.reader(), x, taken, mistake)), (produce, (pipe.writer(), x, sent))], [1])


@pytest.mark.parametrize(
    ("sent", "mistake", "words"),
    [(4, "", "commit of iteration 4"), (5, "forgets", "deadlock"), (5, "early", "nothing orders")],
)
def test_a_pipes_faults_name_both_lines(sent, mistake, words):
    error = fault(piped, sent, 5, mistake)
    assert words in error.message and named(error) == {"first", "second"}


@triton.jit
def consume_backwards(reader, x):
    for step in range(2):
        tle.gpu.copy(reader.wait(1 - step).slot.data, x + 32 + tl.arange(0, 32), [32])


@triton.jit
def out_of_order(x):
    pipe = tle.pipe(capacity=2, data=tle.gpu.alloc([2, 32], tl.float32))
    tle.gpu.warp_specialize([(consume_backwards, (pipe.reader(), x)), (produce, (pipe.writer(), x, 2))], [1])


def test_partitions_that_cannot_advance_together_are_refused():
    assert "cannot be merged" in fault(out_of_order).message


def test_a_region_for_another_machine_is_refused():
    with pytest.raises(tw.TilewrightError, match="written in cuda, which wormhole cannot run"), tw.simulate():
        kernels.raw_native(kernels.square_plus("cuda", kernels.CUDA))


class AsWritten:
    """A device that runs each program and partition on its own, with no lowering."""

    cores, local_bytes, is_gpu = 1, 1, True

    def run(self, launch):
        self.kernel = launch.kernel.op
        for memory, data in run_clusters(launch, range(np.prod(clusters_of(launch)[1]))).items():
            launch.contents(memory)[:] = data


@pytest.mark.parametrize("name", kernels.CASES)
def test_the_checker_computes_the_same_and_its_ir_reads_back(name, tmp_path):
    with launching_on(device := AsWritten()):
        np.testing.assert_array_equal(*kernels.CASES[name]())
    (path := tmp_path / "kernel.mlir").write_text(format_ir(device.kernel))
    (kernel,) = parse_ir(path).ops
    assert format_ir(kernel) == path.read_text()
