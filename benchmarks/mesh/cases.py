"""The workloads: TileLoom's paper suite, a suite of what people run, and seeded random GEMMs."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from ml_dtypes import bfloat16
from triton import cdiv, next_power_of_2

import tilewright as tw
from benchmarks.mesh import kernels
from examples import attention as attention_example
from examples import decode as decode_example
from examples import mamba as mamba_example
from examples.matmul import matmul


@dataclass(frozen=True)
class Case:
    family: str
    name: str
    launch: Callable[[], None]
    """Makes the case's launches."""
    shapes: tuple[tuple[int, int, int, int], ...] = ()
    """For each launch that is a matmul: its batch, M, K and N."""
    tensors: Mapping[str, str] = field(default_factory=dict)
    tuned: Callable[[int], Iterable[Callable[[], None]]] | None = None
    """Given the number of cores: the same work with other block sizes, or by kernels whose author split it."""

    def variants(self, cores: int) -> Iterable[Callable[[], None]]:
        return self.tuned(cores) if self.tuned else [self.launch]

    def __str__(self) -> str:
        return f"{self.family} {self.name}"


def tensor(*shape: int, dtype: type = bfloat16) -> tw.Tensor:
    return tw.Tensor(shape, dtype)


def gemm(m: int, k: int, n: int, batch: int = 1, dtype: type = bfloat16, family: str = "gemm") -> Case:
    def launch() -> None:
        a, b, c = (tensor(*(batch,) * (batch > 1), *shape, dtype=dtype) for shape in ((m, k), (k, n), (m, n)))
        if batch > 1:
            kernels.batched_matmul[cdiv(m, 64), cdiv(n, 64), batch](a, b, c, m, n, k, 64)
        else:
            matmul(a, b, c)

    name = f"{batch} of " * (batch > 1) + f"{m}x{k}x{n}" + " fp32" * (dtype is np.float32)
    return Case(family, name, launch, ((batch, m, k, n),))


def attention(batch: int, heads: int, kv_heads: int, length: int, size: int, causal: bool = False) -> Case:
    def launch(rows: int, keys: int) -> None:
        q, k, v, out = (tensor(batch, count, length, size) for count in (heads, kv_heads, kv_heads, heads))
        attention_example.attention(q, k, v, out, causal, rows, keys)

    def tuned(cores: int) -> Iterator[Callable[[], None]]:
        """Without a mask, the planner chooses the rows, and more keys a trip are better for as long as they fit."""
        unmasked = [(32, 512)] if size <= 128 else [(32, 128), (32, 64)]
        yield from (partial(launch, *blocks) for blocks in ([(128, 128), (256, 256)] if causal else unmasked))

    name, block = f"{batch}x{heads}x{length}x{size}", 128 if size <= 256 else 64
    return Case("causal" if causal else "attention", name, partial(launch, block, block), tuned=tuned)


