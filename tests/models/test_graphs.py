"""Random chains of operators against NumPy, in each style of kernel. The reference interpreter runs them all."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.models.account import Account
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


def test_layers_that_read_one_tensor_share_a_product():
    rng, x = np.random.default_rng(0), Node((5, 16), DType.F32)
    given, narrow, wide, bias = (rng.standard_normal(s, np.float32) for s in (x.shape, (16, 32), (16, 4096), 4096))
    parts = reductions.matmul(x, constant(narrow)), reductions.add(constant(bias), reductions.matmul(x, constant(wide)))
    run, model = (
        Run(Settings("reference")),
        Model([reductions.matmul(shapes.transposed(parts[0]), parts[1])], Style(32)),
    )
    (result,) = model.run(run, {x: given})
    np.testing.assert_allclose(result, (given @ narrow).T @ (given @ wide + bias), atol=1e-3)
    assert len(run.launches) == 2


@pytest.mark.parametrize("seed", range(6))
def test_kernels_agree_on_their_tiles(seed):
    rng = np.random.default_rng(seed)
    given = rng.standard_normal(rng.choice([1, 3, 32, 64], 3), np.float32)
    chain = [(Node(given.shape, DType.F32), given)]
    for _ in range(4):
        chain.append(step(rng, *chain[-1]))
    run = Account(Settings("wormhole", top_k=1))
    (result,) = Model([chain[-1][0]], replace(run.style, fused=False)).run(run, {chain[0][0]: given})
    np.testing.assert_allclose(result, chain[-1][1], rtol=5e-3, atol=5e-3)
    assert run.retiled == 0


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
