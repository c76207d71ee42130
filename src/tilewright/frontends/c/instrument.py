"""Rewrites the program's module to work with `harness.c`.

The function's body becomes a call of the harness, and every local and global reports its extent. Each also gains a
byte of padding, so that a pointer to the end of one is never a pointer to the start of the next.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.frontends.c.code import POINTER, RESULT, Function
from tilewright.frontends.c.syntax import FUNCTION, NAME, Definition, Module, Tokens

_DECLARATIONS = """
declare void @tilewright_call(i64, ptr)
declare void @tilewright_local(ptr, i64)
declare i64 @tilewright_enter()
declare void @tilewright_leave(i64)
declare void @tilewright_restore(ptr)
"""
_GLOBAL = re.compile(
    rf"^((@{NAME}) = ((?:\w+ )*?)(?:global|constant) )(.*?)"
    r'((?:, (?:section "[^"]*"|comdat(?:\(.*\))?|align \d+|![\w.]+ !\d+))*)$',
    re.MULTILINE,
)


@dataclass(frozen=True)
class Intercepted:
    definition: Definition
    function: Function

    @property
    def frame(self) -> dict[str, int]:
        """The size of each value that a call hands over. Each has a slot of 8 bytes."""
        names = (*self.function.parameters, *self.function.globals, RESULT)
        return {name: self.function.types[name].size for name in names}


def instrument(module: Module, functions: Sequence[Intercepted]) -> str:
    stubs = {each.definition.symbol: _stub(index, each) for index, each in enumerate(functions)}
    extents = []

    def pad(found: re.Match[str]) -> str:
        start, symbol, linkage, value, rest = found.groups()
        if symbol.startswith("@llvm.") or "extern" in linkage or ", section " in rest:
            return found[0]
        tokens = Tokens(module, value)
        size, kind = tokens.type().size, value[: tokens.position]
        extents.append(f"ptr {symbol}, ptr inttoptr (i64 {size} to ptr)")
        return f"{start}{{ {kind}, i8 }} {{ {value}, i8 0 }}{rest}"

    def rewrite(found: re.Match[str]) -> str:
        header, body = stubs.get(found[2], (found[1], found[3]))
        return f"{header}\n{_track_locals(module, body)}}}"

    text = _GLOBAL.sub(pad, FUNCTION.sub(rewrite, module.text))
    table = f"[{2 * len(extents) + 1} x ptr] [{', '.join([*extents, 'ptr null'])}]"
    return f"{text}{_DECLARATIONS}@tilewright_globals = global {table}\n"


def _stub(index: int, intercepted: Intercepted) -> tuple[str, str]:
    definition, function = intercepted.definition, intercepted.function
    lines = [
        "entry:",
        f"%tw.frame = alloca [{len(intercepted.frame)} x i64], align 8",
        f"%tw.result = alloca [{function.result_bytes} x i8], align 16",
        f"store [{function.result_bytes} x i8] zeroinitializer, ptr %tw.result",
    ]
    values = []
    for number, parameter in enumerate(definition.parameters):
        if parameter.copied_bytes:
            lines.append(f"%tw.copy{number} = alloca [{parameter.copied_bytes} x i8], align 16")
            lines += [f"%tw.bytes{number} = load [{parameter.copied_bytes} x i8], ptr {parameter.name}"]
            lines += [f"store [{parameter.copied_bytes} x i8] %tw.bytes{number}, ptr %tw.copy{number}"]
            values.append(f"ptr %tw.copy{number}")
            continue
        lines.append(f"%tw.argument{number} = alloca {parameter.text}, align 16")
        lines.append(f"store {parameter.text} {parameter.name}, ptr %tw.argument{number}")
        for offset, leaf in parameter.type.leaves():
            lines.append(f"%tw.at{len(values)} = getelementptr i8, ptr %tw.argument{number}, i64 {offset}")
            kind = "ptr" if leaf is POINTER else f"i{8 * leaf.size}"
            lines.append(f"%tw.value{len(values)} = load {kind}, ptr %tw.at{len(values)}")
            values.append(f"{kind} %tw.value{len(values)}")
    for slot, value in enumerate([*values, *(f"ptr {name}" for name in function.globals), "ptr %tw.result"]):
        lines += [
            f"%tw.slot{slot} = getelementptr i64, ptr %tw.frame, i64 {slot}",
            f"store {value}, ptr %tw.slot{slot}",
        ]
    lines.append(f"call void @tilewright_call(i64 {index}, ptr %tw.frame)")
    if definition.result.name == "void":
        lines.append("ret void")
    else:
        lines += [
            f"%tw.returned = load {definition.result_text}, ptr %tw.result",
            f"ret {definition.result_text} %tw.returned",
        ]
    header = re.sub(r" (#\d+|!dbg !\d+)", "", definition.header).replace("available_externally", "internal")
    return header, "\n  ".join(lines) + "\n"


def _track_locals(module: Module, body: str) -> str:
    def track(found: re.Match[str]) -> str:
        name, tokens, unique = found[1], Tokens(module, found[2]), f"%tw.local{found.start()}"
        size, kind = tokens.type().size, found[2][: tokens.position]
        if not (tokens.accept(",") and tokens.at_type()):
            padded = f"{name} = alloca {{ {kind}, i8 }}{found[2][len(kind) :]}"
            return f"  {padded}\n  call void @tilewright_local(ptr {name}, i64 {size})"
        count = f"{tokens.take()} {tokens.take()}"
        return (
            f"  {unique}.count = {'bitcast' if count.startswith('i64') else 'zext'} {count} to i64\n"
            f"  {unique}.bytes = mul i64 {unique}.count, {size}\n  {unique} = add i64 {unique}.bytes, 1\n"
            f"  {name} = alloca i8, i64 {unique}{found[2][tokens.position :]}\n"
            f"  call void @tilewright_local(ptr {name}, i64 {unique}.bytes)"
        )

    body, count = re.subn(rf"(?m)^  (%{NAME}) = alloca (.*)$", track, body)
    if not count:
        return body
    body = re.sub(
        r"(?m)^  call void @llvm\.stackrestore\S*(\(ptr \S+\)).*$", r"\g<0>\n  call void @tilewright_restore\1", body
    )
    body = re.sub(r"(?m)^  (ret|resume) ", r"  call void @tilewright_leave(i64 %tw.depth)\n\g<0>", body)
    return re.sub(r"(?m)^  ", "  %tw.depth = call i64 @tilewright_enter()\n  ", body, count=1)
