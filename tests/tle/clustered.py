"""Kernels whose clusters share memory. Each case launches one and returns what it gave beside what NumPy expects."""

import numpy as np
import triton
import triton.language as tl
from ml_dtypes import bfloat16

from examples.tle.cluster import multiply
from tests.tle.kernels import grid, numbers
from tilewright import tle

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def line(size):
    return tle.device_mesh({"block_cluster": [("x", size)]})


@case
def cannon(side=3):
    a, b = numbers(2, 32 * side, 32 * side, dtype=bfloat16)
    return multiply(a, b, side), a.astype("f4") @ b.astype("f4")


@triton.jit
def add_left(x, out, steps, mesh: tl.constexpr):
    rank, lanes = tle.shard_id(mesh, "x"), tl.arange(0, 32)
    at = (tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)) * 32 + lanes
    slots, row = tle.gpu.alloc([2, 32], tl.float32), tl.load(x + at)
    for step in range(steps):
        tle.gpu.local_store(slots.slot(step % 2), row)
        tle.distributed_barrier(mesh)
        left = tl.load(tle.gpu.local_ptr(slots, (step % 2, lanes - 1)), lanes > 0, 0.0)
        if rank > 0:
            edge = tl.load(tle.gpu.local_ptr(tle.remote(slots, rank - 1, mesh), (step % 2, 31)))
            left = tl.where(lanes == 0, edge, left)
        row += left
    tl.store(out + at, row)


@case
def halo(size=3, clusters=(5, 1)):
    x, out = numbers(2, np.prod(clusters), size * 32)
    add_left[clusters](x, out, 3, line(size))
    for _ in range(3):
        x = x + np.pad(x, ((0, 0), (1, 0)))[:, :-1]
    return out, x


@triton.jit
def count_at_owners(x, out, n, mesh: tl.constexpr):
    rank, counts = tle.shard_id(mesh, "x"), tle.gpu.alloc([8], tl.int32, init_value=tl.zeros((8,), tl.int32))
    tle.distributed_barrier(mesh)
    for start in range(rank * 32, n, 128):
        at = start + tl.arange(0, 32)
        digits = tl.load(x + tl.program_id(1) * n + at, at < n, -8)
        for owner in tl.static_range(2):
            tl.atomic_add(tle.gpu.local_ptr(tle.remote(counts, owner, mesh), (digits & 7,)), 1, digits >> 3 == owner)
    tle.distributed_barrier(mesh)
    if rank < 2:
        tle.gpu.copy(counts, out + tl.program_id(1) * 16 + rank * 8 + tl.arange(0, 8), [8])


@case
def remote_histogram():
    x, out = np.random.default_rng(0).integers(0, 16, (3, 150), np.int32), np.zeros((3, 16), np.int32)
    count_at_owners[1, 3](x, out, 150, line(4))
    return out, [np.bincount(row, minlength=16) for row in x]


@triton.jit
def push_and_sum(x, out, mesh: tl.constexpr):
    at, rank = tl.program_id(0) * 1024 + grid(32, 32, 32), tle.shard_id(mesh, "x")
    mail, whole = tle.gpu.alloc([32, 32], tl.float32), tle.sharding(mesh)
    tle.gpu.local_store(tle.remote(mail, (rank + 1) % 4, mesh), tl.load(x + at))
    tle.distributed_barrier(mesh)
    own = tle.gpu.local_load(mail) * (rank + 1)
    total = tle.reshard(tle.make_sharded_tensor(own, tle.sharding(mesh, partial="x")), whole)
    sums = tle.reshard(tle.make_sharded_tensor(tl.sum(own, 0), tle.sharding(mesh, ("x",))), whole)
    tl.store(out + at, total.handle + tl.max(sums.handle))


@case
def collectives_beside_remote():
    x, out = numbers(2, 2, 4, 32, 32)
    push_and_sum[2,](x, out, line(4))
    own = np.roll(x, 1, 1) * np.arange(1, 5)[:, None, None]
    return out, np.stack([own.sum(1) + own.sum(2).max((1, 2))[:, None, None]] * 4, 1)


@triton.jit
def rotate(x, steps, mesh: tl.constexpr):
    for _ in range(steps):
        tile = tl.load(x + (tl.program_id(0) + 1) % 12 * 1024 + grid(32, 32, 32))
        tle.distributed_barrier(mesh)
        tl.store(x + tl.program_id(0) * 1024 + grid(32, 32, 32), tile + 1)
        tle.distributed_barrier(mesh)


@case
def through_a_tensor():
    x = numbers(12, 32, 32)
    expected = np.roll(x, -3, 0) + 3
    rotate[12,](x, 3, tle.device_mesh({"block": 12}))
    return x, expected


