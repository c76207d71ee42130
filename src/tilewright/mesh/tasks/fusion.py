"""Fuses element-wise operations, and a dot beneath them, into one pass through the destination registers."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace

import numpy as np

from tilewright.ir.dtypes import DType
from tilewright.ir.index import Expr, ceil_div
from tilewright.machine.formats import TILE
from tilewright.mesh.analysis import nest as n
from tilewright.mesh.analysis.nest import Nest, Node
from tilewright.mesh.analysis.views import Frame
from tilewright.mesh.tasks.graph import Clip, Operand, Pairwise, Take
from tilewright.mesh.tasks.units import Units, is_wide, register_type
from tilewright.mesh.tile_ops import Direction, Fill, Move, Spread, TileOp, Vector

_WITH_IMMEDIATE = ("add", "sub", "mul", "min", "max")
_ARITHMETIC = ("add", "sub", "mul", "div", "neg", "cast")
_APPROXIMATED = ("exp", "exp2", "log", "log2", "sqrt", "rsqrt", "sin", "cos", "atan", "tanh", "erf")
_ONE = int(np.float32(1).view(np.int32))
_MOST_UNFUSED = 40
"""In a kernel with more operations than this, room for code is scarcer than time on the vector unit."""


def transposes(operand: Frame, frame: Frame) -> bool:
    return any(axis is not None and axis == other for axis, other in zip(operand, reversed(frame), strict=True))


def spreads(register: int, frame: Frame) -> list[TileOp]:
    """Fill the directions that have no axis."""
    return [Spread(register, way) for axis, way in zip(frame, Direction, strict=True) if axis is None]


def take(register: int, operand: Operand, frame: Frame) -> list[TileOp]:
    turned = operand.frame[::-1] if transposes(operand.frame, frame) else operand.frame
    op = Take(register, operand, location=operand.task.location)
    return [op] if operand.task.result.uniform else [op, *spreads(register, turned)]


def _best_as_scalar(nest: Nest, vector: Set[str], fetched: Set[Node]) -> list[n.Apply]:
    """What is best done where its operands are fetched: arithmetic on lone integers, and choices of pointer."""
    found, made = [], set(fetched)
    for node in nest.all(n.Apply):
        operands = node.operands
        is_choice = node.primitive == "select" and operands[0].free.isdisjoint(vector)
        if node.dtype.is_float or not node.free.isdisjoint(vector):
            is_scalar = is_choice and all(side in made and nest.users[side] == [node] for side in operands[1:])
        else:
            others = (operand for operand in operands if not isinstance(operand, n.Constant | n.Index))
            is_scalar = not operands[-1].dtype.is_float and not made.isdisjoint(operands) and made.issuperset(others)
        if is_scalar and (not is_choice or isinstance(operands[0], n.Index) or operands[0] in made):
            found.append(node)
            made.add(node)
    return found


def _is_ordered(node: Node) -> bool:
    return isinstance(node, n.Access) and node.order > 0


@dataclass
class Pass:
    """`before`, then the dot, then `ops`."""

    ops: list[TileOp] = field(default_factory=list)
    before: list[TileOp] = field(default_factory=list)
    dot: n.Dot | None = None
    registers: int = 1
    fills: list[Node] = field(default_factory=list)
    """The constants, scalar indices and masks that it uses."""


class Fuser:
    """Sees the nest without the conversions that change nothing in a register."""

    def __init__(self, nest: Nest, vector: Sequence[str], units: Units, fetched: Set[Node]) -> None:
        """`fetched` are the loads that scalar code does an element at a time."""
        self._vector, self._units, self._extents = frozenset(vector), units, nest.extents
        self.recipes = {node: units.recipe(node) for node in nest.all(n.Apply)}
        self.recipes |= dict.fromkeys(_best_as_scalar(nest, self._vector, fetched))
        self.users: dict[Node, list[Node]] = {node: [] for node in nest.nodes}
        self._place = {node: place for place, node in enumerate(nest.nodes)}
        self._approximate: dict[Node, bool] = {}
        self._apart: set[Node] = set()
        for node in nest.nodes:
            for operand in () if self.source(node) is not node else node.inputs:
                self.users[self.source(operand)].append(node)

    def source(self, node: Node) -> Node:
        while isinstance(node, n.Apply) and self.recipes.get(node) == ():
            node = node.operands[0]
        return node

    def is_fill(self, node: Node) -> bool:
        return isinstance(node, n.Constant | n.Index) and node.free.isdisjoint(self._vector) and not is_wide(node.dtype)

    def is_vector(self, node: Node) -> bool:
        return isinstance(node, n.Apply) and self.recipes[node] is not None

    def is_approximate(self, node: Node) -> bool:
        """Whether a function that the vector unit only approximates goes into every element, at fp32."""
        if not isinstance(node, n.Apply) or node.dtype not in (DType.F32, DType.BF16):
            return False
        if node not in self._approximate:
            whole = [operand for operand in node.operands if operand.dtype is DType.F32]
            is_passed_on = node.primitive in _ARITHMETIC and any(map(self.is_approximate, whole))
            self._approximate[node] = node.primitive in _APPROXIMATED or is_passed_on
        return self._approximate[node]

    def fuse(self, root: Node, frame: Frame, operand: Callable[[Node], Operand]) -> Pass:
        """`operand` supplies each value that is computed elsewhere."""
        while True:
            members = self._members(root)
            if (result := self._with_dot(root, members, frame, operand)) is not None:
                return result
            trial = _Allocator(self, members, frame, None)
            trial.emit(root)
            if trial.result.registers <= self._units.register_tiles or len(members) == 1:
                return _Allocator(self, members, frame, operand).finish(root)
            inner = sorted(members - {root}, key=self._place.__getitem__)
            shared = [node for node in inner if len(self.users[node]) > 1]
            self._apart.add(shared[len(shared) // 2] if shared else max(inner, key=trial.pressure))

    def _members(self, root: Node) -> set[Node]:
        """The operations that serve nothing but the root, and vary over just what it does."""
        members, pending = {root}, set(self.operands(root))
        while pending:
            pending.remove(node := max(pending, key=self._place.__getitem__))
            is_own = members.issuperset(self.users[node]) and node not in self._apart
            if is_own and self.is_vector(node) and node.free == root.free and not self._feeds_pair(node):
                members.add(node)
                pending.update(self.operands(node))
        return members

    def _feeds_pair(self, node: Node) -> bool:
        """Whether a trip through L1 pays, by letting the matrix unit do the operation that uses this."""
        user, is_small = self.users[node][0], len(self.recipes) <= _MOST_UNFUSED
        if not (is_small and isinstance(user, n.Apply) and self.pairs(user) and len(node.free & self._vector) == 2):
            return False
        return len(sides := self.operands(user)) == 2 and not any(map(self.is_fill, sides))

    def operands(self, node: Node) -> list[Node]:
        """Those that need a register."""
        if not isinstance(node, n.Apply):
            return []
        return [self.source(operand) for operand in node.operands[: 1 if self.immediate(node) is not None else None]]

    def immediate(self, node: n.Apply) -> float | None:
        name, dtype = (self.recipes[node] or (("", DType.I32),))[0]
        last = node.operands[-1]
        return last.value if isinstance(last, n.Constant) and name in _WITH_IMMEDIATE and dtype is DType.F32 else None

    def _with_dot(
        self, root: Node, members: set[Node], frame: Frame, operand: Callable[[Node], Operand]
    ) -> Pass | None:
        """A dot joins a pass that needs only the dot's own register, since a second would halve its sub-blocks."""
        chain, node = [], root
        while isinstance(node, n.Apply) and node in members and len(self.operands(node)) == 1:
            chain.append(node)
            (node,) = self.operands(node)
        addend = None
        if isinstance(node, n.Apply) and node in members and self.recipes[node] == (("add", DType.F32),):
            addend, node = sorted(self.operands(node), key=lambda side: self._is_own_dot(side, root))
        if not isinstance(node, n.Dot) or not (node is root or self._is_own_dot(node, root)):
            return None
        if addend is not None and self._needs_splitting(node) and any(map(_is_ordered, n.reachable([addend]))):
            return None
        result = Pass(dot=node)
        if addend is not None:
            result.before = [self.fill(0, addend, result)] if self.is_fill(addend) else take(0, operand(addend), frame)
        for step in reversed(chain):
            result.ops += self.vector_ops(step, 0, (0,), result)
        return result

    def _needs_splitting(self, dot: n.Dot) -> bool:
        """Whether it has too few tiles to go round. Cores cannot share a sum that starts from an ordered load."""
        extents = self._extents
        tiles = math.prod(ceil_div(extents.get(axis, 1), TILE if axis in self._vector else 1) for axis in dot.free)
        return tiles < self._units.machine.cores and math.prod(extents[axis] for axis in dot.over) > TILE * 4

    def _is_own_dot(self, node: Node, root: Node) -> bool:
        return isinstance(node, n.Dot) and len(self.users[node]) == 1 and node.free == root.free

    def fill(self, register: int, node: Node, into: Pass) -> TileOp:
        into.fills.append(node)
        dtype = register_type(node.dtype)
        if isinstance(node, n.Constant):
            bits = Expr(int(np.array(node.value).astype(dtype.numpy).view(np.int32)))
        else:
            assert isinstance(node, n.Index)
            bits = node.value * (_ONE if node.dtype is DType.BOOL else 1)
        return Fill(register, bits, dtype, location=node.location)

    def vector_ops(self, node: n.Apply, register: int, sources: tuple[int, ...], into: Pass) -> list[TileOp]:
        if isinstance(node, n.Masked):
            into.fills.append(node)
            return [Clip(register, guard, node.other, location=node.location) for guard in node.guards]
        (name, dtype), *rest = self.recipes[node] or ()
        first = Vector(register, name, sources, dtype, self.immediate(node), location=node.location)
        return [first, *(Vector(register, then, (register,), kind, location=node.location) for then, kind in rest)]

    def pairs(self, node: n.Apply) -> bool:
        """Whether the matrix unit may do it. It is much faster, and as accurate as 16-bit registers are."""
        return not self._units.wide_registers and self.recipes[node] in [
            ((p, DType.F32),) for p in ("add", "sub", "mul")
        ]


