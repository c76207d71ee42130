"""What Triton calls to launch a compiled kernel: it makes the kernel IR, once, and a `Launch` each time."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import triton

from tilewright.diagnostics import InputError, UnsupportedError
from tilewright.frontends.triton.addresses import Addressed, addressed_tensors, hidden_leaves
from tilewright.frontends.triton.arguments import adapt, as_scalar, as_tensor, leaves, slack, widen
from tilewright.frontends.triton.shapes import with_shapes_fixed
from tilewright.frontends.triton.translate import Source, translate
from tilewright.ir.dialect import BufferType, dtype_of
from tilewright.ir.dtypes import DType
from tilewright.ir.launch import Argument, Kernel, Launch
from tilewright.ir.passes import PASSES, run_passes
from tilewright.ir.reach import loads_outside
from tilewright.ir.text import format_ir
from tilewright.ir.tle.dialect import is_extended
from tilewright.ir.tle.lowering import lower
from tilewright.ir.verifier import verify

PIPELINE = ("close-inductions", "cse", "mask-writebacks", "dce")


class Launcher:
    def __init__(self, source: Any, warps: int) -> None:
        self.signature, self.warps = source.signature, warps
        self.variables = [parameter.name for parameter in source.fn.params if not parameter.is_constexpr]
        self.unspecialised = {parameter.name for parameter in source.fn.params if parameter.do_not_specialize}

    def __call__(self, x: int, y: int, z: int, stream: Any, ttir: str, *rest: Any) -> None:
        """`rest` is two kinds of metadata, two profiling hooks and then every argument, constexprs included."""
        # Libraries that call a compiled kernel themselves may leave the constexprs out, as older Tritons had it.
        names = self.signature if len(rest[4:]) == len(self.signature) else self.variables
        given = zip(((name, self.signature[name]) for name in names), map(adapt, rest[4:]), strict=True)
        flat = [leaf for (name, kind), value in given for leaf in leaves(name, kind, value)]
        driver = triton.runtime.driver.active
        addressed = list(addressed_tensors(flat, list(driver.exposed.values()))) if "tt.int_to_ptr" in ttir else []
        hidden = [leaf for place, (_, array) in enumerate(addressed) for leaf in hidden_leaves(place, array)]
        unspecialised = [leaf for leaf in flat if leaf[0].partition(".")[0] in self.unspecialised] + hidden
        flat += hidden
        descriptors = {name: value for name, kind, value in flat if kind.startswith("tensordesc")}
        source = Source(
            ttir,
            tuple(name for name, _, _ in flat),
            frozenset(name for name, descriptor in descriptors.items() if descriptor.padding == "nan"),
            tuple(tensor for tensor, _ in addressed),
        )
        dynamic = frozenset(name for name, kind, _ in unspecialised if kind[0] != "*" and name not in descriptors)
        kernel = _make_kernel(source, dynamic)
        if addressed and any(dtype_of(kernel.op.arguments[name]) is DType.I64 for name in kernel.written):
            anywhere = tuple(Addressed(tensor.dtype) for tensor in source.addressed)
            kernel = _make_kernel(replace(source, addressed=anywhere), dynamic)
        for name, descriptor in descriptors.items():
            if getattr(descriptor, "round_f32_to_tf32", False):
                message = f"`{name}` asks for `round_f32_to_tf32`, which is not supported"
                raise UnsupportedError(message, kernel.location, hint="leave it out: `tl.dot` rounds its own operands")
        values = {name: value.base if name in descriptors else value for name, _, value in flat}
        launch = Launch(kernel, (x, y, z), _arguments(kernel, values))
        if getattr(driver.device, "is_gpu", False):
            launch = replace(launch, kernel=replace(kernel, digest=f"{kernel.digest}/{self.warps}", warps=self.warps))
        elif _is_extended(kernel) and all(launch.grid):
            launch = lower(launch)
        else:
            launch = with_shapes_fixed(launch)
        driver.submit(_with_what_it_reads(launch, values))


@lru_cache(maxsize=1024)
def _is_extended(kernel: Kernel) -> bool:
    return is_extended(kernel.op)


def _with_what_it_reads(launch: Launch, values: dict[str, Any]) -> Launch:
    """Where a kernel reads beyond a view, give it that side of the view's allocation too."""
    arrays = {name: array for name, array in launch.arguments.items() if isinstance(array, np.ndarray) and array.size}
    spare = {name: room for name, array in arrays.items() if name in values and any(room := slack(values[name], array))}
    if not (spare and launch.has_contents and all(launch.grid)) or _is_extended(launch.kernel):
        return launch
    wider = {}
    for name, (below, above) in loads_outside(launch, spare).items():
        if below and spare[name][0] and name in launch.kernel.written:
            message = f"the kernel reads ahead of the view `{name}`, and writes to it too, which is not supported"
            raise UnsupportedError(message, launch.kernel.location, hint="mask the load, or pass the whole tensor")
        if any(extra := (below * spare[name][0], above * spare[name][1])):
            wider[name] = widen(arrays[name], *extra)
    return replace(launch, arguments={**launch.arguments, **wider})


@lru_cache(maxsize=1024)
def _make_kernel(source: Source, dynamic: frozenset[str]) -> Kernel:
    def stages() -> Sequence[tuple[str, str]]:
        op = translate(source)
        texts = [("ttir", source.ttir), ("translate", format_ir(op))]
        for name in PIPELINE:
            run_passes(op, [name])
            texts.append((name, format_ir(op)))
        return texts

    op = translate(source)
    for name in PIPELINE:
        PASSES[name](op)
    verify(op)  # Only once, for speed: `stages` verifies after each pass.
    return Kernel(op, hashlib.sha256(f"{sorted(dynamic)}{format_ir(op)}".encode()).hexdigest(), dynamic, stages)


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
