"""Variables, and index expressions over them. Arithmetic is signed 32-bit unless a range needs 64."""

from __future__ import annotations

from dataclasses import dataclass, field

from tilewright.ir.dtypes import DType
from tilewright.ir.index import Atom, Expr, Range
from tilewright.mesh.metalium.source import identifier

_INFIX = {"mul": "*", "div": "/", "rem": "%", "and": "&", "or": "|", "xor": "^"}
_GUARDED = {"div": "quotient", "rem": "remainder"}


def integer_type(*ranges: Range) -> str:
    return "int32_t" if all(map(_fits, ranges)) else "int64_t"


def _fits(bounds: Range) -> bool:
    least, most = DType.I32.limits
    return least <= bounds[0] and bounds[1] <= most


@dataclass
class Scope:
    """The variables that are visible at some place in a kernel."""

    names: dict[str, str] = field(default_factory=dict)
    ranges: dict[str, Range] = field(default_factory=dict)
    taken: set[str] = field(default_factory=set)

    def inner(self) -> Scope:
        return Scope(dict(self.names), dict(self.ranges), set(self.taken))

    def fresh(self, name: str) -> str:
        """An identifier that hides no other."""
        self.taken.add(spelt := identifier(name, "", self.taken))
        return spelt

    def define(self, name: str, bounds: Range) -> str:
        """Bring a variable into scope, and give its declaration."""
        self.names[name], self.ranges[name] = self.fresh(name), bounds
        return f"{integer_type(bounds)} {self.names[name]}"

    def range(self, value: Expr) -> Range:
        return value.range(self.ranges)

    def is_wide(self, value: Expr) -> bool:
        """Whether some term or partial sum may overflow 32 bits, in whatever order they are added."""
        for total in value.sums():
            terms = [self.range(Expr(0, ((atom, abs(factor)),))) for atom, factor in total.terms]
            signed = [(total.constant, total.constant), *(self.range(Expr(0, (term,))) for term in total.terms)]
            reach = sum(min(low, 0) for low, _ in signed), sum(max(high, 0) for _, high in signed)
            if not all(map(_fits, [reach, *terms])):
                return True
        return False

    def spell(self, value: Expr) -> str:
        """The expression, with the type that its own range needs."""
        if not self.is_wide(value):
            return self._sum(value, False)
        text = self._sum(value, True)
        return f"int32_t({text})" if _fits(self.range(value)) else text

    def narrowed(self, value: Expr) -> str:
        """An expression whose value fits 32 bits, whatever its range suggests: a place in L1, say."""
        return self.spell(value) if _fits(self.range(value)) else f"int32_t({self.spell(value)})"

    def condition(self, value: Expr) -> str:
        """The expression as a `bool`."""
        if value.is_constant:
            return "true" if value.constant else "false"
        text = self.spell(value)
        atom = value.terms[0][0] if _is_single(value) else ""
        is_test = not isinstance(atom, str) and atom.function in ("negative", "zero") and not self.is_wide(value)
        return text[1:-1] if is_test else f"{text} != 0"

    def _sum(self, value: Expr, wide: bool) -> str:
        if value.is_constant and value.constant in (-(2**31), -(2**63)):
            return f"({value.constant + 1} - 1)"  # The negation of a literal would have a wider type.
        return value.format(lambda atom: self._atom(atom, wide))

    def _atom(self, atom: Atom, wide: bool) -> str:
        if isinstance(atom, str):
            return f"int64_t({self.names[atom]})" if wide and _fits(self.ranges[atom]) else self.names[atom]
        plain = [self._sum(argument, wide) for argument in atom.arguments]
        tight = [
            text if _is_single(argument) else f"({text})" for argument, text in zip(atom.arguments, plain, strict=True)
        ]
        match atom.function:
            case "negative" | "zero":
                text = f"({plain[0]} {'<' if atom.function == 'negative' else '=='} 0)"
            case "select":
                text = f"({tight[0]} != 0 ? {plain[1]} : {plain[2]})"
            case "min" | "max":
                return f"tw::{atom.function}({plain[0]}, {plain[1]})"
            case "div" | "rem" if wide or self.range(atom.arguments[1])[0] <= 0:
                return f"tw::{_GUARDED[atom.function]}({plain[0]}, {plain[1]})"
            case _:
                return f"({tight[0]} {_INFIX[atom.function]} {tight[1]})"
        return f"int64_t{text}" if wide else text


def _is_single(value: Expr) -> bool:
    return value.is_constant or (not value.constant and [factor for _, factor in value.terms] == [1])