def decode(batch: int, heads: int, kv_heads: int, length: int, size: int, unequal: bool = False) -> Case:
    def launch(splits: int = 1) -> None:
        shapes = (batch, heads, size), *[(batch, kv_heads, length, size)] * 2, (batch, heads, size)
        q, k, v, out = (np.zeros(shape, bfloat16) if unequal else tensor(*shape) for shape in shapes)
        lengths = np.random.default_rng(0).integers(length // 8, length + 1, batch, np.int32) if unequal else None
        if splits > 1:
            decode_example.split_decode(q, k, v, out, lengths, splits)
        else:
            decode_example.decode(q, k, v, out, lengths)

    def tuned(cores: int) -> Iterator[Callable[[], None]]:
        filling = next_power_of_2(cdiv(cores, batch * kv_heads))
        yield from (partial(launch, splits) for splits in {max(filling // 2, 1), filling, 2 * filling})

    return Case("decode", f"{batch}x{heads}/{kv_heads}x{length}x{size}" + " unequal" * unequal, launch, tuned=tuned)


def mamba(length: int, heads: int, groups: int, chunk: int) -> Case:
    def launch() -> None:
        inputs = [tensor(*shape) for shape in mamba_example.shapes(2, length, heads, groups, chunk, 128, 128)]
        mamba_example.chunk_scan(*inputs, tensor(*inputs[1].shape))

    return Case("mamba", f"{length}x{heads}/{groups}x{chunk}", launch)


def row_kernel(family: str, rows: int, columns: int) -> Case:
    def launch() -> None:
        weight = [tensor(columns)] * (family == "rms_norm")
        arguments = tensor(rows, columns), *weight, tensor(rows, columns), columns, next_power_of_2(columns)
        getattr(kernels, family)[(rows,)](*arguments)

    return Case(family, f"{rows}x{columns}", launch)


def gated_mlp(tokens: int, size: int = 4096, hidden: int = 14336) -> Case:
    def launch() -> None:
        weights, middle = [tensor(size, hidden) for _ in range(2)], tensor(tokens, hidden)
        grid = cdiv(tokens, 64), hidden // 64
        kernels.gated_matmul[grid](tensor(tokens, size), *weights, middle, tokens, hidden, size, 64)
        matmul(middle, tensor(hidden, size), tensor(tokens, size))

    return Case("mlp", f"{tokens}x{size}x{hidden}", launch, ((1, tokens, size, hidden), (1, tokens, hidden, size)))


def paper() -> Iterator[Case]:
    sizes = (256, 2048, 16384)
    yield from (gemm(m, k, n) for m, n, k in itertools.product(sizes, repeat=3) if m >= n)
    for heads, length in itertools.product((64, 128), (1024, 2048, 4096, 8192, 16384)):
        yield from (attention(16384 // length, heads, heads, length, size) for size in (64, 128, 65536 // heads))
    yield from (decode(batch, 32, 1, length, 64) for batch in (8, 16, 24) for length in (1024, 2048, 4096))
    yield from itertools.starmap(mamba, ((1024, 32, 4, 128), (2048, 64, 8, 256), (4096, 64, 2, 128)))


def in_the_field() -> Iterator[Case]:
    shapes = ((1, 4096, 14336), (8, 4096, 14336), (32, 4096, 14336), (32, 14336, 4096), (32, 2880, 5760, 4))
    tokens = [gemm(*shape, family="token") for shape in shapes]
    yield from tokens
    for case, kind in itertools.product(tokens[2:4], ("bfp8", "bfp4")):
        yield replace(case, family="sharded", name=f"{case.name} {kind}", tensors={"b_ptr": f"{kind},dram-width"})
    shapes = ((512, 4096, 6656), (1024, 5376, 5376), (128, 2048, 2048), (5376, 288, 288), (197, 197, 64, 60))
    yield from (gemm(*shape, family="prefill") for shape in (*shapes, (2048, 512, 512, 1, np.float32)))
    yield from (gemm(*shape, family="gradient") for shape in ((128, 32768, 128), (768, 16384, 768)))
    yield from (attention(1, 32, 8, length, 128, causal=True) for length in (512, 4096, 3000))
    yield from (decode(1, 32, 8, 32768, 128), decode(32, 32, 8, 2048, 128, unequal=True))
    yield from (row_kernel(name, *shape) for name in ("softmax", "rms_norm") for shape in ((4096, 4096), (8, 131072)))
    yield from map(gated_mlp, (32, 2048))


def random_shapes(seed: int = 0) -> Iterator[Case]:
    """Each side is drawn evenly on a logarithmic scale from 32 to 8192, and half of them are whole tiles."""
    random = np.random.default_rng(seed)
    for _ in range(50):
        sides, steps = 2 ** random.uniform(5, 13, 3), random.choice([1, 32], 3)
        yield gemm(*(int(side // step * step) for side, step in zip(sides, steps, strict=True)), family="random")


def sample() -> Iterator[Case]:
    """A case or two of each kind, and the quicker ones to simulate."""
    names = (
        "gemm 256x16384x256", "gemm 2048x2048x256", "gemm 2048x2048x2048", "gemm 16384x256x2048",
        "attention 16x64x1024x64", "decode 16x32/1x2048x64", "mamba 1024x32/4x128", "token 32x4096x14336",
        "sharded 32x14336x4096 bfp4", "prefill 5376x288x288", "gradient 128x32768x128", "causal 1x32x3000x128",
        "softmax 8x131072", "rms_norm 4096x4096",
    )  # fmt: skip
    return (case for case in (*paper(), *in_the_field()) if str(case) in names)


SUITES = {
    "paper": paper,
    "field": in_the_field,
    "sample": sample,
    "random": random_shapes,
    "fitting": partial(random_shapes, 1),
}
