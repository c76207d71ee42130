"""The passes over kernel IR. Each takes valid IR and leaves valid IR, in place."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xdsl.ir import Operation

from tilewright.diagnostics import InputError, suggest
from tilewright.ir.passes.cse import eliminate_common_subexpressions
from tilewright.ir.passes.dce import eliminate_dead_code
from tilewright.ir.passes.inductions import close_inductions
from tilewright.ir.passes.writebacks import mask_writebacks
from tilewright.ir.text import format_ir
from tilewright.ir.verifier import InvalidIR, verify

PASSES: dict[str, Callable[[Operation], None]] = {
    "close-inductions": close_inductions,
    "cse": eliminate_common_subexpressions,
    "dce": eliminate_dead_code,
    "mask-writebacks": mask_writebacks,
}


def run_passes(module: Operation, names: Sequence[str]) -> None:
    """Run passes in order over a module or a kernel, verifying after each."""
    for name in names:
        if name not in PASSES:
            raise InputError(f"there is no pass called `{name}`", hint=suggest(name, PASSES))
    for name in names:
        PASSES[name](module)
        try:
            verify(module)
        except InvalidIR as error:
            raise AssertionError(f"`{name}` left invalid IR:\n{format_ir(module)}") from error
