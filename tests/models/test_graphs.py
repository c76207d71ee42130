"""Random chains of operators against NumPy, in each style of kernel. The reference interpreter runs them all."""

import numpy as np
import pytest

from tilewright.graph.model import Model, Style
from tilewright.graph.nodes import Node, constant
from tilewright.graph.ops import reductions, shapes
from tilewright.graph.ops.pointwise import FUNCTIONS, pointwise
from tilewright.ir.dtypes import DType
from tilewright.pipeline.run import Run
from tilewright.pipeline.settings import Settings


def step(rng, x, a):
    """One more operator, on a node and on its value."""
    dim, order = int(rng.integers(a.ndim)), rng.permutation(a.ndim).tolist()
    match rng.integers(10):
        case 0:
            return shapes.permute(x, order), a.transpose(order)
        case 1:
            shape = [a.shape[each] for each in order]
            shape = [shape[0] * shape[1], *shape[2:]] if a.ndim > 2 and rng.integers(2) else shape
            return shapes.reshape(x, shape), a.reshape(shape)
        case 2:
            widths, value = rng.integers(3, size=(a.ndim, 2)).tolist(), float(rng.integers(2))
            return shapes.pad(x, widths, value=value), np.pad(a, widths, constant_values=value)
        case 3:
            part = slice(a.shape[dim] // 2, None, int(rng.choice([-1, 1, 2])))
            return shapes.take_slice(x, dim, part), a[(*[slice(None)] * dim, part)]
        case 4:
            return shapes.concatenate([x, pointwise(FUNCTIONS["cos"], x)], dim), np.concatenate([a, np.cos(a)], dim)
        case 5:
            return reductions.softmax(x, dim), np.exp(a) / np.exp(a).sum(dim, keepdims=True)
        case 6:
            peaks = reductions.reduce_dims("max", x, [dim], True)
            return pointwise(FUNCTIONS["sub"], x, peaks), a - a.max(dim, keepdims=True)
        case 7:
            weight = rng.standard_normal((a.shape[-1], rng.choice([1, 6, 32])), np.float32) / a.shape[-1]
            return reductions.matmul(x, constant(weight)), a @ weight
        case 8:
            indices = rng.integers(-a.shape[dim], a.shape[dim], 3)
            return shapes.take(x, [constant(indices)], dim), a.take(indices, dim)
    return pointwise(FUNCTIONS["sigmoid"], x), 1 / (1 + np.exp(-a))


@pytest.mark.parametrize("style", [Style(), Style(32), Style(32, fused=False)], ids=["plain", "tiled", "unfused"])
@pytest.mark.parametrize("seed", range(12))
def test_a_random_chain(seed, style):
    rng = np.random.default_rng(seed)
    given = rng.standard_normal(rng.choice([1, 2, 3, 6, 32], 3), np.float32)
    chain = [(Node(given.shape, DType.F32), given)]
    for _ in range(6):
        chain.append(step(rng, *chain[-1]))
    nodes, expected = zip(chain[rng.integers(6)], chain[-1], strict=True)
    results = Model(nodes, style).run(Run(Settings("reference")), {chain[0][0]: given})
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-4, atol=1e-5)
