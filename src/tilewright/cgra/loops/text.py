"""Statements as text, for `--dump-ir` and the report."""

from __future__ import annotations

from tilewright.cgra.loops.nest import Access, Body, Loop, Statement, Transfer
from tilewright.cgra.loops.values import TRUE, Value, walk


def format_nest(body: Body) -> str:
    names: dict[Value, str] = {}
    lines: list[str] = []

    def name(root: Value, indent: str) -> str:
        for value in walk([root], lambda each: each not in names):
            if value not in names:
                names[value] = str(value.number) if value.op == "constant" else f"%{value.name}{len(names)}"
                if value.args:
                    lines.append(f"{indent}{names[value]} = {value.op}({', '.join(names[a] for a in value.args)})")
        return names[root]

    def show(each: Statement, indent: str) -> None:
        def of(*values: Value) -> str:
            return ", ".join([name(value, indent) for value in values])

        if isinstance(each, Access):
            place, guard = f"{each.space.name}[{of(each.offset)}]", f" if {of(each.guard)}" * (each.guard is not TRUE)
            lines.append(indent + " = ".join([place, of(each.value)][:: 1 if each.stores else -1]) + guard)
        elif isinstance(each, Transfer):
            shape, aside = f"[{of(each.at)}]({of(each.start, each.rows, each.width)})", " aside" * each.aside
            lines.append(f"{indent}dma {each.direction} {each.buffer.name}{shape}{aside}")
        else:
            levels, runs = ([each], each.guard) if isinstance(each, Loop) else (list(each.levels), each.runs)
            counts = [f"{of(level.counter)} < {of(level.trips) if level.trips else '?'}" for level in levels]
            lines.append(f"{indent}{type(each).__name__.lower()} {', '.join(counts)} if {of(runs)}:")
            for inner in each.body:
                show(inner, indent + "  ")
            indent += "  "
            for carry in each.carries:
                lines.append(f"{indent}carry {of(carry.variable)} from {of(carry.initial)} by {of(carry.next)}")
            for output in each.carries if isinstance(each, Loop) else each.outputs:
                lines.append(f"{indent}yield {of(output.result)} = {of(output.final)}")
            if not levels[-1].trips:
                lines.append(f"{indent}while {of(levels[-1].proceed)}")

    for statement in body:
        show(statement, "")
    return "\n".join([*lines, ""])
