"""A launch as a Gluon module, and that module as a cubin."""

from __future__ import annotations

import hashlib
import linecache
import multiprocessing
import os
import re
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.experimental.gluon._runtime import GluonASTSource
from xdsl.dialects.builtin import UnknownLoc

from tilewright.hopper.cuda import compile_cuda
from tilewright.hopper.function import Function, Module
from tilewright.hopper.memory import Descriptor, MemoryPlan
from tilewright.hopper.primitives import TYPES
from tilewright.hopper.statements import Writer
from tilewright.ir import dialect as tw
from tilewright.ir.builder import Builder
from tilewright.ir.dtypes import DType
from tilewright.ir.launch import Launch
from tilewright.ir.native import natives_in
from tilewright.ir.tle import dialect as tle
from tilewright.ir.tle.promotion import drop_unread_stores

_HEADER = '''\
"""Written by Tilewright for one launch: its shapes, strides and grid are built in."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.extra import libdevice
from triton.experimental.gluon.language.nvidia.ampere import async_copy, mma_v2
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, mbarrier, tma, warpgroup_mma
from triton.language import PropagateNan
'''
_CALL = """\
@gl._core.builtin
def call_library(name, operands, _semantic=None):
    handles, kind = [operand.handle for operand in operands], operands[0].type
    call = _semantic.builder.create_extern_elementwise("", "", name.value, handles, kind.to_ir(_semantic.builder), True)
    return gl.tensor(call, kind)"""
_SIGNATURES = {DType.F8E4M3: "fp8e4nv", DType.F8E5M2: "fp8e5", DType.F16: "fp16", DType.F32: "fp32", DType.F64: "fp64"}
ALIGNMENT = 16


@dataclass(frozen=True)
class Binary:
    ptx: str
    cubin: bytes
    shared_bytes: int


@dataclass(frozen=True)
class Source:
    """The kernel takes the launch's memories, then its run-time scalars, then the descriptors."""

    text: str
    warps: int
    signature: dict[str, str]
    scalars: list[str]
    descriptors: list[Descriptor]
    copies: list[str]
    """A word on each asynchronous copy."""
    libraries: dict[str, str]
    """The LLVM IR of each CUDA function that it calls."""

    def compile(self) -> Binary | str:
        """The binary, or Triton's complaint. It works in a child process, for MLIR floods stderr when a pass fails."""
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
            return child.submit(self._compile_quietly).result()

    def _compile_quietly(self) -> Binary | str:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        try:
            kernel = self._compile()
        except (RuntimeError, triton.TritonError) as error:
            return str(error).strip().splitlines()[-1]
        return Binary(kernel.asm["ptx"], kernel.asm["cubin"], kernel.metadata.shared)

    def _compile(self) -> Any:
        file = f"<gluon {hashlib.sha256(self.text.encode()).hexdigest()[:16]}>"
        linecache.cache[file] = (len(self.text), None, self.text.splitlines(keepends=True), file)
        scope: dict[str, Any] = {"__name__": "kernel"}
        exec(compile(self.text, file, "exec"), scope)
        signature = dict(self.signature)
        for each in self.descriptors:
            kind, layout = _signature(each.buffer.dtype), eval(each.buffer.layout, scope)
            signature[each.name] = f"tensordesc<{kind}{list(each.buffer.shape)},{layout!r}>"
        aligned = {
            (n,): [["tt.divisibility", ALIGNMENT]] for n, kind in enumerate(signature.values()) if kind[0] == "*"
        }
        source = GluonASTSource(scope["kernel"], signature, attrs=aligned)
        with tempfile.TemporaryDirectory() as folder:
            paths = {name: str(Path(folder, f"{name}.ll")) for name in self.libraries}
            for name, text in self.libraries.items():
                Path(paths[name]).write_text(text)
            options = {"num_warps": self.warps, "enable_fp_fusion": True, "extern_libs": paths}
            return triton.compile(source, target=GPUTarget("cuda", 90, 32), options=options)


def _signature(dtype: DType) -> str:
    return _SIGNATURES.get(dtype, dtype.value)


def write_source(launch: Launch, *, narrow_copies: bool) -> Source:
    natives = natives_in(launch.kernel.op, "cuda", "hopper")
    libraries = {name: compile_cuda(name, native, launch.kernel.location) for name, native in natives.items()}
    kernel, module = launch.kernel.op.clone(), Module()
    arguments, builder = kernel.arguments, Builder(kernel.body.block, UnknownLoc(), kernel.body.block.first_op)
    scalars = [name for name in launch.scalars if name in launch.kernel.dynamic]
    for name in (name for name in launch.scalars if name not in scalars):
        arguments[name].replace_all_uses_with(builder.constant(launch.scalars[name], tw.dtype_of(arguments[name])))
    drop_unread_stores(kernel, lambda buffer: tle.alloc_of(buffer) is not None)
    function, signature = Function(module, launch.kernel.warps), {}

    def parameter(name: str, kind: str) -> str:
        signature[variable := module.name(f"p_{re.sub(r'[^A-Za-z0-9]', '_', name)}_")] = kind
        return variable

    for memory in launch.memories:
        base = parameter(memory.name, f"*{_signature(memory.dtype)}")
        for view in memory.views:
            start = function.let(f"{base} + {view.start}") if view.start else base
            function.held[arguments[view.parameter]] = start, ""
    for name in scalars:
        dtype = tw.dtype_of(arguments[name])
        function.define(arguments[name], f"{parameter(name, _signature(dtype))}.to({TYPES[dtype]})", "")
    memory_plan = MemoryPlan(launch, kernel, module, narrow_copies)
    Writer(function, memory_plan).kernel(kernel)
    descriptors = list(memory_plan.descriptors.values())
    decorator = f"gluon.jit(do_not_specialize={list(signature)[len(launch.memories) :]})"
    function.finish("kernel", [*signature, *(each.name for each in descriptors)], decorator)
    constants = "".join(f"\n{name} = gl.constexpr({text})" for text, name in module.layouts.items())
    staged = {transfer for transfers in memory_plan.staged.values() for transfer in transfers}
    copies = [
        f"{'TMA' if each.descriptor else 'cp.async'}{f' in {each.buffer.slots} stages' * (each in staged)} "
        f"at {tw.location_of(each.load)}"
        for each in memory_plan.transfers.values()
    ]
    text = "\n\n\n".join([_HEADER + constants, *[_CALL] * bool(libraries), *module.functions]) + "\n"
    return Source(text, launch.kernel.warps, signature, scalars, descriptors, copies, libraries)
