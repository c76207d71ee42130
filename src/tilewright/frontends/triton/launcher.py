"""What Triton calls to launch a compiled kernel: it makes the kernel IR, once, and a `Launch` each time."""

from __future__ import annotations

import hashlib
import operator
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import triton

from tilewright.diagnostics import InputError, UnsupportedError
from tilewright.frontends.triton.arguments import as_scalar, as_tensor, leaves
from tilewright.frontends.triton.translate import translate
from tilewright.ir.dialect import BufferType, dtype_of
from tilewright.ir.launch import Argument, Kernel, Launch
from tilewright.ir.passes import run_passes
from tilewright.ir.text import format_ir

PIPELINE = ("close-inductions", "cse", "dce")


class Launcher:
    def __init__(self, source: Any) -> None:
        self.signature = source.signature
        self.unspecialised = {parameter.name for parameter in source.fn.params if parameter.do_not_specialize}

    def __call__(self, x: Any, y: Any, z: Any, stream: Any, ttir: str, *rest: Any) -> None:
        """`rest` is two kinds of metadata, two profiling hooks and then every argument, constexprs included."""
        given = zip(self.signature.items(), rest[4:], strict=True)
        flat = [leaf for (name, kind), value in given for leaf in leaves(name, kind, value)]
        descriptors = {name: value for name, kind, value in flat if kind.startswith("tensordesc")}
        scalars = [name for name, kind, _ in flat if kind[0] != "*" and name not in descriptors]
        kernel = _make_kernel(
            ttir,
            tuple(name for name, _, _ in flat),
            frozenset(name for name, descriptor in descriptors.items() if descriptor.padding == "nan"),
            frozenset(name for name in scalars if name.partition(".")[0] in self.unspecialised),
        )
        for name, descriptor in descriptors.items():
            if getattr(descriptor, "round_f32_to_tf32", False):
                message = f"`{name}` asks for `round_f32_to_tf32`, which is not supported"
                raise UnsupportedError(message, kernel.location, hint="leave it out: `tl.dot` rounds its own operands")
        values = {name: value.base if name in descriptors else value for name, _, value in flat}
        triton.runtime.driver.active.submit(Launch(kernel, _grid(kernel, x, y, z), _arguments(kernel, values)))


@lru_cache(maxsize=1024)
def _make_kernel(ttir: str, names: tuple[str, ...], pad_with_nan: frozenset[str], dynamic: frozenset[str]) -> Kernel:
    def stages() -> Sequence[tuple[str, str]]:
        op = translate(ttir, names, pad_with_nan)
        texts = [("ttir", ttir), ("translate", format_ir(op))]
        for name in PIPELINE:
            run_passes(op, [name])
            texts.append((name, format_ir(op)))
        return texts

    op = translate(ttir, names, pad_with_nan)
    run_passes(op, PIPELINE)
    return Kernel(op, hashlib.sha256(f"{sorted(dynamic)}{format_ir(op)}".encode()).hexdigest(), dynamic, stages)


def _grid(kernel: Kernel, *sizes: Any) -> tuple[int, int, int]:
    try:
        x, y, z = map(operator.index, sizes)
        if min(x, y, z) >= 0 and max(x, y, z) < 2**31:
            return x, y, z
    except TypeError:
        pass
    message = f"the grid must be whole numbers from 0 to 2**31 - 1, but it is {sizes}"
    raise InputError(message, kernel.location, hint="`triton.cdiv(size, block)` counts the blocks that cover a size")


def _arguments(kernel: Kernel, values: dict[str, Any]) -> dict[str, Argument]:
    arguments: dict[str, Argument] = {}
    for name, parameter in kernel.op.arguments.items():
        if not isinstance(parameter.type, BufferType):
            arguments[name] = as_scalar(values[name], dtype_of(parameter))
        elif (tensor := as_tensor(values[name], dtype_of(parameter))) is not None:
            arguments[name] = tensor
        else:
            raise InputError(
                f"`{name}` is not a dense tensor of {dtype_of(parameter)} in this computer's memory",
                kernel.location,
                hint="pass a NumPy array, a CPU torch tensor or a `tilewright.Tensor`",
            )
    return arguments
