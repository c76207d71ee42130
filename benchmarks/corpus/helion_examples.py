"""Helion's examples, each with its own configuration or else the tuner's."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from benchmarks.corpus.cases import Call, Case, Inputs

SINGLE = {"dtype": torch.float32}


def _jagged(s: Inputs) -> tuple[torch.Tensor, torch.Tensor]:
    """Rows of features, and where each sequence of them starts."""
    offsets = functional.pad(torch.randint(1, 64, (s.size(8, 512),)).cumsum(0), (1, 0))
    return s.normal(int(offsets[-1]), s.size(24, 128), **SINGLE), offsets


def _jagged_mean(m: Any, s: Inputs) -> Call:
    data, offsets = _jagged(s)
    counts = torch.randint(1, data.size(1) + 1, (len(offsets) - 1,), dtype=torch.int32)
    return m.jagged_mean_kernel, m.reference_jagged_mean_kernel_pytorch, data, offsets, counts, data.size(1)


def _mamba(s: Inputs) -> dict[str, torch.Tensor]:
    batch, chunks, size, heads, groups, width, state = s.size((1, 2, 64, 4, 2, 32, 32), (2, 8, 128, 32, 4, 128, 128))
    return {
        "cb": s.normal(batch, chunks, groups, size, size),
        "x": s.normal(batch, chunks * size, heads, width),
        "dt": torch.rand(batch, heads, chunks, size).bfloat16(),
        "a": (-0.03 * torch.rand(batch, heads, chunks, size).cumsum(-1)).bfloat16(),
        "c": s.normal(batch, chunks * size, groups, state),
        "states": s.normal(batch, chunks, heads, width, state),
        "d": s.normal(heads),
    }


def _gated_delta(m: Any, s: Inputs) -> Call:
    shape = s.size((1, 128, 2, 32), (2, 1024, 8, 64))
    k, w = (functional.normalize(s.normal(*shape), dim=-1) * 0.5 for _ in "kw")
    g = -0.02 * torch.rand(shape[:3]).cumsum(1)
    return m.helion_gdn_fwd_h, m.ref_gdn_fwd_h, k, w, s.normal(*shape), g, 64


def _experts(m: Any, s: Inputs) -> Call:
    tokens, depth, width, experts = s.size((100, 48, 40, 5), (1024, 512, 256, 32))
    return (
        lambda *args: m.moe_matmul_ogs(*m.moe_matmul_ogs_helion_kernel_args_gen(*args)),
        m.moe_matmul_ogs_reference,
        *(s.normal(tokens, depth), s.normal(experts, depth, width), torch.randint(experts, (tokens,))),
    )


def _grouped(m: Any, s: Inputs) -> Call:
    a, b = s.operands()
    groups = [a[: len(a) // 3], a[len(a) // 3 :]]
    return m.grouped_gemm_jagged_example, lambda a, b: torch.cat(a) @ b[0], groups, [b, b]


def _int4(m: Any, s: Inputs) -> Call:
    a, b = s.operands()
    b = torch.randint(-8, 8, b.shape, dtype=torch.int8)
    return lambda a, b: m.matmul_bf16_int4(a, m._pack_int4_matrix(b)), lambda a, b: a @ b.float(), a, b


def _int16(m: Any, s: Inputs) -> Call:
    a, b = s.operands()
    return m.bf16xint16_gemm, lambda a, b: a @ b.float(), a, torch.randint(-999, 999, b.shape, dtype=torch.int16)


def _dropout(m: Any, s: Inputs) -> Call:
    """torch has other random numbers, so compare what is kept, and the share of it to one decimal."""

    def kept(x: torch.Tensor) -> Any:
        out = m.low_mem_dropout(0.3, x, 123)
        return torch.where(out == 0, x / 0.7, out), (out != 0).float().mean().round(decimals=1)

    return kept, lambda x: (x / 0.7, torch.tensor(0.7)), s.matrix(**SINGLE).flatten()


def _matmul_layernorm(m: Any, s: Inputs) -> Call:
    a, b = s.operands()
    return m.matmul_layernorm, m.matmul_layernorm_pytorch, a, b, s.normal(b.size(1)), s.normal(b.size(1))


def _gather_gemv(m: Any, s: Inputs) -> Call:
    size = s.size(96, 2048)
    chosen = torch.randint(4, (2,), dtype=torch.int32)
    return m.gather_gemv, lambda w, chosen, x: w[chosen] @ x, s.normal(4, size, size), chosen, s.normal(size)


def _squeeze(m: Any, s: Inputs) -> Call:
    x, a = s.operands(**SINGLE)
    b = torch.randn(a.shape[::-1]) / a.size(1)
    return m.squeeze_and_excitation_net, m.squeeze_and_excitation_net_pytorch, x, a / a.size(0) ** 0.5, b


def _logs(s: Inputs) -> torch.Tensor:
    return s.matrix(**SINGLE).log_softmax(1)


_CALLS: dict[str, Callable[[Any, Inputs], Call]] = {
    "add": lambda m, s: (m.add, torch.add, s.matrix(), s.matrix()),
    "attention": lambda m, s: (lambda *qkv: m.attention(*qkv)[0], functional.scaled_dot_product_attention, *s.heads()),
    "batch_softmax": lambda m, s: (m.batch_softmax, lambda x: x.softmax(-1), s.operands(8)[0]),
    "bf16xint16_gemm": _int16,
    "bmm": lambda m, s: (m.bmm, torch.bmm, *s.operands(4)),
    "broadcast_matmul": lambda m, s: (m.broadcast_matmul, torch.matmul, s.operands(4)[0], s.operands(1)[1][0]),
    "concatenate": lambda m, s: (m.concat2d_dim1, lambda *xs: torch.cat(xs, 1), s.matrix(), s.matrix()),
    "cross_entropy": lambda m, s: (m.cross_entropy, functional.cross_entropy, s.matrix(**SINGLE), s.labels()),
    "embedding": lambda m, s: (m.embedding, functional.embedding, torch.randint(s.shape[0], (64, 32)), s.matrix()),
    "exp": lambda m, s: (m.exp, torch.exp, s.matrix(grad=True, **SINGLE)),
    "fp8_gemm": lambda m, s: (m.fp8_gemm, torch.matmul, *s.operands(dtype=torch.float8_e4m3fn)),
    "gather_gemv": _gather_gemv,
    "gdn_fwd_h": _gated_delta,
    "geglu": lambda m, s: (
        m.geglu_autograd,
        lambda a, b: functional.gelu(a, approximate="tanh") * b,
        *(s.matrix(grad=True), s.matrix(grad=True)),
    ),
    "grouped_gemm": _grouped,
    "int4_gemm": _int4,
    "jagged_dense_add": lambda m, s: (
        m.jagged_dense_add_2d,
        m.jagged_dense_add_2d_reference,
        *(*m.random_jagged_2d(*s.shape), s.matrix(**SINGLE)),
    ),
    "jagged_layer_norm": lambda m, s: (
        m.jagged_layer_norm_kernel,
        m.reference_jagged_layer_norm_pytorch,
        *(*_jagged(s), 1e-6),
    ),
    "jagged_mean": _jagged_mean,
    "jagged_softmax": lambda m, s: (m.jagged_softmax_kernel, m.reference_jagged_softmax_pytorch, *_jagged(s)),
    "jagged_sum": lambda m, s: (m.jagged_sum_kernel, m.reference_jagged_sum_kernel_pytorch, *_jagged(s)),
    "jsd": lambda m, s: (m.HelionJSD(), m.TorchJSDBaseline(), _logs(s), _logs(s)),
    "kl_div": lambda m, s: (
        m.HelionKLDivLoss(),
        partial(functional.kl_div, reduction="batchmean"),
        *(_logs(s), _logs(s).exp()),
    ),
    "layer_norm": lambda m, s: (
        m.layer_norm,
        functional.layer_norm,
        *(s.matrix(grad=True), [s.shape[1]], s.row(grad=True), s.row(grad=True), 1e-5),
    ),
    "long_sum": lambda m, s: (m.longsum_manual, m.baseline_sum, s.normal(4, s.size(40000, 130000), **SINGLE)),
    "low_mem_dropout": _dropout,
    "mamba2_chunk_scan": lambda m, s: (m.helion_mamba2_chunk_scan_kernel, m.ref_chunk_scan, *_mamba(s).values()),
    "mamba2_chunk_state": lambda m, s: (
        m.helion_mamba2_chunk_state_kernel,
        m.ref_chunk_state,
        *map(_mamba(s).get, ("c", "x", "dt", "a")),
    ),
    "matmul": lambda m, s: (m.matmul, torch.matmul, *s.operands()),
    "matmul_layernorm": _matmul_layernorm,
    "matmul_split_k": lambda m, s: (
        m.matmul_split_k,
        torch.matmul,
        *(s.normal(64, s.size(1024, 32768), **SINGLE), s.normal(s.size(1024, 32768), 64, **SINGLE)),
    ),
    "moe_matmul_ogs": _experts,
    "rms_norm": lambda m, s: (m.rms_norm, m.rms_norm_pytorch, s.matrix(grad=True), s.row(grad=True), 1e-5),
    "segment_reduction": lambda m, s: (
        m.segmented_reduction_helion,
        m.segmented_reduction_pytorch,
        *(torch.randint(20, s.shape[:1]).sort()[0], s.matrix(**SINGLE), 20),
    ),
    "softmax": lambda m, s: (m.softmax_fwd_bwd, lambda x: x.softmax(1), s.matrix(grad=True)),
    "squeeze_and_excitation_net": _squeeze,
    "sum": lambda m, s: (m.sum_kernel, lambda x: x.sum(1), s.matrix(**SINGLE)),
    "swiglu": lambda m, s: (m.swiglu, lambda a, b: functional.silu(a) * b, s.matrix(grad=True), s.matrix(grad=True)),
    "welford": lambda m, s: (m.welford, m.eager_layer_norm, s.row(**SINGLE), s.row(**SINGLE), s.matrix(**SINGLE)),
}

CASES = [Case(f"helion/{name}", f"helion/examples/{name}.py", call) for name, call in _CALLS.items()]
