"""C and C++: `main` runs natively, and each call of one function becomes a launch.

toolchain     sources to one LLVM module; helpers inlined into the function
reader        LLVM's text to scalar instructions; `flow` finds their loops
instrument    the native program, with the function's body replaced by a call of `harness.c`
memory        at each call, the allocations that the function can reach; `layout` gives them buffers
translate     for each new situation, the kernel IR: `structure`, then `counting` and `cleanup`
"""

from tilewright.frontends.c.native import Source, run_program

__all__ = ["Source", "run_program"]
