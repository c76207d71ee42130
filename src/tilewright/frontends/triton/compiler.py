"""The compiler half of the Triton backend: it takes a kernel as far as inlined TTIR, printed generically.

Every `import triton` imports this module, while Triton is still half loaded, so it imports little and late.
"""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, fields
from pathlib import Path
from types import ModuleType
from typing import Any

from triton.backends.compiler import BaseBackend, GPUTarget

TARGET = GPUTarget("tilewright", 0, 32)


@dataclass(frozen=True)
class Options:
    """What Triton's own front end reads, then the tuning keys of CUDA and HIP, which are accepted and ignored."""

    debug: bool = False
    sanitize_overflow: bool = False
    supported_fp8_dtypes: tuple[str, ...] = ("fp8e4nv", "fp8e5")
    deprecated_fp8_dot_operand_dtypes: tuple[str, ...] = ()
    default_dot_input_precision: str = "tf32"
    allowed_dot_input_precisions: tuple[str, ...] = ("tf32", "tf32x3", "ieee", "bf16x3", "bf16x6")
    max_num_imprecise_acc_default: int = 0
    backend_name: str = TARGET.backend
    arch: str | None = None
    warp_size: int = TARGET.warp_size
    instrumentation_mode: str = ""
    fpsan_homomorphic_casts: bool = False

    num_warps: int = 4
    num_ctas: int = 1
    num_stages: int = 3
    maxnreg: int | None = None
    enable_fp_fusion: bool = True
    enable_reflect_ftz: bool = True
    launch_cooperative_grid: bool = False
    launch_pdl: bool = False
    ptx_version: int | None = None
    ptx_options: str | None = None
    ir_override: str | None = None
    extern_libs: Any = None
    waves_per_eu: int = 0
    matrix_instr_nonkdim: int = 0
    kpack: int = 1
    allow_flush_denorm: bool = False
    schedule_hint: str = "none"

    def hash(self) -> str:
        return repr(self)


class TilewrightBackend(BaseBackend):  # type: ignore[misc]
    binary_ext = "generic"

    @staticmethod
    def supports_target(target: GPUTarget) -> bool:
        return bool(target.backend == TARGET.backend)

    def hash(self) -> str:
        """Covers the modules that shape TTIR."""
        sources = [Path(__file__).with_name(name) for name in ("compiler.py", "legacy.py", "sorting.py")]
        sources += sorted(Path(__file__).parents[2].glob("tle/*.py"))
        return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()

    def parse_options(self, options: dict[str, Any]) -> Options:
        given = {field.name: options.get(field.name) for field in fields(Options)}
        return Options(**{name: value for name, value in given.items() if value is not None})

    def add_stages(self, stages: dict[str, Any], options: Options, language: Any = None) -> None:
        stages["ttir"] = _simplify
        stages[self.binary_ext] = _print_generically

    def load_dialects(self, context: Any) -> None:
        """TTIR needs only the dialects that Triton loads itself."""

    def get_codegen_implementation(self, options: Options) -> dict[str, Any]:
        return {"min_dot_size": lambda lhs, rhs: (1, 1, 1)}

    def get_module_map(self) -> dict[str, ModuleType]:
        from triton.language.extra.cuda import libdevice

        return {"triton.language.extra.libdevice": libdevice}

    def pack_metadata(self, metadata: Any) -> tuple[()]:
        return ()


def _simplify(module: Any, metadata: dict[str, Any]) -> Any:
    from triton._C.libtriton import ir, passes

    manager = ir.pass_manager(module.context)
    passes.common.add_inliner(manager)
    if hasattr(passes.ttir, "add_rewrite_tensor_pointer"):  # From Triton 3.8, block pointers never reach TTIR.
        passes.ttir.add_rewrite_tensor_pointer(manager)
    passes.common.add_canonicalizer(manager)
    passes.common.add_cse(manager)
    passes.common.add_symbol_dce(manager)
    manager.run(module, "simplify")
    metadata.update(name=module.get_entry_func_name(), shared=1)  # Unknown until planned, but scripts divide by it.
    return module


def _print_generically(module: Any, metadata: dict[str, Any]) -> bytes:
    """The bindings have no call for this, but MLIR prints generically whatever fails to verify."""
    from triton._C.libtriton import ir

    module.set_attr("lacks_a_dialect_prefix", ir.builder(module.context).get_unit_attr())
    return str(module).encode()
