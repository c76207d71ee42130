"""Tasks: a nest as operations on whole blocks, each given to one of a core's processors. They hold for any plan."""

from __future__ import annotations

from collections.abc import Iterable, Set
from dataclasses import dataclass
from functools import cached_property

from tilewright.diagnostics import Location
from tilewright.ir.dtypes import DType
from tilewright.ir.index import Expr
from tilewright.machine.formats import TILE, Fidelity, Format
from tilewright.mesh.analysis import Analysis
from tilewright.mesh.analysis.views import Frame
from tilewright.mesh.program import Role
from tilewright.mesh.scalar_ops import Step
from tilewright.mesh.tensors import DeviceTensor
from tilewright.mesh.tile_ops import TileOp


@dataclass(frozen=True)
class Block:
    """How a task's result lies in L1."""

    frame: Frame
    format: Format
    consumer: Role = Role.COMPUTE
    queued: bool = False
    """Whether it goes through a queue even if the compute processor makes it."""
    exact: bool = False
    column_major: bool = False
    uniform: bool = True
    """Whether it repeats along a direction that has no axis. If not, only the first row or column there is valid."""

    @property
    def axes(self) -> tuple[str, ...]:
        return tuple(axis for axis in self.frame if axis)


@dataclass(eq=False, kw_only=True, repr=False)
class Task:
    block: Block | None = None
    """The result, if there is one."""
    inputs: tuple[Task, ...] = ()
    needs: frozenset[str] = frozenset()
    """The axes and counters that must have a block, or a value, before this task can run."""
    ordered: bool = False
    """Whether it runs once, where the kernel has it. Any other task runs wherever it is needed."""
    location: Location | None = None

    @property
    def result(self) -> Block:
        assert self.block is not None
        return self.block


@dataclass(frozen=True)
class Operand:
    """A task's result, with the axes that its user knows it by."""

    task: Task
    frame: Frame


# What a `Compute` task does, before a plan has said how large its blocks are or where they lie.


@dataclass(frozen=True)
class Take(TileOp):
    """Unpack an operand, transposed if its frame says so."""

    register: int
    operand: Operand


@dataclass(frozen=True)
class Pairwise(TileOp):
    """`Combine` two operands."""

    register: int
    primitive: str
    lhs: Operand
    rhs: Operand


@dataclass(frozen=True)
class Clip(TileOp):
    """`Mask` a register where a guard fails."""

    register: int
    guard: Expr
    value: float


@dataclass(frozen=True)
class Reduction:
    """Sums the product of two operands into register 0, or folds one operand into it."""

    primitive: str
    operands: tuple[Operand, ...]
    over: tuple[str, ...]
    axis: str | None
    """The vector axis among `over`."""
    dtype: DType
    partial: Format
    """The format of the total so far, between the blocks of a long axis."""

    @property
    def is_dot(self) -> bool:
        return len(self.operands) == 2


@dataclass(eq=False, kw_only=True, repr=False)
class Compute(Task):
    """One pass through the destination registers, which leaves the result in register 0."""

    before: tuple[TileOp, ...] = ()
    """Puts in register 0 what a dot starts from."""
    reduction: Reduction | None = None
    ops: tuple[TileOp, ...] = ()
    registers: int = 1
    into: Carry | None = None
    """Where the result goes, if it is the next value of something that a loop carries."""
    accumulates: bool = False
    """Whether the packer adds the result to that."""

    @property
    def target(self) -> Carry:
        assert self.into is not None
        return self.into


@dataclass(frozen=True)
class Rescaling:
    """Sums that are proportional to `function(-scale * peak)`, so that they can follow a peak that is still growing."""

    peak: Compute
    sums: tuple[Compute, ...]
    function: str
    scale: float


@dataclass(eq=False, kw_only=True, repr=False)
class Transfer(Task):
    """Moves a block as tiles."""

    name: str
    tensor: DeviceTensor
    frame: Frame
    coordinates: tuple[Expr, ...]
    guards: tuple[Expr, ...]
    serves: frozenset[str]
    """The axes along which it is of any use. It happens only in the first block of any other."""


@dataclass(eq=False, kw_only=True, repr=False)
class Load(Transfer):
    padded: tuple[Expr, ...]
    """The guards whose failure must be seen as `other`."""
    other: float
    role: Role | None = None
    """The processor, if the plan has no choice of one."""


@dataclass(eq=False, kw_only=True, repr=False)
class Store(Transfer):
    source: Task

    def widened(self, guard: Expr) -> Expr:
        """A guard that only marks the tensor's end lets the rest of its tile through, which is padding.

        A whole tile is one packet, and a cut one has two for each row. A block format's columns share exponents.
        """
        row, column = (c - size for c, size in zip(self.coordinates[-2:], self.tensor.shape[-2:], strict=True))
        height, width = self.tensor.shape[-2:]
        if guard == row and height % TILE > 2:
            return guard - -height % TILE
        return guard - -width % TILE if guard == column and height > 2 and not self.tensor.format.is_block else guard


@dataclass(frozen=True)
class Element:
    """A step of scalar code that reads a task's result. In a position, `origin(axis)` is where the block starts."""

    name: str
    dtype: DType
    task: Task
    row: Expr
    column: Expr


def origin(axis: str) -> str:
    return f"{axis}.origin"


@dataclass(eq=False, kw_only=True, repr=False)
class Scalar(Task):
    """Scalar code over the elements of `span`. The result, if there is one, is the step that `value` names."""

    role: Role
    span: Frame
    steps: tuple[Step | Element, ...]
    value: str | None = None
    columns: int | None = None
    """How far along the columns' axis to go, if not to its end."""
    serves: frozenset[str] | None = None


