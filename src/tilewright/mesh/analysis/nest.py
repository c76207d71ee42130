"""The nest: a whole launch as a graph of values over named axes, with no programs and no blocks left in it.

A node is a scalar function of its `free` variables. Program ids, tile lanes and loop counters are all such
variables, so `C[m, n] = sum over k of A[m, k] * B[k, n]` looks the same however its author tiled it. A node that
binds an axis hides it from the outside: an axis may be summed over in one place and free in another.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cache, cached_property, partial, reduce
from typing import Any, TypeVar

from tilewright.diagnostics import Location
from tilewright.ir.dtypes import DType
from tilewright.ir.index import Expr, Range, call, less
from tilewright.ir.launch import Memory

N = TypeVar("N", bound="Node")
OPEN_EXTENT = 1 << 30
"""That of an axis whose end only the data knows, or a little more."""


def _same(value: Expr) -> Expr:
    return value


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Node:
    dtype: DType
    location: Location | None = None
    defines: tuple[Define, ...] = ()
    """Where the variables of this node's expressions come from, if they are data."""
    inputs: tuple[Node, ...] = field(init=False)
    expressions: tuple[Expr, ...] = field(init=False)
    free: frozenset[str] = field(init=False)
    key: tuple[object, ...] = field(init=False)
    """Equal for nodes that differ only in their source lines."""

    def __post_init__(self) -> None:
        values = [getattr(self, name) for name in _parts(self) if name != "defines"]
        parts = [part for value in values for part in (value if isinstance(value, tuple) else (value,))]
        expressions = tuple(part for part in parts if isinstance(part, Expr))
        named = frozenset[str]().union(*(value.variables for value in expressions))
        defines = tuple(dict.fromkeys(define for define in self.defines if define.name in named))
        inputs = (*defines, *(part for part in parts if isinstance(part, Node)))
        free = self._free(named.difference(define.name for define in defines).union(*(node.free for node in inputs)))
        # Text tells 0.0 from -0.0, and finds one NaN equal to another.
        key = (type(self), defines, *[repr(value) if isinstance(value, float) else value for value in values])
        vars(self).update(defines=defines, inputs=inputs, expressions=expressions, free=free, key=key)

    def _free(self, used: frozenset[str]) -> frozenset[str]:
        return used.difference(self.binds)

    @property
    def binds(self) -> tuple[str, ...]:
        """The axes that this node needs the whole of."""
        return ()

    def but(self: N, **changes: Any) -> N:
        return replace(self, **changes)

    def mapped(self: N, node: Callable[[Node], Node], expression: Callable[[Expr], Expr] = _same) -> N:
        """With each input and each expression converted."""

        def convert(part: Any) -> Any:
            if isinstance(part, tuple):
                return tuple(map(convert, part))
            return node(part) if isinstance(part, Node) else expression(part) if isinstance(part, Expr) else part

        return type(self)(location=self.location, **{name: convert(getattr(self, name)) for name in _parts(self)})


_PARTS: dict[type, tuple[str, ...]] = {}


def _parts(node: Node) -> tuple[str, ...]:
    if type(node) not in _PARTS:
        _PARTS[type(node)] = tuple(part.name for part in fields(node) if part.init and part.name != "location")
    return _PARTS[type(node)]


@dataclass(frozen=True, eq=False, repr=False)
class Constant(Node):
    value: float


@dataclass(frozen=True, eq=False, repr=False)
class Index(Node):
    """An index expression as a value. A float is a run-time argument, and the expression gives its bits."""

    value: Expr


@dataclass(frozen=True, eq=False, repr=False)
class Define(Node):
    """Makes an int32 value a variable that expressions can use."""

    name: str
    value: Node
    narrowed: bool = False
    """Whether the kernel's value has 64 bits."""


