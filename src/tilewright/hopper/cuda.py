"""Compiles an author's CUDA functions to LLVM IR, for Triton to link into the kernel."""

from __future__ import annotations

import subprocess
import sys
from importlib.util import find_spec

from tilewright.diagnostics import KernelError, Location, UnsupportedError
from tilewright.ir.native import Native

_CLANG = "-x cuda --cuda-device-only --cuda-gpu-arch=sm_90 -nocudainc -nocudalib -w -O2 -S -emit-llvm -o - -"
_PRELUDE = "#define __device__ __attribute__((device))\n#define __forceinline__ inline __attribute__((always_inline))\n"


def compile_cuda(name: str, native: Native, where: Location | None) -> str:
    """LLVM IR in which the function is called `name`. CUDA's own headers are not there."""
    if not find_spec("ziglang"):
        raise UnsupportedError("compiling CUDA needs Clang", where, hint="pip install 'tilewright[cgra]'")
    operands = [f"a{number}" for number in range(native.arity)]
    parameters = ", ".join(f"float {operand}" for operand in operands)
    wrapper = f'extern "C" __device__ float {name}({parameters}) {{ return {native.entry}({", ".join(operands)}); }}'
    command = [sys.executable, "-m", "ziglang", "clang", *_CLANG.split()]
    text = f"{_PRELUDE}#line 1\n{native.code}\n{wrapper}\n"
    process = subprocess.run(command, input=text, capture_output=True, text=True)
    if process.returncode:
        notes = [line.replace("<stdin>", "line ") for line in process.stderr.splitlines() if "error:" in line][:3]
        raise KernelError(
            f"the CUDA of `{native.entry}` does not compile", where, notes=notes, hint="it has no headers"
        )
    # Triton sets the module's flags itself, and the linker refuses two opinions.
    return "".join(line for line in process.stdout.splitlines(True) if not line.startswith("!llvm.module.flags"))
