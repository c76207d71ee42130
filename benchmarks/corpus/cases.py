"""What a case is, the inputs it draws, and how its results are judged."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

TOLERANCES = {torch.bfloat16: 2e-2, torch.float16: 5e-3, torch.float32: 1e-4}
"""Relative error allowed, by the narrowest type among a case's tensors. TF32 has the precision of fp16."""


@dataclass(frozen=True)
class Inputs:
    """Draws a case's tensors. Small sizes are ragged wherever the kernel allows."""

    realistic: bool

    def size(self, small: Any, realistic: Any) -> Any:
        return realistic if self.realistic else small

    def normal(self, *shape: int, dtype: torch.dtype = torch.bfloat16, grad: bool = False) -> torch.Tensor:
        return torch.randn(shape).to(dtype).requires_grad_(grad)

    @property
    def shape(self) -> tuple[int, int]:
        return self.size((70, 200), (2048, 2048))

    def matrix(self, **options: Any) -> torch.Tensor:
        return self.normal(*self.shape, **options)

    def row(self, **options: Any) -> torch.Tensor:
        return self.normal(self.shape[1], **options)

    def operands(self, *batch: int, **options: Any) -> tuple[torch.Tensor, torch.Tensor]:
        m, k, n = self.size((72, 96, 136), (512, 512, 512) if batch else (1024, 1024, 1024))
        return self.normal(*batch, m, k, **options), self.normal(*batch, k, n, **options)

    def heads(self, **options: Any) -> list[torch.Tensor]:
        """Queries, keys and values, as (batch, heads, length, head size)."""
        return [self.normal(*self.size((1, 2, 256, 64), (2, 8, 1024, 64)), **options) for _ in "qkv"]

    def labels(self) -> torch.Tensor:
        """A column for each row of a matrix."""
        return torch.randint(self.shape[1], self.shape[:1])


Call = Sequence[Any]
"""The function under test, a torch function that should agree with it, and then the arguments of both.

The gradients of the arguments that require one are compared too.
"""


@dataclass(frozen=True)
class Case:
    name: str
    module: str
    """A module to import, or the path of a script within the folder of sources."""
    call: Callable[[Any, Inputs], Call]


def outputs(function: Callable[..., Any], arguments: Sequence[Any], *, widen: bool) -> list[torch.Tensor]:
    """A function's results, then its arguments' gradients. It works on copies, in fp32 if `widen`."""

    def copy(value: Any) -> Any:
        if isinstance(value, list):
            return [copy(item) for item in value]
        if not isinstance(value, torch.Tensor):
            return value
        dtype = torch.float32 if widen and value.is_floating_point() else value.dtype
        return value.detach().to("cuda", dtype, copy=True).requires_grad_(value.requires_grad)

    copies = [copy(value) for value in arguments]
    results = list(_tensors(function(*copies)))
    if leaves := [tensor for tensor in _tensors(copies) if tensor.requires_grad]:
        seed = torch.randn(results[0].shape, generator=torch.Generator().manual_seed(1)).bfloat16()
        results[0].backward(seed.to(results[0].dtype))
        results += [leaf.grad for leaf in leaves]
    return [result.detach() for result in results]


def tolerance(values: Sequence[Any], *, multiplies: bool) -> float:
    dtypes = {tensor.dtype for tensor in _tensors(values)} | {torch.float16 if multiplies else torch.float32}
    return max(TOLERANCES.get(dtype, 0) for dtype in dtypes)


def disagreement(actual: Sequence[torch.Tensor], expected: Sequence[torch.Tensor], allowed: float) -> str | None:
    """Integers must be equal. Floats must be close in norm, and no element far off against the largest."""
    for place, (found, wanted) in enumerate(zip(actual, expected, strict=True)):
        if found.shape != wanted.shape:
            return f"result {place} has shape {tuple(found.shape)}, not {tuple(wanted.shape)}"
        exact, found, wanted = not wanted.is_floating_point(), found.double(), wanted.double()
        if torch.equal(found, wanted):
            continue
        if exact:
            return f"{int((found != wanted).sum())} of the {wanted.numel()} integers of result {place} differ"
        overall, worst = (found - wanted).norm() / wanted.norm(), (found - wanted).abs().max() / wanted.abs().max()
        if not (overall <= allowed and worst <= 2 * allowed):
            return f"result {place} is off by {overall:.1e} in norm and {worst:.1e} at worst; {allowed:.0e} is allowed"
    return None


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _tensors(item)
