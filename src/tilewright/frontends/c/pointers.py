"""Where each pointer may point: Andersen's analysis, with a congruence for the offset into each target."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from tilewright.frontends.c.code import POINTER, Function, Instruction, Operand

NULL = -1
"""The target of a null pointer."""


@dataclass(frozen=True, slots=True)
class Offsets:
    """The byte offsets `first + k * period`, for every integer k."""

    first: int
    period: int = 0

    def moved(self, distance: int, period: int = 0) -> Offsets:
        period = math.gcd(self.period, period)
        return Offsets((self.first + distance) % period if period else self.first + distance, period)

    def __or__(self, other: Offsets) -> Offsets:
        return self.moved(0, math.gcd(other.period, self.first - other.first))

    def overlaps(self, size: int, other: Offsets, other_size: int) -> bool:
        period, distance = math.gcd(self.period, other.period), other.first - self.first
        return distance % period < size or -distance % period < other_size if period else -other_size < distance < size


Targets = dict[int, Offsets]
Contents = Callable[[Instruction, int, Offsets], Iterable[tuple[int, Offsets]]]
"""What a load may find at some offsets of a target when the call starts."""


class PointsTo:
    def __init__(self, function: Function, sources: dict[str, Targets], contents: Contents | None = None) -> None:
        """Without `contents`, the loaded pointers must be among the sources."""
        self.targets: dict[str, Targets] = defaultdict(dict)
        self._contents = contents
        self._flows: dict[str, list[tuple[str, int, int]]] = defaultdict(list)
        self._loads: dict[str, list[Instruction]] = defaultdict(list)
        self._pending = [(name, *target) for name, targets in sources.items() for target in targets.items()]
        for name, operand in function.moves():
            self._connect(operand, name)
        stores = []
        for each in function.instructions():
            if each.type is not POINTER and each.opcode != "ptrtoint":
                continue
            if each.opcode == "store":
                stores.append(each)
            elif each.opcode == "load":
                self._loads[each.operands[0].name or ""].append(each)
            elif each.result:
                steps = list(zip(each.operands[1:], each.strides, strict=False))
                distance = sum(int(index.number or 0) * stride for index, stride in steps)
                period = math.gcd(*(stride for index, stride in steps if index.name))
                for operand in each.operands:
                    self._connect(operand, each.result, distance, period)
        self._solve(stores if contents else [])

    def of(self, operand: Operand) -> Targets:
        return self.targets[operand.name] if operand.name else {} if operand.number is None else {NULL: Offsets(0)}

    def _connect(self, operand: Operand, name: str, distance: int = 0, period: int = 0) -> None:
        if operand.type is POINTER:
            self._flows[operand.name or ""].append((name, distance, period))
            self._pending += [(name, at, offsets.moved(distance, period)) for at, offsets in self.of(operand).items()]

    def _solve(self, stores: list[Instruction]) -> None:
        apart = [(store, load) for store in stores for loads in self._loads.values() for load in loads]
        while self._pending:
            while self._pending:
                self._add(*self._pending.pop())
            for store, load in list(apart):
                written, read = self.of(store.operands[1]), self.of(load.operands[0])
                if any(written[at].overlaps(8, read[at], 8) for at in written.keys() & read.keys() - {NULL}):
                    apart.remove((store, load))
                    self._connect(store.operands[0], load.result or "")

    def _add(self, name: str, target: int, offsets: Offsets) -> None:
        known = self.targets[name].get(target)
        offsets = Offsets(0) if target == NULL else offsets | (known or offsets)
        if offsets == known:
            return
        self.targets[name][target] = offsets
        self._pending += [(user, target, offsets.moved(*step)) for user, *step in self._flows[name]]
        if self._contents and target != NULL:
            for load in self._loads[name]:
                self._pending += [(load.result or "", *found) for found in self._contents(load, target, offsets)]