@triton.jit
def pass_sums(x, out, mesh: tl.constexpr, STEP: tl.constexpr):
    rank, mail = tle.shard_id(mesh, "x"), tle.gpu.alloc([2, 32], tl.float32)
    flags = tle.dsa.to_buffer(tl.zeros((1,), tl.int32))
    tle.distributed_barrier(mesh)
    for trip in range(2):
        at = (tl.program_id(0) * 2 + trip) * 32 + tl.arange(0, 32)
        total = tl.load(x + at)
        if rank != 1 - STEP:
            tle.signal_wait(flags, 0, target=trip + 1)
            total += tle.gpu.local_load(mail.slot(trip))
        if rank != 1 + STEP:
            tle.gpu.local_store(tle.remote(mail, rank + STEP, mesh).slot(trip), total)
            tle.signal(flags, rank + STEP, 0, scope=mesh)
        tl.store(out + at, total)


@case
def chain(step=1):
    x, out = numbers(2, 2, 3, 2, 32)
    pass_sums[2,](x, out, line(3), step)
    return out, x[:, ::step].cumsum(1)[:, ::step]


@case
def chain_downwards():
    return chain(-1)


@triton.jit
def play_roles(x, out, mesh: tl.constexpr):
    rank, at = tle.shard_id(mesh, "x"), tl.program_id(0) * 1024 + grid(32, 32, 32)
    shared = tle.gpu.alloc([32, 32], tl.float32)
    if rank == 0:
        own, peer = tl.load(x + at), tle.remote(shared, 2, mesh)
        tle.distributed_barrier(mesh)
        tile = own + tle.gpu.local_load(peer)
        tle.gpu.local_store(shared, tile)
        tle.distributed_barrier(mesh)
    elif rank == 1:
        tle.distributed_barrier(mesh)
        tle.distributed_barrier(mesh)
        tile = tle.gpu.local_load(tle.remote(shared, 0, mesh)) * 2
    else:
        tile = tle.gpu.memory_space(tl.load(x + at), "tensor_memory")
        tle.gpu.local_store(shared, tile)
        tle.distributed_barrier(mesh)
        tle.distributed_barrier(mesh)
    tl.store(out + at, tle.gpu.memory_space(tile, "register"))


@case
def barriers_in_branches():
    x, out = numbers(2, 2, 3, 32, 32)
    play_roles[2,](x, out, line(3))
    return out, np.stack([x[:, 0] + x[:, 2], 2 * (x[:, 0] + x[:, 2]), x[:, 2]], 1)


@triton.jit
def halve_until_the_first_is_zero(x, mesh: tl.constexpr):
    place, value, going = tle.gpu.local_ptr(tle.gpu.alloc([1], tl.int32), (0,)), tl.load(x + tl.program_id(0)), 1
    while going > 0:
        value //= 2
        tl.store(place, value)
        tle.distributed_barrier(mesh)
        going = tl.load(tle.remote(place, 0, mesh))
        tle.distributed_barrier(mesh)
    tl.store(x + tl.program_id(0), value)


@case
def barrier_in_a_while():
    x = np.array([5, 100, 40, 1000, 1, 9], np.int32)
    halve_until_the_first_is_zero[3,](x, line(2))
    return x, [0, 12, 0, 15, 0, 4]


@triton.jit
def copy_from_first(x, out, mesh: tl.constexpr):
    at, own = tl.program_id(0) * 1024 + grid(32, 32, 32), tle.gpu.alloc([32, 32], tl.float32)
    tle.gpu.copy(x + at, own, [32, 32])
    tle.distributed_barrier(mesh)
    tle.gpu.copy(tle.remote(own, 0, mesh), own, [32, 32])  # The first rewrites its own, while the others read it.
    tle.distributed_barrier(mesh)
    tle.gpu.copy(tle.remote(own, 2, mesh), out + at, [32, 32])


@case
def store_that_changes_nothing():
    x, out = numbers(2, 3, 32, 32)
    copy_from_first[1,](x, out, line(3))
    return out, [x[0]] * 3


@triton.jit
def set_and_read_back(flag, out, mesh: tl.constexpr):
    tl.store(flag, 7)
    tle.distributed_barrier(mesh)
    tl.store(out + tl.program_id(0), tl.load(flag))


@case
def same_store_by_every_cluster():
    out = np.zeros(12, np.int32)
    set_and_read_back[6,](np.zeros(1, np.int32), out, line(2))
    return out, [7] * 12


@triton.jit
def step_through_a_peers_block(a, b, c, mesh: tl.constexpr):
    rank, block = tle.shard_id(mesh, "x"), tle.gpu.alloc([32, 64], tl.float16)
    tle.gpu.copy(a + rank * 2048 + grid(32, 64, 64), block, [32, 64])
    tle.distributed_barrier(mesh)
    acc = tl.zeros((32, 32), tl.float32)
    for k in range(0, 64, 16):
        part = tle.gpu.local_load(tle.dsa.subview(tle.remote(block, 1 - rank, mesh), [0, k], [32, 16]))
        acc = tl.dot(part, tl.load(b + k * 32 + grid(16, 32, 32)), acc)
    tl.store(c + rank * 1024 + grid(32, 32, 32), acc)


@case
def narrow_steps():
    a, b, c = numbers(2, 32, 64, dtype="f2"), numbers(64, 32, dtype="f2", seed=1), np.zeros((2, 32, 32), np.float32)
    step_through_a_peers_block[1,](a, b, c, line(2))
    return c, a[::-1].astype("f4") @ b.astype("f4")
