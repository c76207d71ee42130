"""From a function, and the situation of a call, to kernel IR."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from xdsl.ir import Attribute, Block, Region, SSAValue

from tilewright.frontends.c.cleanup import fold, reuse_loads
from tilewright.frontends.c.code import POINTER, RESULT
from tilewright.frontends.c.counting import count_loops
from tilewright.frontends.c.flow import Flow
from tilewright.frontends.c.folding import Folder
from tilewright.frontends.c.instructions import Translator, Variables
from tilewright.frontends.c.layout import Layout, Situation
from tilewright.frontends.c.structure import Structurer
from tilewright.ir import dialect as tw
from tilewright.ir.dtypes import DType
from tilewright.ir.passes import PASSES
from tilewright.ir.verifier import verify

_PASSES: dict[str, Callable[[tw.KernelOp], None]] = {
    **PASSES,
    "count-loops": count_loops,
    "fold": fold,
    "reuse-loads": reuse_loads,
}
_PIPELINE = ("cse", "dce", "count-loops", "fold", "cse", "reuse-loads", "cse", "dce")


@dataclass(frozen=True)
class Translation:
    op: tw.KernelOp
    layout: Layout
    scalars: dict[str, str]
    """The parameter for each argument that is a number, or a pointer whose offset varies."""


def translate(flow: Flow, situation: Situation, after: Callable[[str, tw.KernelOp], None] | None = None) -> Translation:
    """`after` sees the IR that each stage leaves."""
    function, layout, reaches = flow.function, Layout(flow.function, situation), dict(situation.sources)
    types: dict[str, Attribute] = {
        name: tw.BufferType(tw.value_type(DType.I32 if kind is POINTER else kind.dtype))
        for space in layout.spaces
        for kind, name in space.lanes.items()
    }
    scalars = {}
    for name in function.parameters:
        if name not in reaches or layout.step(reaches[name]):
            scalars[name] = layout.parameter(name, ".offset") if name in reaches else layout.numbers[name]
            is_int = name in reaches or name in situation.narrow
            types[scalars[name]] = tw.value_type(DType.I32 if is_int else function.types[name].dtype)
    body = Block(arg_types=types.values())
    arguments: dict[str, SSAValue] = dict(zip(types, body.args, strict=True))
    build = Folder(body, tw.location_attribute(function.location), entry=body)
    translator = Translator(build, layout, arguments)
    variables: Variables = {}
    for name in (*function.parameters, *function.globals, RESULT):
        value = arguments[scalars[name]] if name in scalars else build.constant(0, DType.I32)
        if name in reaches:
            variables[name] = translator.join(value, build.truth(False), reaches[name])
        else:
            variables[name] = build.cast(value, function.types[name].dtype)
    Structurer(flow, translator).run(flow.top, flow.top.header, variables)
    build.insert(tw.YieldOp())
    op = tw.KernelOp(function.name, list(types), Region(body))
    op.location = tw.location_attribute(function.location)
    for name, run in [("translate", verify), *((name, _PASSES[name]) for name in _PIPELINE)]:
        run(op)
        if after:
            after(name, op)
    verify(op)
    return Translation(op, layout, scalars)
