"""Seeded random launches, each with what NumPy makes of it and a random legal plan."""

from dataclasses import dataclass, field

import numpy as np
from ml_dtypes import bfloat16
from triton import cdiv, next_power_of_2

import tilewright as tw
from examples import attention as attention_example
from examples import decode as decode_example
from tests.mesh import kernels
from tilewright.frontends.triton.session import capture
from tilewright.machine.files import load_mesh
from tilewright.mesh.lowering import lower
from tilewright.mesh.metalium import code_bytes
from tilewright.mesh.options import Options
from tilewright.mesh.planner import Effort, start_search
from tilewright.mesh.program import Role
from tilewright.mesh.target import MeshTarget


@dataclass
class Case:
    kernel: object
    grid: tuple
    arguments: tuple
    expected: dict
    """By parameter name, in float64."""
    tolerance: float = 0.0
    """Relative to the largest expected value, on top of the rounding of the output's own type."""
    options: dict = field(default_factory=dict)

    def tensor(self, name):
        return self.arguments[self.kernel.arg_names.index(name)]

    def compile(self, **options):
        return tw.compile(self.kernel, self.grid, *self.arguments, **(self.options | options))

    def check(self, outputs=None):
        """Compare the given arrays, or else the case's own tensors, with NumPy's."""
        for name, expected in self.expected.items():
            rounding = 2 ** {"bfloat16": -7, "float16": -10}.get(self.tensor(name).dtype.name, -20)
            actual = np.asarray(self.tensor(name) if outputs is None else outputs[name], np.float64)
            limit = (self.tolerance + rounding) * max(np.abs(expected).max(), 1e-30)
            np.testing.assert_allclose(actual, expected, rtol=0, atol=limit, err_msg=f"{name} under {self.options}")


class Draw:
    def __init__(self, seed, largest):
        self.random, self.largest = np.random.default_rng(seed), largest
        self.dtype = self.choice(np.float32, bfloat16, bfloat16, np.float16)

    def choice(self, *choices):
        return choices[self.random.integers(len(choices))]

    def size(self, multiple=1):
        """As often a whole number of tiles as not."""
        size = int(self.random.integers(1, self.largest + 1))
        multiple = self.choice(multiple, 32)
        return cdiv(size, multiple) * multiple

    def tensor(self, *shape, dtype=None):
        return self.random.standard_normal(shape).astype(dtype or self.dtype)

    def view(self, rows, columns):
        """Contiguous, transposed, or a part of something wider."""
        match self.choice("plain", "plain", "transposed", "sliced"):
            case "transposed":
                return self.tensor(columns, rows).T
            case "sliced":
                return self.tensor(rows + 3, columns + 40)[2:-1, 8:-32]
        return self.tensor(rows, columns)


def wide(*arrays):
    return [array.astype(np.float64) for array in arrays]


