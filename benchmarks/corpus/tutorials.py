"""Triton's tutorials 01 to 09. Loading one also runs its own checks, but not its sweeps of benchmarks."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from benchmarks.corpus.cases import Call, Case, Inputs

HALF, SINGLE = {"dtype": torch.float16}, {"dtype": torch.float32}


def _attention(m: Any, s: Inputs, *, causal: bool, grad: bool) -> Call:
    expected = partial(functional.scaled_dot_product_attention, is_causal=causal, scale=0.125)
    return lambda *qkv: m.attention(*qkv, causal, 0.125, False), expected, *s.heads(grad=grad, **HALF)


def _layer_norm(m: Any, s: Inputs, *, grad: bool) -> Call:
    x, weight, bias = s.matrix(grad=grad, **HALF), s.row(grad=grad, **HALF), s.row(grad=grad, **HALF)
    return m.layer_norm, functional.layer_norm, x, s.shape[1:], weight, bias, 1e-5


def _seeded_dropout(m: Any, s: Inputs) -> Call:
    """torch has other random numbers, so compare what is kept, and the share of it to one decimal."""

    def kept(x: torch.Tensor) -> Any:
        out = m.seeded_dropout(x, 0.3, 123)
        return torch.where(out == 0, x / 0.7, out), (out != 0).float().mean().round(decimals=1)

    return kept, lambda x: (x / 0.7, torch.tensor(0.7)), s.matrix(**SINGLE)


def _asin(m: Any, s: Inputs) -> Call:
    def asin(x: torch.Tensor) -> torch.Tensor:
        m.asin_kernel[(-(-x.numel() // 1024),)](x, out := torch.empty_like(x), x.numel(), BLOCK_SIZE=1024)
        return out

    return asin, torch.asin, torch.rand(s.shape)


def _grouped(m: Any, s: Inputs) -> Call:
    a, b = ([s.normal(size, size, **HALF) for size in s.size((256, 128), (1024, 512, 256, 128))] for _ in "ab")
    return m.group_gemm_fn, lambda a, b: list(map(torch.matmul, a, b)), a, b


def _transposed(function: Callable[..., Any], s: Inputs) -> Call:
    return lambda a, b: function(a, b.T.contiguous(), False), torch.matmul, *s.operands(**HALF)


_CALLS: dict[str, dict[str, Callable[[Any, Inputs], Call]]] = {
    "01-vector-add": {"add": lambda m, s: (m.add, torch.add, s.matrix(**SINGLE), s.matrix(**SINGLE))},
    "02-fused-softmax": {"softmax": lambda m, s: (m.softmax, lambda x: x.softmax(1), s.matrix(**SINGLE))},
    "03-matrix-multiplication": {
        "matmul": lambda m, s: (m.matmul, torch.matmul, *s.operands(**HALF)),
        "leaky_relu": lambda m, s: (
            partial(m.matmul, activation="leaky_relu"),
            lambda a, b: functional.leaky_relu(a @ b),
            *s.operands(**HALF),
        ),
        "fp8": lambda m, s: (m.matmul, torch.matmul, *s.operands(dtype=torch.float8_e5m2)),
    },
    "04-low-memory-dropout": {
        "dropout": lambda m, s: (
            m.dropout,
            lambda x, keep, p: x * keep / (1 - p),
            *(s.matrix(**SINGLE), (s.matrix() > 0).int(), 0.5),
        ),
        "seeded": _seeded_dropout,
    },
    "05-layer-norm": {"forward": partial(_layer_norm, grad=False), "backward": partial(_layer_norm, grad=True)},
    "06-fused-attention": {
        "forward": partial(_attention, causal=False, grad=False),
        "causal": partial(_attention, causal=True, grad=False),
        "backward": partial(_attention, causal=False, grad=True),
        "causal_backward": partial(_attention, causal=True, grad=True),
    },
    "07-extern-functions": {"asin": _asin},
    "08-grouped-gemm": {"grouped": _grouped},
    "09-persistent-matmul": {
        "matmul": lambda m, s: (m.matmul, torch.matmul, *s.operands(**HALF)),
        "persistent": lambda m, s: (m.matmul_persistent, torch.matmul, *s.operands(**HALF)),
        "tma": lambda m, s: _transposed(m.matmul_tma, s),
        "tma_persistent": lambda m, s: _transposed(m.matmul_tma_persistent, s),
        "descriptor_persistent": lambda m, s: _transposed(m.matmul_descriptor_persistent, s),
    },
}

CASES = [
    Case(f"tutorials/{script[:2]}-{name}", f"triton/python/tutorials/{script}.py", call)
    for script, calls in _CALLS.items()
    for name, call in calls.items()
]