class _Allocator:
    """Orders a pass's operations and gives them registers, after Sethi and Ullman.

    A value from elsewhere is unpacked again for each use. Without `operand`, it only counts the registers.
    """

    def __init__(
        self, fuser: Fuser, members: set[Node], frame: Frame, operand: Callable[[Node], Operand] | None
    ) -> None:
        self.fuser, self.frame, self.operand = fuser, frame, operand
        self.members = {node for node in members if fuser.is_vector(node)}
        self.result = Pass()
        self._uses = Counter(used for node in self.members for used in fuser.operands(node))
        self._held: dict[Node, int] = {}
        self._busy: Counter[int] = Counter()
        self._pressures: dict[Node, int] = {}

    def pressure(self, node: Node) -> int:
        if node not in self.members:
            return 1
        if node not in self._pressures:
            needs = sorted(map(self.pressure, self.fuser.operands(node)), reverse=True)
            self._pressures[node] = max(need + held for held, need in enumerate(needs))
        return self._pressures[node]

    def finish(self, root: Node) -> Pass:
        swap = {(last := self.emit(root)): 0, 0: last}
        self.result.ops = [_renumbered(op, swap) for op in self.result.ops]
        return self.result

    def _claim(self) -> int:
        register = next(number for number in range(len(self._busy) + 1) if not self._busy[number])
        self._busy[register] = 1
        self.result.registers = max(self.result.registers, register + 1)
        return register

    def emit(self, node: Node) -> int:
        """The register that holds the node. The caller gives up one use of it."""
        if node in self._held:
            return self._held[node]
        if not isinstance(node, n.Apply) or node not in self.members:
            register = self._claim()
            if self.fuser.is_fill(node):
                self.result.ops.append(self.fuser.fill(register, node, self.result))
            elif self.operand:
                self.result.ops += take(register, self.operand(node), self.frame)
            return register
        paired = self._pairwise(node)
        self._held[node] = register = self._apply(node) if paired is None else paired
        self._busy[register] = max(self._uses[node], 1)
        return register

    def _pairwise(self, node: n.Apply) -> int | None:
        sides = self.fuser.operands(node)
        if not self.operand or not self.fuser.pairs(node) or len(sides) < 2:
            return None
        if any(side in self.members or self.fuser.is_fill(side) for side in sides):
            return None
        lhs, rhs = map(self.operand, sides)
        if not all(side.task.result.uniform and not transposes(side.frame, self.frame) for side in (lhs, rhs)):
            return None
        if lhs.task.result.exact or rhs.task.result.exact:
            return None
        if self.result.registers > 1 or self.result.ops:
            return None  # A product adds to what its register holds.
        register = self._claim()
        self.result.ops.append(Pairwise(register, node.primitive, lhs, rhs, location=node.location))
        return register

    def _apply(self, node: n.Apply) -> int:
        operands = self.fuser.operands(node)
        order = sorted(range(len(operands)), key=lambda place: -self.pressure(operands[place]))
        found: dict[Node, int] = {}
        for operand in (operands[place] for place in order):
            if operand in found and operand not in self.members:
                self._busy[found[operand]] += 1
            else:
                found[operand] = self.emit(operand)
        sources = tuple(found[operand] for operand in operands)
        self._busy.subtract(sources)
        dead = [source for source in sources if not self._busy[source]]
        register = dead[0] if dead else self._claim()
        if len(sources) == 1 and not dead:
            self.result.ops.append(Move(register, sources[0], register_type(operands[0].dtype), location=node.location))
            sources = (register,)
        self.result.ops += self.fuser.vector_ops(node, register, sources, self.result)
        return register


def _renumbered(op: TileOp, numbers: Mapping[int, int]) -> TileOp:
    assert isinstance(op, Take | Pairwise | Clip | Fill | Spread | Move | Vector)
    op = replace(op, register=numbers.get(op.register, op.register))
    if isinstance(op, Move):
        return replace(op, source=numbers.get(op.source, op.source))
    return replace(op, sources=tuple(numbers.get(s, s) for s in op.sources)) if isinstance(op, Vector) else op
