"""Layers of flash-linear-attention, most of them forward and backward, against their recurrences in torch."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from benchmarks.corpus.cases import Call, Case, Inputs

Tensor = torch.Tensor


def _recurrence(q: Tensor, k: Tensor, v: Tensor, g: Tensor | None = None, beta: Tensor | None = None) -> Tensor:
    """Linear attention, a token at a time. `g` is the log of the decay, and `beta` asks for the delta rule."""
    state, out = torch.zeros(q.size(0), q.size(2), q.size(3), v.size(3)), []
    for step in range(q.size(1)):
        key, value = k[:, step, :, :, None], v[:, step, :, None]
        if g is not None:
            state = state * g[:, step].exp().reshape(*state.shape[:2], -1, 1)
        if beta is not None:
            value = (value - key.mT @ state) * beta[:, step, :, None, None]
        state = state + key * value
        out.append((q[:, step, :, :, None] * state).sum(2))
    return torch.stack(out, 1) * q.size(3) ** -0.5


def _sequence(s: Inputs) -> Tensor:
    """(batch, length, heads, head size)"""
    return s.normal(*s.size((1, 100, 2, 32), (2, 1024, 8, 64)))


def _linear(function: Callable[..., Any], s: Inputs, *, gate: str = "", delta: bool = False) -> Call:
    q, k, v = _sequence(s), functional.normalize(_sequence(s), dim=-1), _sequence(s)
    extras = {}
    if gate:
        extras["g"] = functional.logsigmoid(torch.randn(q.shape if gate == "feature" else q.shape[:3])) / 8
    if delta:
        extras["beta"] = torch.rand(q.shape[:3]).bfloat16()

    def expected(q: Tensor, k: Tensor, v: Tensor, *values: Tensor) -> Tensor:
        return _recurrence(q, k, v, **dict(zip(extras, values, strict=True)))

    return function, expected, *(tensor.requires_grad_() for tensor in (q, k, v, *extras.values()))


def _retention(m: Any, s: Inputs) -> Call:
    def expected(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return _recurrence(q, k, v, torch.log1p(-(2.0 ** -(5 + torch.arange(q.size(2))))).expand(q.shape[:3]))

    return m.chunk_retention, expected, *(_sequence(s).requires_grad_() for _ in "qkv")


def _forward_gated_delta(m: Any, s: Inputs) -> Call:
    _, expected, *tensors = _linear(m.fused_recurrent_gated_delta_rule, s, gate="head", delta=True)
    return (
        lambda q, k, v, g, beta: m.fused_recurrent_gated_delta_rule(q, k, v, g=g, beta=beta),
        expected,
        *(tensor.detach() for tensor in tensors),
    )


def _hgrn(function: Callable[..., Any], s: Inputs) -> Call:
    def expected(x: Tensor, g: Tensor) -> Tensor:
        states = [x[:, 0]]
        for step in range(1, x.size(1)):
            states.append(states[-1] * g[:, step].exp() + x[:, step])
        return torch.stack(states, 1)

    x, g = _sequence(s).flatten(2), functional.logsigmoid(_sequence(s)).flatten(2)
    return function, expected, x.requires_grad_(), g.requires_grad_()


def _attention(m: Any, s: Inputs) -> Call:
    def expected(*qkv: Tensor) -> Tensor:
        heads = (tensor.transpose(1, 2) for tensor in qkv)
        return functional.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2)

    return m.parallel_attn, expected, *(_sequence(s).requires_grad_() for _ in "qkv")


def _rotary(m: Any, s: Inputs) -> Call:
    def expected(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        (a, b), cos, sin = x.chunk(2, -1), cos[:, None], sin[:, None]
        return torch.cat([a * cos - b * sin, a * sin + b * cos], -1)

    x = _sequence(s).requires_grad_()
    angles = s.normal(x.size(1), x.size(3) // 2)
    return m.rotary_embedding, expected, x, angles.cos(), angles.sin()


def _convolution(m: Any, s: Inputs) -> Call:
    def expected(x: Tensor, weight: Tensor) -> Tensor:
        return functional.conv1d(functional.pad(x.mT, (3, 0)), weight[:, None], groups=len(weight)).mT

    x = _sequence(s).flatten(2).requires_grad_()
    return m.causal_conv1d, expected, x, s.normal(x.size(2), 4, grad=True)


def _by_chunk(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor, int], Tensor]:
    return lambda x, size: torch.cat([function(chunk) for chunk in x.split(size, 1)], 1)


def _normalise(function: Callable[..., Tensor], x: Tensor, *parameters: Tensor) -> Tensor:
    return function(x, x.shape[-1:], *parameters, eps=1e-5)


_CALLS: dict[str, dict[str, Callable[[Any, Inputs], Call]]] = {
    "ops.linear_attn": {"chunk_linear_attn": lambda m, s: _linear(partial(m.chunk_linear_attn, normalize=False), s)},
    "ops.retention": {"chunk_retention": _retention},
    "ops.simple_gla": {
        "chunk_simple_gla": lambda m, s: _linear(m.chunk_simple_gla, s, gate="head"),
        "parallel_simple_gla": lambda m, s: _linear(m.parallel_simple_gla, s, gate="head"),
        "recurrent_simple_gla": lambda m, s: _linear(m.fused_recurrent_simple_gla, s, gate="head"),
    },
    "ops.gla": {
        "chunk_gla": lambda m, s: _linear(m.chunk_gla, s, gate="feature"),
        "recurrent_gla": lambda m, s: _linear(m.fused_recurrent_gla, s, gate="feature"),
    },
    "ops.delta_rule": {
        "chunk_delta_rule": lambda m, s: _linear(m.chunk_delta_rule, s, delta=True),
        "recurrent_delta_rule": lambda m, s: _linear(m.fused_recurrent_delta_rule, s, delta=True),
    },
    "ops.gated_delta_rule": {
        "chunk_gated_delta_rule": lambda m, s: _linear(m.chunk_gated_delta_rule, s, gate="head", delta=True),
        "recurrent_gated_delta_rule": _forward_gated_delta,
    },
    "ops.hgrn": {
        "chunk_hgrn": lambda m, s: _hgrn(m.chunk_hgrn, s),
        "recurrent_hgrn": lambda m, s: _hgrn(m.fused_recurrent_hgrn, s),
    },
    "ops.attn": {"parallel_attn": _attention},
    "ops.utils": {
        "local_cumsum": lambda m, s: (m.chunk_local_cumsum, _by_chunk(lambda x: x.cumsum(1)), _sequence(s), 64),
        "global_cumsum": lambda m, s: (m.chunk_global_cumsum, lambda x: x.cumsum(1), _sequence(s)),
        "mean_pooling": lambda m, s: (m.mean_pooling, _by_chunk(lambda x: x.mean(1, True)), _sequence(s), 32),
        "logsumexp": lambda m, s: (m.logsumexp_fwd, lambda x: x.logsumexp(-1), s.matrix()),
    },
    "modules.activations": {
        "swiglu": lambda m, s: (m.swiglu, lambda a, b: functional.silu(a) * b, *(s.matrix(grad=True) for _ in "ab")),
        "logsigmoid": lambda m, s: (m.logsigmoid, functional.logsigmoid, s.matrix(grad=True)),
    },
    "modules.layernorm": {
        "layer_norm": lambda m, s: (
            m.layer_norm,
            partial(_normalise, functional.layer_norm),
            *(s.matrix(grad=True), s.row(grad=True), s.row(grad=True)),
        ),
        "rms_norm": lambda m, s: (
            partial(m.rms_norm, bias=None),
            partial(_normalise, functional.rms_norm),
            *(s.matrix(grad=True), s.row(grad=True)),
        ),
    },
    "modules.l2norm": {"l2norm": lambda m, s: (m.l2norm, functional.normalize, s.matrix(grad=True))},
    "modules.fused_cross_entropy": {
        "cross_entropy": lambda m, s: (
            lambda *args: m.cross_entropy_loss(*args)[0],
            partial(functional.cross_entropy, reduction="none"),
            *(s.matrix(grad=True), s.labels()),
        )
    },
    "modules.rotary": {"rotary": _rotary},
    "modules.convolution": {"causal_conv1d": _convolution},
    "modules.token_shift": {
        "token_shift": lambda m, s: (
            m.token_shift,
            lambda x: functional.pad(x, (0, 0, 1, -1)) - x,
            _sequence(s).flatten(2).requires_grad_(),
        )
    },
}

CASES = [Case(f"fla/{name}", f"fla.{module}", call) for module, calls in _CALLS.items() for name, call in calls.items()]
