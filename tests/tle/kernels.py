"""Kernels for every TLE construct. Each case launches one and returns what it gave beside what NumPy expects."""

import numpy as np
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from tilewright import tle
from tilewright.tle.raw import InOut, Input, arith, dialect, memref, scf

CASES = {}
PAIR = tle.device_mesh({"block_cluster": [("x", 2)]})
FOUR = tle.device_mesh({"block_cluster": [("x", 4)]})
SQUARE = tle.device_mesh({"block_cluster": [("x", 2), ("y", 2)]})


def case(function):
    CASES[function.__name__] = function
    return function


def numbers(*shape, dtype=np.float32, seed=0):
    """Small whole numbers, which every machine multiplies and adds exactly."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


@triton.jit
def grid(ROWS: tl.constexpr, COLUMNS: tl.constexpr, pitch):
    return tl.arange(0, ROWS)[:, None] * pitch + tl.arange(0, COLUMNS)[None, :]


@triton.jit
def staged_matmul(a, b, c, N, K, STAGES: tl.constexpr):
    row, column = tl.program_id(0) * 64, tl.program_id(1) * 64
    a_local, b_local = tle.gpu.alloc([64, 32], tl.float16), tle.gpu.alloc([32, 64], tl.float16)
    acc = tl.zeros((64, 64), tl.float32)
    for k in tle.gpu.pipeline(0, K, 32, num_stages=STAGES):
        tle.gpu.copy(a + row * K + k + grid(64, 32, K), a_local, [64, 32])
        tle.gpu.copy(b + k * N + column + grid(32, 64, N), b_local, [32, 64])
        acc = tl.dot(tle.gpu.local_load(a_local), tl.load(tle.gpu.local_ptr(b_local)), acc)
    tl.store(c + row * N + column + grid(64, 64, N), acc)


def matrices(m=128, n=128, k=160):
    return numbers(m, k, dtype=np.float16), numbers(k, n, dtype=np.float16, seed=1), np.zeros((m, n), np.float32)


@case
def pipeline(stages=3):
    a, b, c = matrices()
    staged_matmul[2, 2](a, b, c, 128, 160, stages)
    return c, a.astype("f4") @ b.astype("f4")


@triton.jit
def descriptor_double(x, y, N):
    local = tle.gpu.alloc([32, 64], tl.float32)
    for column in tle.gpu.pipeline(0, N, 64, num_stages=2):
        tle.gpu.copy(x, local, [32, 64], [tl.program_id(0) * 32, column])
        doubled = tle.dsa.to_buffer(2 * tle.gpu.local_load(local))
        tle.gpu.copy(doubled, y, [32, 64], [tl.program_id(0) * 32, column])


@case
def descriptors():
    x, y = numbers(50, 200), np.zeros((50, 200), np.float32)
    descriptor_double[2,](*(TensorDescriptor.from_tensor(each, [32, 64]) for each in (x, y)), 200)
    return y, 2 * x


@triton.jit
def async_add(x, y, out, n):
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    first = tle.load(x + at, at < n, 1.0, is_async=True)
    second = tl.load(y + at, at < n)  # @hint: shared_memory
    tl.store(out + at, tle.gpu.memory_space(first, "shared_memory") + second, at < n)


@case
def async_loads():
    x, y, out = numbers(3, 1000)
    async_add[4,](x, y, out, 1000)
    return out, x + y


@triton.jit
def move_tile(x, out):
    whole = tl.load(x + grid(64, 64, 64))
    tile = tle.extract_tile(whole, tl.program_id(0), [32, 16])
    tl.store(out + tl.program_id(0) * 4096 + grid(64, 64, 64), tle.insert_tile(whole, -tile, [1, 2]))


@case
def sub_tiles():
    x, out = numbers(64, 64), np.zeros((6, 64, 64), np.float32)
    move_tile[6,](x, out)
    expected = np.stack([x] * 6)
    expected[:, 32:, 32:48] = -x.reshape(2, 32, 4, 16).swapaxes(1, 2).reshape(8, 32, 16)[:6]
    return out, expected


@triton.jit
def prefixes(x, out):
    at = tl.arange(0, 64)
    ahead, total = tle.cumsum(tl.load(x + at))
    behind, _ = tle.cumsum(tl.load(x + at), reverse=True)
    tl.store(out + at, ahead * 1000 + behind)
    tl.store(out + 64, total)


@case
def cumsum():
    x, out = numbers(64, dtype=np.int8), np.zeros(65, np.int32)
    prefixes[1,](x, out)
    return out, [*(x.cumsum() - x) * 1000 + x.sum() - x.cumsum(), x.sum()]


@triton.jit
def scratchpad_add(x, y, out, n):
    start = tl.program_id(0) * 128
    at, count = start + tl.arange(0, 128), tl.minimum(n - start, 128)
    a, b = tle.dsa.alloc([128], tl.float32, tle.dsa.ascend.UB), tle.dsa.alloc([128], tl.float32)
    tle.dsa.copy(x + at, a, [count])
    tle.dsa.copy(y + at, b, [count])
    tle.dsa.div(a, b, a)
    tle.dsa.max(a, b, a)
    tle.dsa.copy(a, out + at, [count])


@case
def scratchpad():
    x, y, out = numbers(300), np.full(300, 2, np.float32), np.zeros(300, np.float32)
    scratchpad_add[3,](8 * x, y, out, 300)
    return out, np.maximum(4 * x, 2)


@triton.jit
def move_slices(x, out):
    whole = tl.load(x + grid(16, 32, 32))
    part = tle.dsa.extract_slice(whole, [8, 16], [4, 8], [2, 1])
    tl.store(out + grid(16, 32, 32), tle.dsa.insert_slice(whole, part, [1, 5], [4, 8], [3, 1]))


@case
def slices():
    x, out = numbers(2, 16, 32)
    move_slices[1,](x, out)
    expected = x.copy()
    expected[1:11:3, 5:13] = x[8::2, 16:24]
    return out, expected


@triton.jit
def copy_view(x, out):
    local = tle.dsa.to_buffer(tl.load(x + tl.program_id(0) * 512 + grid(16, 32, 32)))
    tle.dsa.copy(tle.dsa.subview(local, [3, 1], [4, 8], [1, 2]), out + tl.program_id(0) * 32 + grid(4, 8, 8), [4, 8])


@case
def subview():
    x, out = numbers(2, 16, 32), np.zeros((2, 4, 8), np.float32)
    copy_view[2,](x, out)
    return out, x[:, 3:7, 1:17:2]


@triton.jit
def sum_in_buffer(x, out, n):
    total = tle.dsa.to_buffer(tl.zeros((32, 32), tl.float32))
    for step in range(n):
        if step % 3 != 1:
            tle.gpu.local_store(total, tle.gpu.local_load(total) + tl.load(x + step * 1024 + grid(32, 32, 32)))
    tle.gpu.copy(total, out + grid(32, 32, 32), [32, 32])


@case
def accumulator():
    x, out = numbers(5, 32, 32), np.zeros((32, 32), np.float32)
    sum_in_buffer[1,](x, out, 5)
    return out, x[[0, 2, 3]].sum(0)


@triton.jit
def count_digits(x, out):
    counts = tle.dsa.to_buffer(tl.zeros((16,), tl.int32))
    tl.atomic_add(tle.gpu.local_ptr(counts, (tl.load(x + tl.program_id(0) * 64 + tl.arange(0, 64)),)), 1)
    tl.store(out + tl.program_id(0) * 16 + tl.arange(0, 16), tl.load(tle.gpu.local_ptr(counts, 15 - tl.arange(0, 16))))


@case
def histogram():
    x, out = numbers(3, 64, dtype=np.int32) + 4, np.zeros((3, 16), np.int32)
    count_digits[3,](x, out)
    return out, [np.bincount(row, minlength=16)[::-1] for row in x]


@triton.jit
def fetch(writer, a, b, N, K):
    for step in range(K // 32):
        slot = writer.acquire(step)
        tle.gpu.copy(a + tl.program_id(0) * 64 * K + step * 32 + grid(64, 32, K), slot.a, [64, 32])
        tle.gpu.copy(b + step * 32 * N + tl.program_id(1) * 64 + grid(32, 64, N), slot.b, [32, 64])
        writer.commit(step)


@triton.jit
def multiply(reader, c, N, K):
    acc = tl.zeros((64, 64), tl.float32)
    for step in range(K // 32):
        slot = reader.wait(step).slot
        acc = tl.dot(tle.gpu.local_load(slot.a), tle.gpu.local_load(slot.b), acc)
        reader.release(step)
    tl.store(c + (tl.program_id(0) * N + tl.program_id(1)) * 64 + grid(64, 64, N), acc)


@triton.jit
def piped_matmul(a, b, c, N, K, SLOTS: tl.constexpr):
    a_slots, b_slots = tle.gpu.alloc([SLOTS, 64, 32], tl.float16), tle.gpu.alloc([SLOTS, 32, 64], tl.float16)
    pipe = tle.pipe(capacity=SLOTS, a=a_slots, b=b_slots)
    tle.gpu.warp_specialize([(multiply, (pipe.reader(), c, N, K)), (fetch, (pipe.writer(), a, b, N, K))], [4], [40])


@case
def partitions(slots=3):
    a, b, c = matrices()
    piped_matmul[2, 2](a, b, c, 128, 160, slots)
    return c, a.astype("f4") @ b.astype("f4")


@triton.jit
def send_rows(writer, x, rows):
    for step in range(rows):
        tle.gpu.local_store(writer.acquire(step).row, tl.load(x + step * 32 + tl.arange(0, 32)))
        writer.commit(step)
    writer.close(rows)


@triton.jit
def sum_rows(reader, out, steps, scale):
    total = tl.zeros((32,), tl.float32)
    for step in range(steps):
        ready = reader.wait(step)
        if not ready.is_closed:
            total += tle.gpu.local_load(ready.slot.row)
        reader.release(step)
    tl.store(out + tl.arange(0, 32), total * scale)


@triton.jit
def two_readers(x, out, rows):
    pipe = tle.pipe(capacity=2, readers=("one", "two"), row=tle.gpu.alloc([2, 32], tl.float32))
    tle.gpu.warp_specialize(
        [
            (sum_rows, (pipe.reader("one"), out, rows + 1, 1)),
            (sum_rows, (pipe.reader("two"), out + 32, rows + 1, 2)),
            (send_rows, (pipe.writer(), x, rows)),
        ],
        [1, 1],
    )


@case
def closed_pipe():
    x, out = numbers(5, 32), np.zeros((2, 32), np.float32)
    two_readers[1,](x, out, 5)
    return out, [x.sum(0), 2 * x.sum(0)]


@triton.jit
def pass_around(x, out, mesh: tl.constexpr):
    at, rank = tl.program_id(0) * 1024 + grid(32, 32, 32), tle.shard_id(mesh, "x")
    own, tile = tle.gpu.alloc([32, 32], tl.float32), tl.load(x + at)
    for _ in range(2):
        tle.gpu.local_store(own, tile)
        tle.distributed_barrier(mesh)
        tile += tle.gpu.local_load(tle.remote(own, (rank + 1) % 4, scope=mesh))
        tle.distributed_barrier(mesh)
    tl.store(out + at, tile + tl.num_programs(0))


@case
def ring():
    x, out = numbers(2, 3, 4, 32, 32)
    pass_around[3,](x, out, FOUR)
    return out, x + 2 * np.roll(x, -1, 1) + np.roll(x, -2, 1) + 12


@triton.jit
def count_at_root(out, mesh: tl.constexpr, row: tl.constexpr):
    x, y = tle.shard_id(mesh, "x"), tle.shard_id(mesh, "y")
    counter = tle.gpu.local_ptr(tle.gpu.alloc([1], tl.int32), (0,))
    tl.store(counter, 0)
    tle.distributed_barrier(mesh)
    for _ in range(1 + x + 2 * y):
        tl.atomic_add(tle.remote(counter, (x, 0), scope=mesh), 1)
    if x == 1:
        tle.distributed_barrier(row)
        tl.store(out + y, tl.load(tle.remote(counter, 2)))


@case
def divergence():
    out = np.zeros(2, np.int32)
    count_at_root[1,](out, SQUARE, SQUARE[1, :])
    return out, [6, 6]


@triton.jit
def grid_total(x, total, out, mesh: tl.constexpr):
    tl.atomic_add(total, tl.load(x + tl.program_id(0)))
    tle.distributed_barrier(mesh)
    tl.store(out + tl.program_id(0), tl.load(total))


@case
def grid_barrier():
    x, out = np.arange(6, dtype=np.int32), np.zeros(6, np.int32)
    grid_total[6,](x, np.zeros(1, np.int32), out, tle.device_mesh({"block": [("b", 6)]}))
    return out, [15] * 6


@triton.jit
def post(x, out, mesh: tl.constexpr):
    at, peer = tl.program_id(0) * 32 + tl.arange(0, 32), 1 - tle.shard_id(mesh, "x")
    mail, flags = tle.gpu.alloc([32], tl.float32), tle.dsa.to_buffer(tl.zeros((1,), tl.int32))
    tle.distributed_barrier(mesh)
    tle.gpu.local_store(tle.remote(mail, peer), tl.load(x + at))
    tle.signal(flags, peer, 0)
    tle.signal_wait(flags, 0, target=1)
    tl.store(out + at, tle.gpu.local_load(mail))


@case
def signals():
    x, out = numbers(2, 2, 2, 32)
    post[2,](x, out, PAIR)
    return out, x[:, ::-1]


@triton.jit
def split_k(a, b, c, mesh: tl.constexpr):
    row, k = tl.program_id(0) // 4 * 32, tle.shard_id(mesh, "x") * 64
    lhs = tle.make_sharded_tensor(tl.load(a + row * 256 + k + grid(32, 64, 256)), tle.sharding(mesh, (tle.B, "x")))
    rhs = tle.make_sharded_tensor(tl.load(b + k * 32 + grid(64, 32, 32)), tle.sharding(mesh, (tle.S("x"), tle.B)))
    whole = tle.sharding(mesh)
    tl.store(c + row * 32 + grid(32, 32, 32), tle.reshard(tle.distributed_dot(lhs, rhs), whole).handle)


@case
def all_reduce():
    a, b, c = matrices(64, 32, 256)
    split_k[2,](a, b, c, FOUR)
    return c, a.astype("f4") @ b.astype("f4")


@triton.jit
def summa(a, b, c, mesh: tl.constexpr):
    at = (tle.shard_id(mesh, "x") * 64 + tle.shard_id(mesh, "y")) * 32 + grid(32, 32, 64)
    blocks = tle.sharding(mesh, (tle.S("x"), tle.S("y")))
    lhs, rhs = tle.make_sharded_tensor(tl.load(a + at), blocks), tle.make_sharded_tensor(tl.load(b + at), blocks)
    tl.store(c + at, tle.distributed_dot(lhs, rhs).handle)


@case
def all_gather():
    a, b, c = matrices(64, 64, 64)
    summa[1,](a, b, c, SQUARE)
    return c, a.astype("f4") @ b.astype("f4")


@triton.jit
def rows_to_columns(x, out, mesh: tl.constexpr):
    rank = tle.shard_id(mesh, "x")
    rows = tle.make_sharded_tensor(tl.load(x + rank * 2048 + grid(32, 64, 64)), tle.sharding(mesh, ("x", None)))
    tl.store(out + rank * 2048 + grid(64, 32, 32), tle.reshard(rows, tle.sharding(mesh, (None, "x"))).handle)


@case
def all_to_all():
    x, out = numbers(64, 64), np.zeros((2, 64, 32), np.float32)
    rows_to_columns[1,](x, out, PAIR)
    return out, [x[:, :32], x[:, 32:]]


@dialect(name="mlir")
def running_maximum(y: InOut["memref<?xf32, 3>"], x: Input["memref<32xf32>"], floor: Input["f32"]):  # noqa: F722, F821
    best = floor
    for i in scf.for_(0, memref.dim(x, 0)):
        if arith.cmpi("ne", arith.remsi(i, 5), 0):
            best = arith.maxnumf(best, memref.load(x, [i]))
        memref.store(arith.addf(best, arith.sitofp("f32", i)), y, [i])
        scf.yield_([])


@triton.jit
def call_mlir(x, out):
    at = tl.program_id(0) * 32 + tl.arange(0, 32)
    tl.store(out + at, tle.raw.call(running_maximum, [tl.zeros((32,), tl.float32), tl.load(x + at), -2.0]))


@case
def raw_mlir():
    x, out = numbers(2, 3, 32)
    call_mlir[3,](x, out)
    return out, np.maximum.accumulate(np.where(np.arange(32) % 5, x, -2), 1) + np.arange(32)


@triton.jit
def call_mlir_on_a_buffer(x, out):
    at = tl.arange(0, 32)
    tle.gpu.copy(
        tle.raw.call_smem(running_maximum, [tle.gpu.alloc([32], tl.float32), tl.load(x + at), 9.0]), out + at, [32]
    )


@case
def raw_buffer():
    x, out = numbers(2, 32)
    call_mlir_on_a_buffer[1,](x, out)
    return out, 9 + np.arange(32)


def square_plus(name, code, **options):
    @dialect(name=name, code=code, **options)
    def square_plus(x, y):
        return x * x + y

    return square_plus


SFPI = "sfpi_inline sfpi::vFloat square_plus(sfpi::vFloat x, sfpi::vFloat y) { return x * x + y; }"
CUDA = "__device__ float square_plus(float x, float y) { return __builtin_fmaf(x, x, y); }"


@triton.jit
def call_native(x, out, function: tl.constexpr):
    at = tl.program_id(0) * 1024 + grid(32, 32, 32)
    tl.store(out + at, tle.raw.call(function, [tl.load(x + at), 3.0]))


@case
def raw_native(function=None):
    x, out = numbers(2, 64, 32)
    call_native[2,](x, out, function or square_plus("metalium", SFPI, cycles=100))
    return out, x * x + 3