@dataclass(frozen=True, eq=False, repr=False)
class Apply(Node):
    primitive: str
    operands: tuple[Node, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Masked(Apply):
    """The one operand where every guard is negative, and `other` elsewhere. Each guard is an edge of slope 0 or 1."""

    guards: tuple[Expr, ...]
    other: float


@dataclass(frozen=True, eq=False, repr=False)
class Quotient(Apply):
    """A division whose whole part is taken. It stays a division, since `41 * (1 / 41)` is less than 1."""


@dataclass(frozen=True, eq=False, repr=False)
class Dot(Node):
    """The sum of products over some axes, at the matrix unit's precision."""

    lhs: Node
    rhs: Node
    over: tuple[str, ...]

    @property
    def binds(self) -> tuple[str, ...]:
        return self.over


@dataclass(frozen=True, eq=False, repr=False)
class Reduce(Node):
    """`add`, `min`, `max` or the `mul` of floats over some axes, in any order."""

    primitive: str
    operand: Node
    over: tuple[str, ...]
    by_product: bool = False
    """Whether it is a sum for which the matrix unit's precision will do."""

    @property
    def binds(self) -> tuple[str, ...]:
        return self.over


@dataclass(frozen=True, eq=False, repr=False)
class Parameter(Node):
    """An argument of a scan's combiner."""

    number: int


@dataclass(frozen=True, eq=False, repr=False)
class Scan(Node):
    """Result `number` of combining the operands along an axis: every prefix, or with `total` only the last.

    `combined` gives the results from the parameters, of which the left side's come first.
    """

    operands: tuple[Node, ...]
    axis: str
    length: int
    combined: tuple[Node, ...]
    number: int
    total: bool

    @property
    def binds(self) -> tuple[str, ...]:
        return (self.axis,)

    @property
    def is_running_sum(self) -> bool:
        """Whether the vector unit can do it."""
        match self.combined:
            case (Apply("add", (Parameter(left), Parameter(right))),) if left != right and not self.total:
                return self.dtype is DType.F32 and self.axis in self.operands[0].free
        return False

    def _free(self, used: frozenset[str]) -> frozenset[str]:
        return used - {self.axis} if self.total else used | {self.axis}


@dataclass(frozen=True, eq=False, repr=False)
class Word(Node):
    """The low (0) or high (1) word of a 64-bit scan or ordered load, which is done again for each."""

    source: Node
    half: int


@dataclass(frozen=True, eq=False, repr=False)
class Relabel(Node):
    """The operand, with each axis of `over` at the matching index."""

    operand: Node
    over: tuple[str, ...]
    indices: tuple[Expr, ...]

    @property
    def binds(self) -> tuple[str, ...]:
        return self.over

    def _free(self, used: frozenset[str]) -> frozenset[str]:
        used_indices = (index for axis, index in zip(self.over, self.indices, strict=True) if axis in self.operand.free)
        return self.operand.free.difference(self.over).union(*(index.variables for index in used_indices))


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Access(Node):
    """The element at `offset + indirect`, where every guard is negative and the mask holds."""

    memory: Memory
    offset: Expr
    guards: tuple[Expr, ...] = ()
    indirect: Node | None = None
    mask: Node | None = None
    order: int = 0
    """Counts up in program order. It is 0 for a load from memory that is never written, which has no order."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Load(Access):
    other: float = 0
    assumed: tuple[Expr, ...] = ()
    """More guards. Where one of these fails, nothing uses the value."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Store(Access):
    value: Node
    primitive: str | None = None
    """If given, the value is combined with what is there, atomically, and this node is what was there."""
    repeats: tuple[Expr, ...] = ()
    """The axes over which an atomic happens, whether or not anything else in it varies over them."""
    expected: Node | None = None
    """What memory must hold for a compare-and-exchange to store."""


@dataclass(frozen=True, eq=False, repr=False)
class Message(Node):
    """Where the guards and the mask hold, print a line, or fail with it. `text` is a format for the values."""

    text: str
    values: tuple[Node, ...]
    guards: tuple[Expr, ...]
    mask: Node | None
    fails: bool


@dataclass(frozen=True, eq=False, repr=False)
class Meet(Node):
    """Passes `count` barriers with the other cores of a rectangle. `core` gives this one's column and row."""

    count: Expr
    core: tuple[Expr, ...]
    rectangle: tuple[int, ...]
    order: int


@dataclass(frozen=True, eq=False, repr=False)
class Carried(Node):
    """What a loop's previous trip left. `varies` lists its free variables, the loop's counter among them."""

    counter: str
    number: int
    varies: tuple[Expr, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Loop(Node):
    """Trips that run in order. `body` holds their effects."""

    counter: str
    count: Expr
    carried: tuple[Carried, ...]
    initial: tuple[Node, ...]
    following: tuple[Node, ...]
    body: tuple[Node, ...]
    proceeds: Expr = field(default_factory=lambda: Expr(1))
    """A condition that is tested before each trip, as by a `while`."""

    def _free(self, used: frozenset[str]) -> frozenset[str]:
        return used - {self.counter}

    @property
    def steering(self) -> frozenset[str]:
        """What the number of trips depends on."""
        return Index(self.count + self.proceeds, dtype=self.dtype, defines=self.defines).free - {self.counter}

    def is_plain(self, nest: Nest) -> bool:
        """Whether it has no effects, and always makes the same trips."""
        return not self.body and self.count == Expr(nest.extents[self.counter]) and self.proceeds == Expr(1)


@dataclass(frozen=True, eq=False, repr=False)
class Result(Node):
    """What a loop's last trip left."""

    loop: Loop
    number: int

    def _free(self, used: frozenset[str]) -> frozenset[str]:
        return self.loop.carried[self.number].free - {self.loop.counter}


def apply(primitive: str, *operands: Node, dtype: DType | None = None, location: Location | None = None) -> Apply:
    """By default the result has the last operand's type, and the first source line that an operand has."""
    location = location or next((operand.location for operand in operands if operand.location), None)
    return Apply(primitive, operands, dtype=dtype or operands[-1].dtype, location=location)


def is_constant(node: Node, value: float) -> bool:
    return isinstance(node, Constant) and node.value == value


def step_along(value: Node, axis: str) -> int | None:
    """How much an integer, or an access's offset, grows from one index of an axis to the next, if that is fixed."""

    def growth(part: Node | Expr | None) -> int | None:
        match part:
            case Expr():
                return part.coefficient(axis) if part.is_affine_in(axis) else None
            case Node() if axis in part.free:
                operands = part.operands if isinstance(part, Apply) and part.primitive in ("add", "cast") else ()
                return total(part.value) if isinstance(part, Index) else total(*operands) if operands else None
        return 0

    def total(*parts: Node | Expr | None) -> int | None:
        steps = [growth(part) for part in parts]
        return None if None in steps else sum(filter(None, steps))

    return total(value.offset, value.indirect) if isinstance(value, Access) else growth(value)


def all_hold(guards: Iterable[Expr], source: Node) -> Node:
    """Some of a node's guards, as one condition."""
    condition = reduce(partial(call, "and"), (less(guard, 0) for guard in guards))
    return Index(condition, dtype=DType.BOOL, location=source.location, defines=source.defines)


def reachable(roots: Iterable[Node]) -> list[Node]:
    """The roots and all that they use, each after its inputs."""
    done: dict[Node, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        current, ready = stack.pop()
        if ready:
            done[current] = None
        elif current not in done:
            stack.append((current, True))
            stack += [(operand, False) for operand in reversed(current.inputs)]
    return list(done)


@dataclass(frozen=True)
class Nest:
    body: tuple[Node, ...]
    """The effects in program order: stores, loads from memory that is written, and loops that hold either."""
    extents: Mapping[str, int]
    """Every axis and loop counter runs from 0 to below its extent. Any other free variable is a run-time argument."""
    lanes: frozenset[str]
    """The axes that are, or include, a dimension of the kernel's own tiles."""
    frozen: frozenset[str] = frozenset()
    """Lanes that stay in one block, because the order of the kernel's accesses matters among them."""
    is_flattened: bool = False
    """Whether an online softmax or a ragged loop has become reductions."""

    @cached_property
    def nodes(self) -> list[Node]:
        return reachable(self.body)

    def all(self, kind: type[N]) -> list[N]:
        return [found for found in self.nodes if isinstance(found, kind)]

    @cached_property
    def users(self) -> dict[Node, list[Node]]:
        users: dict[Node, list[Node]] = {found: [] for found in self.nodes}
        for user in self.nodes:
            for operand in user.inputs:
                users[operand].append(user)
        return users

    @cached_property
    def ranges(self) -> dict[str, Range]:
        return {axis: (0, extent - 1) for axis, extent in self.extents.items()}

    @cached_property
    def counters(self) -> frozenset[str]:
        return frozenset(loop.counter for loop in self.all(Loop))

    @cached_property
    def axes(self) -> tuple[str, ...]:
        """The variables in use that a plan may cut into blocks."""
        used = frozenset[str]().union(*(found.free.union(found.binds) for found in self.nodes))
        return tuple(axis for axis in self.extents if axis in used and axis not in self.counters)

    @cached_property
    def bound(self) -> frozenset[str]:
        return frozenset(axis for found in self.nodes for axis in found.binds)

    @cached_property
    def placed(self) -> tuple[str, ...]:
        """If cores meet, the axes that number the columns and rows of the mesh. They stay exactly as they are."""
        return tuple(axis for meet in self.all(Meet)[:1] for place in meet.core for axis in place.variables)

    def is_open(self, axis: str) -> bool:
        return self.is_flattened and self.extents.get(axis, 1) > OPEN_EXTENT // 2 and axis in self.bound

    def sums(self) -> Iterator[Expr]:
        """Every sum in an index expression."""
        values = {value for found in self.nodes if not isinstance(found, Carried) for value in found.expressions}
        return (total for value in values for total in value.sums())

    def rewrite(
        self,
        visit: Callable[[Node], Node] | None = None,
        expression: Callable[[Expr], Expr] | None = None,
        substitutes: Mapping[Node, Node] | None = None,
    ) -> Nest:
        """Rebuild from the leaves up, merging nodes that become equal. `visit` sees a node with its new inputs."""
        rebuilt: dict[Node, Node] = {}
        unique: dict[tuple[object, ...], Node] = {}
        new_input, new_expression = rebuilt.__getitem__, cache(expression) if expression else _same
        for old in self.nodes:
            parts = tuple(map(new_input, old.inputs)), tuple(map(new_expression, old.expressions))
            new = old if parts == (old.inputs, old.expressions) else old.mapped(new_input, new_expression)
            if (visited := unique.get(new.key)) is None:
                visited = unique[new.key] = visit(new) if visit else new
            result = substitutes.get(old, visited) if substitutes else visited
            if result is not visited and result.inputs == old.inputs and result.inputs != visited.inputs:
                result = result.mapped(new_input)  # A variant of the old node follows its inputs too.
            rebuilt[old] = result
        return self.with_body(map(new_input, self.body))

    def with_body(self, effects: Iterable[Node]) -> Nest:
        """The nest itself if nothing changes, so that what it has worked out is kept."""
        return self if (body := tuple(effects)) == self.body else replace(self, body=body)