@dataclass(eq=False, kw_only=True, repr=False)
class Define(Task):
    """Gives a variable its value on each processor, from one input for each."""

    name: str
    narrowed: bool


@dataclass(eq=False, kw_only=True, repr=False)
class Carry(Task):
    """The place of a value that a loop carries."""


@dataclass(eq=False, kw_only=True, repr=False)
class Loop(Task):
    """Its inputs define the variables of its count."""

    counter: str
    count: Expr
    steered_by: frozenset[str]
    """The axes on which the count depends."""
    carries: tuple[Carry, ...]
    initial: tuple[Compute, ...]
    body: tuple[Task, ...]
    """The effects, and then the tasks that write the carries."""


@dataclass(eq=False, kw_only=True, repr=False)
class Test(Task):
    """Ends the loop that it starts the body of, unless a condition holds. Its inputs define the variables of that."""

    condition: Expr


@dataclass(eq=False, kw_only=True, repr=False)
class Meet(Task):
    """Passes `count` barriers with the other cores of a rectangle."""

    count: Expr
    rectangle: tuple[int, ...]


@dataclass(eq=False, kw_only=True, repr=False)
class Outcome(Task):
    """A carry after its loop, which is the one input."""

    carry: Carry


def cone(roots: Iterable[Task]) -> set[Task]:
    """The roots and all that they use."""
    found, pending = set(), list(roots)
    while pending:
        if (task := pending.pop()) not in found:
            found.add(task)
            pending += (*task.inputs, *task.initial, *task.body) if isinstance(task, Loop) else task.inputs
    return found


@dataclass(frozen=True, eq=False)
class TaskGraph:
    name: str
    analysis: Analysis
    body: tuple[Task, ...]
    tasks: tuple[Task, ...]
    """Every task, each after its inputs."""
    tensors: tuple[DeviceTensor, ...]
    fidelity: Fidelity
    wide_registers: bool
    serial: frozenset[str]
    """The axes that cores may not share, since only a single core keeps its atomics atomic."""
    scalars: dict[str, tuple[str, DType]]
    location: Location | None
    depths: dict[Location | None, int]
    """The slots that the kernel itself asks for, in the queues of the loads at some places."""
    rescalings: tuple[Rescaling, ...] = ()

    @cached_property
    def reductions(self) -> dict[Compute, set[Task]]:
        """Each task that reduces, with all that it uses."""
        return {task: cone(task.inputs) for task in self.tasks if isinstance(task, Compute) and task.reduction}

    def siblings(self, task: Compute, fixed: Set[str]) -> list[Compute]:
        """The reductions that can share a task's loops, and gain by it, where the `fixed` axes have no loops."""

        def kind(member: Compute) -> object:
            assert member.reduction
            alone = member.into or any(used.ordered for used in self.reductions[member])
            return member if alone else (frozenset(member.reduction.over), member.needs.difference(fixed))

        group = [task]
        for other, used in self.reductions.items():
            apart = all(member not in used and other not in self.reductions[member] for member in group)
            if other is not task and kind(other) == kind(task) and apart and used & self.reductions[task]:
                group.append(other)
        return group[1:]

    def is_needed_everywhere(self, task: Compute) -> bool:
        """Whether every core that shares a reduction goes on to use its result, or only the first of them."""
        assert task.reduction
        over = set(task.reduction.over)
        stored = any(over & (getattr(user, "serves", None) or set()) for user in self.tasks if user.ordered)
        users = (user for user in self.tasks if isinstance(user, Define) or user in self.reductions)
        return (
            stored
            or any(task in cone(user.inputs) for user in users)
            or any(task in cone([loop]) for loop in self.loops)
        )

    def adds_in_pairs(self, reduction: Reduction) -> bool:
        """Whether the matrix unit may add two cores' totals. It is as accurate as 16-bit registers are."""
        return reduction.primitive == "add" and not self.wide_registers

    def steering(self, variable: str) -> frozenset[str]:
        """The axes on which the trips of a loop, or of an axis with a limit, depend."""
        limit = self.analysis.limits.get(variable)
        loops = (loop.steered_by for loop in self.loops if loop.counter == variable)
        return limit.steered_by if limit else frozenset[str]().union(*loops)

    @cached_property
    def read_by_elements(self) -> set[Task]:
        """What scalar code uses. That goes through all of a block, also beyond a limit."""
        return cone(task for task in self.tasks if isinstance(task, Scalar))

    def slots(self, task: Task) -> int:
        """For the queue into or out of scalar code: two if that code only moves lines, so that it can run ahead."""
        return 1 + (task in self._beside_lines)

    @cached_property
    def _beside_lines(self) -> set[Task]:
        movers = [task for task in self.tasks if any(getattr(s, "by_lines", False) for s in getattr(task, "steps", ()))]
        return {*movers, *(used for task in movers for used in task.inputs)}

    @cached_property
    def largest_sharded(self) -> Transfer | None:
        """The transfer of the largest tensor that is sharded over the DRAM's banks."""
        moves = (task for task in self.tasks if isinstance(task, Transfer))
        sharded = (task for task in moves if task.tensor.shard and not task.tensor.layout.in_l1)
        return max(sharded, key=lambda task: task.tensor.pages * task.tensor.format.tile_bytes, default=None)

    @cached_property
    def loops(self) -> list[Loop]:
        return [task for task in self.tasks if isinstance(task, Loop)]