def strides(*arrays):
    return [stride // array.itemsize for array in arrays for stride in array.strides]


def grouped_matmul(draw):
    m, n, k, epilogue = draw.size(), draw.size(), draw.size(), draw.choice(False, True)
    a, b, c, bias = draw.view(m, k), draw.view(k, n), draw.view(m, n), draw.tensor(n)
    blocks = [draw.choice(16, 32, 64, 128) for _ in range(3)]
    product = np.matmul(*wide(a, b))
    arguments = (a, b, c, bias, m, n, k, *strides(a, b, c), *blocks, draw.choice(1, 3, 8), epilogue)
    expected = np.maximum(product + wide(bias)[0], 0) if epilogue else product
    tolerance = 0.004 * np.abs(product).max() / max(np.abs(expected).max(), 1e-30)
    return Case(
        kernels.grouped_matmul, (cdiv(m, blocks[0]) * cdiv(n, blocks[1]),), arguments, {"c": expected}, tolerance
    )


def batched_matmul(draw):
    batch, m, n, k, shared = draw.choice(1, 2, 5), draw.size(), draw.size(), draw.size(), draw.choice(False, True)
    a, b, c = draw.tensor(batch, m, k), draw.tensor(1 if shared else batch, k, n), draw.tensor(batch, m, n)
    arguments = (a, b, c, m, n, k, 0 if shared else k * n, 32)
    expected = {"c": np.matmul(*wide(a, b)) + wide(c)[0]}
    return Case(kernels.batched_matmul, (cdiv(m, 32), cdiv(n, 32), batch), arguments, expected, 0.004)


def descriptor_matmul(draw):
    m, n, k = draw.size(), draw.size(8), draw.size(8)
    a, b, c = draw.tensor(m, k), draw.tensor(n, k), draw.tensor(m, n)
    expected = {"c": np.matmul(*wide(a, b.T))}
    return Case(kernels.descriptor_matmul, (cdiv(m, 64), cdiv(n, 64)), (a, b, c, m, n, k, 64), expected, 0.004)


def axpy(draw):
    size, step, block = draw.size() * draw.choice(1, 7, 96), draw.choice(1, 1, 2), draw.choice(64, 1024)
    x, y = draw.tensor(size * step)[::step], draw.tensor(size)
    out = draw.choice(y, draw.tensor(size))
    expected = {"out": wide(x)[0] * 1.5 + wide(y)[0]}
    return Case(kernels.axpy, (cdiv(size, block),), (x, y, out, 1.5, size, step, block), expected)


def softmax(draw):
    rows, columns = draw.size(), draw.size()
    x, out = draw.tensor(rows, columns + draw.choice(0, 24))[:, :columns], draw.tensor(rows, columns)
    weights = np.exp(wide(x)[0])
    arguments = (x, out, rows, columns, strides(x)[0], next_power_of_2(columns))
    expected = {"out": weights / weights.sum(1, keepdims=True)}
    return Case(kernels.softmax, (min(rows, draw.choice(7, 64, 4096)),), arguments, expected, 1e-5)


def rms_norm(draw):
    rows, columns = draw.size(), draw.size()
    x, weight, out = draw.tensor(rows, columns), draw.tensor(columns), draw.tensor(rows, columns)
    scales = (np.mean(wide(x)[0] ** 2, 1) + 1e-6) ** -0.5
    arguments = (x, weight, out, draw.tensor(rows, dtype=np.float32), columns, draw.choice(32, 128))
    expected = {"out": wide(x)[0] * scales[:, None] * wide(weight)[0], "scales": scales}
    return Case(kernels.rms_norm, (rows,), arguments, expected, 1e-5)


def row_cumsum(draw):
    rows, columns = draw.size(), draw.size()
    x, out = draw.tensor(rows, columns), draw.tensor(rows, columns)
    expected = {"out": wide(x)[0].cumsum(1)}
    return Case(kernels.row_cumsum, (rows,), (x, out, columns, next_power_of_2(columns)), expected, 1e-5)


def block_maxima(draw):
    size, block = draw.size() * 5, draw.choice(16, 64, 256)
    x, out = draw.tensor(size), draw.tensor(cdiv(size, block))
    expected = {"out": np.maximum.reduceat(wide(x)[0], np.arange(0, size, block))}
    return Case(kernels.block_maxima, (len(out),), (x, out, size, block), expected)


def transpose(draw):
    m, n = draw.size(), draw.size()
    x, out = draw.tensor(m, n), draw.tensor(n, m)
    return Case(kernels.transpose, (cdiv(m, 32), cdiv(n, 32)), (x, out, m, n, 32), {"out": wide(x)[0].T})


def column_sums(draw):
    m, n = draw.size(), draw.size()
    x, out = draw.tensor(m, n), draw.tensor(n, dtype=np.float32)
    expected = {"out": wide(x)[0].sum(0) + out}
    return Case(kernels.column_sums, (cdiv(m, 64), cdiv(n, 64)), (x, out, m, n, 64), expected, 1e-5)


def embedding(draw):
    words, rows, width = draw.size(), min(draw.size(), 40), draw.size()
    table, indices, out = draw.tensor(words, width), draw.random.integers(words, size=rows), draw.tensor(rows, width)
    arguments = (table, indices.astype(draw.choice(np.int32, np.int64)), out, width, next_power_of_2(width))
    return Case(kernels.embedding, (rows,), arguments, {"out": wide(table)[0][indices]})


def shuffle_rows(draw):
    words, rows, width, shift = draw.size(), draw.size(), draw.choice(16, 64, 128), draw.choice(0, 1, 6)
    x, out = draw.tensor(words, width), draw.tensor(rows + shift, width + 16)
    indices, keep = draw.random.integers(-1, words, rows, np.int32), draw.random.random((rows, width)) < 0.8
    (expected,) = wide(out)
    expected[shift:, 16:] = np.where(indices[:, None] < 0, 2, wide(x)[0][indices]) * keep
    return Case(kernels.shuffle_rows, (cdiv(rows, 16),), (x, indices, keep, out, rows, width, shift), {"out": expected})


def attention(draw):
    length, size, group, causal = draw.size(), draw.choice(32, 64), draw.choice(1, 2), draw.choice(False, True)
    q, out = draw.tensor(1, 2 * group, length, size), draw.tensor(1, 2 * group, length, size)
    k, v = draw.tensor(1, 2, length, size), draw.tensor(1, 2, length, size)
    arguments = (q, k, v, out, size**-0.5, length, group, size, causal, 64, draw.choice(32, 64))
    expected = {"out_ptr": wide(attention_example.reference(q, k, v, causal))[0]}
    return Case(attention_example.attention_kernel, (cdiv(length, 64), 2 * group), arguments, expected, 0.008)


def decode(draw):
    """Lengths that only the data knows, some of them 0, with NaN in the rest of the cache."""
    batch, heads, group, size = draw.choice(1, 3), draw.choice(1, 2), draw.choice(1, 4), draw.choice(32, 64)
    capacity = 32 * draw.choice(1, 5, 12)
    q, out = draw.tensor(batch, heads * group, size), draw.tensor(batch, heads * group, size)
    k, v = draw.tensor(batch, heads, capacity, size), draw.tensor(batch, heads, capacity, size)
    lengths = np.clip(draw.random.integers(-capacity // 4, capacity + 8, batch, np.int32), 0, capacity)
    expected = decode_example.reference(q, k, v, np.maximum(lengths, 1)) * (lengths > 0)[:, None, None]
    for sequence, length in enumerate(lengths):
        k[sequence, :, length:] = v[sequence, :, length:] = np.nan
    arguments = (q, k, v, lengths, out, size**-0.5, capacity, group, size, 16, draw.choice(16, 128))
    return Case(decode_example.decode_kernel, (heads, batch), arguments, {"out_ptr": wide(expected)[0]}, 0.008)


def triangular_matmul(draw):
    m, n, block, strict = draw.size(), draw.size(), draw.choice(16, 64), draw.choice(0, 1)
    a, b, c = draw.tensor(m, m), draw.tensor(m, n), draw.tensor(m, n)
    expected = {"c": np.tril(wide(a)[0], -strict) @ wide(b)[0] + wide(c)[0]}
    return Case(
        kernels.triangular_matmul, (cdiv(m, block), cdiv(n, block)), (a, b, c, m, n, strict, block), expected, 0.004
    )


KINDS = [
    grouped_matmul, batched_matmul, descriptor_matmul, axpy, softmax, rms_norm, shuffle_rows,
    row_cumsum, block_maxima, transpose, column_sums, embedding, attention,
]  # fmt: skip
RAGGED = [decode, triangular_matmul, attention]
"""Those with loops whose trips vary."""


def random_case(seed, machine="wormhole", largest=200, most_cores=4, kinds=KINDS, **options):
    """The kinds take turns. The case's options pin a random legal plan on a random grid of cores."""
    draw = Draw(seed, largest)
    case = kinds[seed % len(kinds)](draw)
    cores = tuple(map(int, draw.random.integers(1, most_cores + 1, 2)))
    target = MeshTarget(load_mesh(machine).with_cores(*cores), Options(seed=seed, **options))
    graph = target.tasks(capture(case.kernel, case.grid, *case.arguments))
    search = start_search(graph, target.machine, target.options, Effort(layouts=100))
    (candidate,) = search.random(1)
    # The cost model does not know the size of code, and a softmax with many merges may have too much.
    while graph.rescalings and code_bytes(lower(graph, candidate.plan, target.machine), Role.COMPUTE) > 50_000:
        (candidate,) = search.random(1)
    case.options = {"machine": machine, "cores": cores, "plan": candidate.plan, "cache": False, **options}
    return case
