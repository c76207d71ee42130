"""Turns each `tw.while` whose trips are known on entry into a `tw.for`, with its inductions in closed form.

Signed counters do not overflow, as C promises. An unsigned counter is taken to travel less than 2^31.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from xdsl.ir import SSAValue
from xdsl.rewriter import Rewriter

from tilewright.frontends.c.cleanup import folder_for, hoist_invariants, is_invariant, place_before
from tilewright.frontends.c.folding import Folder, applied, fits_int, unextended, width
from tilewright.ir import dialect as tw
from tilewright.ir.builder import constant_of
from tilewright.ir.dialect import dtype_of
from tilewright.ir.dtypes import DType

_Sum = Counter[SSAValue | None]
"""Each term with its factor. The term None is 1."""
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "ne": "ne"}
_MIRRORED |= {f"u{a}": f"u{b}" for a, b in _MIRRORED.items() if a != "ne"}
_LARGEST_UNSIGNED_STEP = 64


def count_loops(kernel: tw.KernelOp) -> None:
    """Inner loops go first: the closed result of one is a step of the loop around it.

    while (%i = %a, %p = %q) %i < %n            for %i in range(%a, %n)
      load %p                            =>       load %q + (%i - %a) * 2
      yield %i + 1, %p + 2
    """
    build = folder_for(kernel)
    for loop in [op for op in kernel.walk(region_first=True) if isinstance(op, tw.WhileOp)]:
        _drop_unchanging(loop)
        hoist_invariants(loop, build)
        place_before(build, loop)
        if counted := _Counting(loop, build).rewrite():
            hoist_invariants(counted, build)


def _drop_unchanging(loop: tw.WhileOp) -> None:
    columns = loop.initial, loop.condition.block.args, loop.body.block.args, tw.yielded(loop.body), loop.outputs
    for first, tested, carried, following, last in list(zip(*columns, strict=True)):
        if following in (first, carried):
            for value in (tested, carried, last):
                value.replace_all_uses_with(first)


def _terms(value: SSAValue, factor: int = 1, into: _Sum | None = None, depth: int = 16) -> _Sum:
    into = Counter() if into is None else into
    primitive, inputs = applied(value)
    if (number := constant_of(value)) is not None:
        into[None] += factor * int(number)
    elif primitive in ("add", "sub") and depth:
        _terms(inputs[0], factor, into, depth - 1)
        _terms(inputs[1], factor if primitive == "add" else -factor, into, depth // 2)
    else:
        into[value] += factor
    return into


def _conjuncts(condition: SSAValue) -> list[SSAValue]:
    primitive, inputs = applied(condition)
    return [each for side in inputs for each in _conjuncts(side)] if primitive == "and" else [condition]


def _is_small(value: SSAValue) -> bool:
    return 0 <= (-1 if (number := constant_of(value)) is None else number) < 1 << 30


def _cannot_pass_bound(primitive: str, stride: int) -> bool:
    """Whether a counter that may wrap stops at its first arrival, in any loop that ends within millions of trips."""
    if stride > _LARGEST_UNSIGNED_STEP:
        return False
    return stride.bit_count() == 1 if primitive == "ne" else stride == 1 or primitive in ("ult", "ule")


def _wraps_only_forever(extension: str, dtype: DType, primitive: str, growth: _Sum) -> bool:
    """Whether a counter that is widened for its test, if it wrapped, would leave the loop endless or undefined."""
    if dtype is DType.I32:
        return extension == "cast" or primitive in ("lt", "ult")
    by_one = list(growth.items()) in ([(None, 1)], [(None, -1)])
    return by_one and primitive != "ne" and (extension == "ucast" or primitive[0] != "u")


def _is_out_of_reach(stop: SSAValue, extension: str, dtype: DType, primitive: str) -> bool:
    """Whether a narrow counter is known to wrap first. Such a loop stays a `while`, for a simulator to stop."""
    (low, high), bound = dtype.limits, constant_of(stop)
    low, high = (0, high - low) if extension == "ucast" else (low, high)
    if bound is None:
        return False
    passed = primitive.endswith("e")
    return bound + passed > high if primitive.endswith(("lt", "le")) else bound - passed < low


@dataclass(frozen=True)
class _Range:
    """The counter's values. It stands for the carried value at `place`, which starts at `origin` on its scale."""

    place: int
    start: SSAValue
    stop: SSAValue
    step: SSAValue
    upwards: bool
    origin: SSAValue | None = None
    extension: str = ""
    """If the carried value is narrower, the primitive that widens it to the very counter."""


