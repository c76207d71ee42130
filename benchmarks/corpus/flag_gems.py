"""Operators of FlagGems, called directly, against the torch operators that they replace."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from benchmarks.corpus.cases import Call, Case, Inputs


def _distinct(s: Inputs) -> torch.Tensor:
    """A matrix with no ties in any row."""
    return torch.rand(s.shape).argsort(1).float()


def _columns(s: Inputs) -> torch.Tensor:
    return _distinct(s)[:, :48].long().contiguous()


def _images(s: Inputs) -> torch.Tensor:
    return s.normal(*s.size((2, 16, 12, 12), (8, 64, 56, 56)))


def _group_norm(g: Any, s: Inputs) -> Call:
    x = _images(s)
    return (
        lambda x, weight, bias: g.group_norm(x, weight, bias, *x.shape[:2], x[0, 0].numel(), 4)[0],
        lambda x, weight, bias: functional.group_norm(x, 4, weight, bias),
        *(x, s.normal(x.size(1)), s.normal(x.size(1))),
    )


def _convolution(g: Any, s: Inputs) -> Call:
    x = _images(s)
    return g.conv2d, functional.conv2d, x, s.normal(32, x.size(1), 3, 3), None, 1, 1


def _addmm(g: Any, s: Inputs) -> Call:
    a, b = s.operands()
    return g.addmm, torch.addmm, s.normal(b.size(1)), a, b


def _dropout(g: Any, s: Inputs) -> Call:
    """torch has other random numbers, so compare what is kept, and the share of it to one decimal."""

    def kept(x: torch.Tensor) -> Any:
        out, mask = g.dropout(x, 0.3)
        return torch.where(mask, out, out + x / 0.7), mask.float().mean().round(decimals=1)

    return kept, lambda x: (x / 0.7, torch.tensor(0.7)), s.matrix()


_CALLS: dict[str, Callable[[Any, Inputs], Call]] = {
    # Element by element
    "add": lambda g, s: (g.add, torch.add, s.matrix(), s.row()),
    "clamp": lambda g, s: (g.clamp, torch.clamp, s.matrix(), -0.5, 0.75),
    "div": lambda g, s: (g.true_divide, torch.div, s.matrix(), s.matrix().abs() + 1),
    "dropout": _dropout,
    "erf": lambda g, s: (g.erf, torch.erf, s.matrix(dtype=torch.float32)),
    "gelu": lambda g, s: (g.gelu, functional.gelu, s.matrix()),
    "gelu_and_mul": lambda g, s: (g.gelu_and_mul, lambda a, b: functional.gelu(a) * b, s.matrix(), s.matrix()),
    "masked_fill": lambda g, s: (g.masked_fill, torch.masked_fill, s.matrix(), s.matrix() > 0, 2.0),
    "pow": lambda g, s: (g.pow_tensor_scalar, torch.pow, s.matrix().abs(), 1.5),
    "sigmoid": lambda g, s: (g.sigmoid, torch.sigmoid, s.matrix()),
    "silu_and_mul": lambda g, s: (
        g.silu_and_mul,
        lambda a, b: functional.silu(a) * b,
        *(s.matrix(grad=True), s.matrix(grad=True)),
    ),
    "tanh": lambda g, s: (g.tanh, torch.tanh, s.matrix()),
    "where": lambda g, s: (g.where_self, torch.where, s.matrix() > 0, s.matrix(), s.matrix()),
    # Products
    "addmm": _addmm,
    "attention": lambda g, s: (
        partial(g.scaled_dot_product_attention, is_causal=True),
        partial(functional.scaled_dot_product_attention, is_causal=True),
        *s.heads(),
    ),
    "bmm": lambda g, s: (g.bmm, torch.bmm, *s.operands(4)),
    "conv2d": _convolution,
    "dot": lambda g, s: (g.dot, torch.dot, s.matrix().flatten(), s.matrix().flatten()),
    "mm": lambda g, s: (g.mm, torch.mm, *s.operands()),
    "mv": lambda g, s: (g.mv, torch.mv, s.matrix(), s.row()),
    "outer": lambda g, s: (g.outer, torch.outer, s.row(), s.row()),
    # Reductions and scans
    "amax": lambda g, s: (g.amax, torch.amax, s.matrix(), [1]),
    "any": lambda g, s: (g.any_dim, torch.any, s.matrix() > 2.7, 1),
    "argmax": lambda g, s: (g.argmax, torch.argmax, _distinct(s), 1),
    "count_nonzero": lambda g, s: (g.count_nonzero, torch.count_nonzero, s.matrix().relu(), 1),
    "cummax": lambda g, s: (g.cummax, torch.cummax, _distinct(s), 1),
    "cumsum": lambda g, s: (g.cumsum, torch.cumsum, s.matrix(), 1),
    "max": lambda g, s: (g.max_dim, torch.max, _distinct(s), 1),
    "mean": lambda g, s: (g.mean_dim, torch.mean, s.matrix(), [0]),
    "prod": lambda g, s: (g.prod_dim, torch.prod, 1 + s.matrix(dtype=torch.float32) / 64, 1),
    "sum": lambda g, s: (g.sum, torch.sum, s.matrix().abs()),
    "sum_dim": lambda g, s: (g.sum_dim, torch.sum, s.matrix(), [1]),
    "var_mean": lambda g, s: (g.var_mean, torch.var_mean, s.matrix(), [1]),
    "vector_norm": lambda g, s: (g.vector_norm, torch.linalg.vector_norm, s.matrix(), 2, [1]),
    # Normalisation and losses
    "cross_entropy": lambda g, s: (g.cross_entropy_loss, functional.cross_entropy, s.matrix(grad=True), s.labels()),
    "group_norm": _group_norm,
    "layer_norm": lambda g, s: (
        lambda *args: g.layer_norm(*args)[0],
        functional.layer_norm,
        *(s.matrix(), [s.shape[1]], s.row(), s.row()),
    ),
    "log_softmax": lambda g, s: (g.log_softmax, torch.log_softmax, s.matrix(), 1),
    "mse_loss": lambda g, s: (g.mse_loss, functional.mse_loss, s.matrix(), s.matrix()),
    "rms_norm": lambda g, s: (
        g.rms_norm,
        functional.rms_norm,
        *(s.matrix(grad=True), [s.shape[1]], s.row(grad=True), 1e-5),
    ),
    "softmax": lambda g, s: (g.softmax, torch.softmax, s.matrix(), 1),
    "softmax_columns": lambda g, s: (g.softmax, torch.softmax, s.matrix(), 0),
    # Moving and indexing
    "cat": lambda g, s: (g.cat, torch.cat, [s.matrix(), s.matrix()], 1),
    "embedding": lambda g, s: (g.embedding, lambda table, i: table[i], s.matrix(), torch.randint(s.shape[0], (4, 256))),
    "flip": lambda g, s: (g.flip, torch.flip, s.matrix(), [1]),
    "gather": lambda g, s: (g.gather, torch.gather, s.matrix(), 1, _columns(s)),
    "index_add": lambda g, s: (
        g.index_add,
        torch.index_add,
        *(s.matrix(dtype=torch.float32), 0, torch.randint(s.shape[0], s.shape[:1]), s.matrix(dtype=torch.float32)),
    ),
    "index_select": lambda g, s: (g.index_select, torch.index_select, s.matrix(), 1, s.labels()),
    "masked_select": lambda g, s: (g.masked_select, torch.masked_select, s.matrix(), s.matrix() > 0),
    "max_pool2d": lambda g, s: (lambda *args: g.max_pool2d_with_indices(*args)[0], torch.max_pool2d, _images(s), 2, 2),
    "nonzero": lambda g, s: (g.nonzero, torch.nonzero, s.matrix() > 1),
    "pad": lambda g, s: (g.constant_pad_nd, torch.constant_pad_nd, s.matrix(), [3, 5, 1, 2], 1.0),
    "scatter": lambda g, s: (g.scatter, torch.scatter, s.matrix(), 1, _columns(s), s.normal(s.shape[0], 48)),
    "sort": lambda g, s: (g.sort, torch.sort, _distinct(s)),
    "topk": lambda g, s: (g.topk, torch.topk, _distinct(s), 8),
    "triu": lambda g, s: (g.triu, torch.triu, s.matrix()),
    "upsample": lambda g, s: (g.upsample_nearest2d, functional.interpolate, _images(s), s.size([24, 24], [112, 112])),
}

CASES = [Case(f"flag_gems/{name}", "flag_gems", call) for name, call in _CALLS.items()]
