"""Finds the sums that need not wait for their maximum, after Milakov and Gimelshein (2018).

A sum of terms that are proportional to `exp(-peak)` can use the peak so far, and shrink by `exp(old - new)` whenever
that grows. This holds however the kernel was written, so the schedule may do it with any blocks.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from tilewright.mesh import tile_ops as ops
from tilewright.mesh.tasks import graph as t


class _Form(NamedTuple):
    """What a value owes to the peak. With a `scale`, it is that times `score - peak`, or some multiple of a `name`d
    function of this product."""

    name: str
    scale: float = 0.0


_FREE, _SCORE, _PEAK, _OTHER = map(_Form, ("free", "score", "peak", "other"))
_DIFFERENCE = "difference"
_EXPONENTIALS = ("exp", "exp2")


def find_rescalings(tasks: Sequence[t.Task]) -> tuple[t.Rescaling, ...]:
    plain = [
        task for task in tasks if isinstance(task, t.Compute) and task.reduction and not (task.into or task.before)
    ]
    found: list[t.Rescaling] = []
    for peak in plain:
        assert peak.reduction
        if peak.reduction.primitive == "max" and peak.reduction.axis:
            taken = {total for rescaling in found for total in rescaling.sums}
            found += _followers(peak, [task for task in plain if task not in taken])[:1]
    return tuple(found)


def _followers(peak: t.Compute, candidates: Sequence[t.Compute]) -> list[t.Rescaling]:
    assert peak.reduction
    over, axis, score = peak.reduction.over, peak.reduction.axis, peak.reduction.operands[0].task

    @cache
    def form(task: t.Task) -> _Form:
        if task is peak or peak not in t.cone([task]):
            return _PEAK if task is peak else _SCORE if task is score else _FREE
        if not isinstance(task, t.Compute) or task.reduction or axis not in task.needs:
            return _OTHER
        registers: dict[int, _Form] = defaultdict(lambda: _FREE)
        for op in task.ops:
            match op:
                case t.Take(register, operand):
                    registers[register] = form(operand.task)
                case t.Pairwise(register, primitive, lhs, rhs):
                    registers[register] = _applied(primitive, [form(lhs.task), form(rhs.task)], None)
                case ops.Vector(register, primitive, sources, _, immediate):
                    registers[register] = _applied(primitive, [registers[source] for source in sources], immediate)
                case t.Clip(register, _, value):
                    registers[register] = _applied("mul" if value == 0 else "mask", [registers[register], _FREE], None)
                case ops.Move(register, source):
                    registers[register] = registers[source]
                case ops.Fill(register):
                    registers[register] = _FREE
        return registers[0]

    sums: dict[_Form, list[t.Compute]] = defaultdict(list)
    for task in candidates:
        assert task.reduction
        if task.reduction.primitive == "add" and {*task.reduction.over} == {*over}:
            sides = [side.task for side in task.reduction.operands]
            whole = _applied("mul", [*map(form, sides)], None)
            if whole.name in _EXPONENTIALS and peak not in t.cone(set(task.inputs).difference(sides)):
                sums[whole].append(task)
    return [t.Rescaling(peak, tuple(group), *whole) for whole, group in sums.items()]


def _applied(primitive: str, forms: list[_Form], immediate: float | None) -> _Form:
    moving = [form for form in forms if form not in (_FREE, _SCORE)]
    if primitive == "sub" and forms == [_SCORE, _PEAK]:
        return _Form(_DIFFERENCE, 1.0)
    if len(moving) != 1:
        return _OTHER if moving else _FREE
    name, scale = moving[0]
    if name == _DIFFERENCE and primitive == "mul" and immediate is not None and immediate > 0:
        return _Form(name, scale * immediate)
    if name == _DIFFERENCE and primitive in _EXPONENTIALS:
        return _Form(primitive, scale)
    return moving[0] if name in _EXPONENTIALS and primitive in ("mul", "round_bf16", "round_fp16") else _OTHER