class _Counting:
    def __init__(self, loop: tw.WhileOp, build: Folder) -> None:
        self.loop, self.build = loop, build
        self.growths: dict[int, _Sum] = {}
        for place, carried in enumerate(loop.body.block.args):
            if not dtype_of(carried).is_float and dtype_of(carried) is not DType.BOOL:
                growth = self._beyond(tw.yielded(loop.body)[place], carried)
                self.growths |= {} if growth is None else {place: growth}

    def _beyond(self, value: SSAValue, carried: SSAValue) -> _Sum | None:
        """The invariant amount by which a value exceeds a carried one."""
        terms = _terms(value)
        if terms.pop(carried, 0) == 1 and all(term is None or is_invariant(term, self.loop) for term in terms):
            return terms
        return None

    def _total(self, terms: _Sum, dtype: DType) -> SSAValue:
        return self.build.total([(term, n) for term, n in terms.items() if term and n], terms[None], dtype)

    def rewrite(self) -> tw.ForOp | None:
        loop, build = self.loop, self.build
        test: SSAValue = tw.yielded(loop.condition)[0]
        carried: Sequence[SSAValue] = loop.condition.block.args
        if tested_last := test in carried and constant_of(loop.initial[carried.index(test)]) == 1:
            test, carried = tw.yielded(loop.body)[carried.index(test)], loop.body.block.args
        flags = [each for each in _conjuncts(test) if is_invariant(each, loop)]
        tests = [each for each in _conjuncts(test) if each not in flags]
        found = [self._range(each, carried, alone=len(tests) == 1) for each in tests]
        ranges = [each for each in found if each]
        if len(ranges) < len(found) or len({(r.place, r.upwards, r.step.type) for r in ranges}) != 1:
            return None
        first = ranges[0]
        stop, nearer, further = first.stop, *(("min", "max") if first.upwards else ("max", "min"))
        for other in ranges[1:]:
            if other.start is not first.start:
                return None
            stop = build.apply(nearer, stop, other.stop)
        for flag in flags:
            stop = build.apply("select", flag, stop, first.start)
        if tested_last:
            stop = build.apply("add", build.apply(further, stop, first.start), first.step)
        counted = tw.ForOp(first.start, stop, first.step, loop.initial, loop.detach_region(loop.body))
        counted.location = loop.location
        counted.body.block.insert_arg(first.start.type, 0)
        Rewriter.replace_op(loop, counted)
        for place, growth in self.growths.items():
            self._close(counted, first, place, growth)
        return counted

    def _range(self, test: SSAValue, carried: Sequence[SSAValue], *, alone: bool) -> _Range | None:
        primitive, sides = applied(test)
        if primitive not in _MIRRORED or dtype_of(sides[0]) not in (DType.I32, DType.I64):
            return None
        if is_invariant(sides[0], self.loop):
            primitive, sides = _MIRRORED[primitive], sides[::-1]
        extension, moving = unextended(sides[0])
        if not is_invariant(stop := sides[1], self.loop):
            return None
        for place, growth in self.growths.items():
            if (lead := self._beyond(moving, carried[place])) is not None:
                if extension and not _wraps_only_forever(extension, dtype_of(moving), primitive, growth):
                    return None
                if extension and _is_out_of_reach(stop, extension, dtype_of(moving), primitive):
                    return None
                unshifted = not any(lead.values())
                amounts = self._total(_terms(self.loop.initial[place], 1, lead), dtype_of(moving))
                start = self.build.cast(amounts, dtype_of(sides[0]), extension or "cast")
                step = self.build.cast(self._total(growth, dtype_of(moving)), dtype_of(sides[0]))
                if not alone and (primitive in ("ne", "ugt", "uge") or (primitive[0] == "u" and not _is_small(start))):
                    return None
                found = self._bounds(place, primitive, start, stop if alone else self._near(primitive, stop), step)
                return replace(found, extension=extension) if found and found.origin and unshifted else found
        return None

    def _near(self, primitive: str, stop: SSAValue) -> SSAValue:
        """Where another test ends the loop, a bound may be as far as `UINT_MAX`. Bring it near enough to compare."""
        if primitive in ("lt", "gt"):
            return stop
        low, high = (DType.I32 if primitive[0] == "u" else dtype_of(stop)).limits
        clamp, limit = {"le": ("min", high - 1), "ge": ("max", low + 1)}.get(primitive, ("umin", high - 1))
        return self.build.apply(clamp, stop, limit)

    def _bounds(self, place: int, primitive: str, start: SSAValue, stop: SSAValue, step: SSAValue) -> _Range | None:
        build, number = self.build, constant_of(step)
        signed = primitive in ("lt", "le", "gt", "ge")
        upwards = (number or 0) > 0 if primitive == "ne" else primitive.endswith(("lt", "le"))
        stride = int(number or 0) * (1 if upwards else -1)
        if number is None and signed:
            step = build.apply("max", step, 1) if upwards else build.apply("min", step, -1)
        elif stride <= 0 or not (signed or _cannot_pass_bound(primitive, stride)):
            return None
        known = [int(value) for value in map(constant_of, (start, stop)) if value is not None]
        if primitive == "ne" and len(known) == 2 and (known[1] - known[0]) % stride:
            return None
        narrows = not signed or all(dtype_of(each) is DType.I32 or fits_int(each) for each in (start, stop, step))
        plain = signed or _is_small(start if upwards else stop)
        runs = build.truth(True) if plain or primitive == "ne" else build.apply(primitive, start, stop)
        origin = start if plain and (dtype_of(start) is DType.I32 or not narrows or fits_int(start)) else None
        if narrows:
            start, stop, step = (build.cast(each, DType.I32) for each in (start, stop, step))
        if primitive.endswith(("le", "ge")):
            stop = build.apply("add", stop, 1 if upwards else -1)
        if not plain:
            start, stop = build.constant(0, DType.I32), build.apply("select", runs, build.apply("sub", stop, start), 0)
        return _Range(place, start, stop, step, upwards, origin)

    def _close(self, loop: tw.ForOp, counted: _Range, place: int, growth: _Sum) -> None:
        build, body, first = self.build, loop.body.block, loop.initial[place]
        dtype, step = dtype_of(first), int(constant_of(loop.step) or 0)
        place_before(build, loop)
        if place == counted.place:
            rate = build.constant(1, dtype)
        elif step and width(dtype) >= 32 and not any(factor % step for factor in growth.values()):
            rate = self._total(Counter({term: factor // step for term, factor in growth.items()}), dtype)
        else:
            return
        same_scale = counted.origin is not None and dtype_of(counted.origin) is dtype
        origin = counted.origin if counted.origin and same_scale else build.cast(loop.start, dtype)

        def at(counter: SSAValue) -> SSAValue:
            if (factor := constant_of(rate)) is None:
                return build.apply(
                    "add", first, build.apply("mul", build.apply("sub", build.cast(counter, dtype), origin), rate)
                )
            return self._total(
                _terms(build.cast(counter, dtype), int(factor), _terms(origin, -int(factor), _terms(first))), dtype
            )

        if abs(step) == 1:
            loop.outputs[place].replace_all_uses_with(
                at(build.apply("max" if step > 0 else "min", loop.stop, loop.start))
            )
        build.block, build.before = body, body.first_op
        if place == counted.place and counted.extension:
            for user in [use.operation for use in body.args[1 + place].uses if isinstance(use.operation, tw.ApplyOp)]:
                if unextended(user.result)[0] == counted.extension and width(dtype_of(user.result)) >= 32:
                    user.result.replace_all_uses_with(build.cast(body.args[0], dtype_of(user.result)))
        body.args[1 + place].replace_all_uses_with(at(body.args[0]))
