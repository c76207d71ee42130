"""Our planner and the restated baselines. Each says which runs of a case are its own, and the fastest one counts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from benchmarks.baselines.ttnn import default_matmul
from benchmarks.mesh.cases import Case
from tilewright.machine.mesh import Mesh
from tilewright.mesh.options import Options, Technique
from tilewright.mesh.plan import Delivery, Plan, Share
from tilewright.mesh.tasks import graph as t

_SPREADING = (Technique.BALANCING, Technique.PLACING, Technique.STAGGERING)
_OURS_ALONE = (Technique.SENDERS, Technique.DEPTHS, Technique.RELAYS, *_SPREADING)
_REWRITING = (Technique.FLATTENING, Technique.LIMITS, Technique.PRODUCTS)
_BEYOND_TILELOOM = (*_OURS_ALONE, *_REWRITING, Technique.SPLITTING, Technique.FACTORING)
_DECODE_GROUP = 16
"""The most cores that TTNN gives one KV head by default."""


@dataclass(frozen=True)
class Attempt:
    launch: Callable[[], None]
    options: Options
    pins: Callable[[int, t.TaskGraph], Plan] = field(default=lambda number, graph: Plan())
    """For each of the case's launches."""


Planner = Callable[[Case, Mesh, Options], Iterator[Attempt]]


def ours(case: Case, machine: Mesh, options: Options) -> Iterator[Attempt]:
    """The kernel as its author wrote it, with nothing tuned."""
    yield Attempt(case.launch, options)


def naive(case: Case, machine: Mesh, options: Options) -> Iterator[Attempt]:
    """Blocks of 128 x 128 results on all the cores, each reading its own operands."""

    def pins(number: int, graph: t.TaskGraph) -> Plan:
        return Plan(blocks={axis: 128 for axis in "mnk" if axis in graph.analysis.vector} if case.shapes else {})

    yield Attempt(
        case.launch, replace(options, without=tuple(sorted({*Technique} - {Technique.FACTORING})), top_k=1), pins
    )


def tileloom(case: Case, machine: Mesh, options: Options) -> Iterator[Attempt]:
    """Our own search, within the paper's space. It also tunes the kernel's own blocks and splits."""
    for launch in case.variants(machine.cores):
        yield Attempt(launch, replace(options, without=_BEYOND_TILELOOM))


def ttnn(case: Case, machine: Mesh, options: Options) -> Iterator[Attempt]:
    """The vendor's distribution of the work. Outside matmuls, our search chooses the block sizes for it."""
    options = replace(options, without=(*_OURS_ALONE, Technique.KEEPING, Technique.STAGES))
    if case.shapes:
        yield Attempt(case.launch, replace(options, without=()), partial(_matmul, case.shapes, machine))
    elif case.family == "decode" and "unequal" not in case.name:
        yield Attempt(case.launch, options, partial(_decode, machine))
    elif case.family != "mamba":  # TTNN has no fused chunk scan.
        if case.family == "decode":
            yield Attempt(case.launch, options, partial(_by_sequence, machine))
        unshared = (Technique.MULTICAST,) * (case.family != "attention")
        without = (*options.without, *unshared, Technique.SPLITTING, Technique.FLATTENING)
        yield from (Attempt(launch, replace(options, without=without)) for launch in case.variants(machine.cores))


def _matmul(shapes: Sequence[tuple[int, int, int, int]], machine: Mesh, number: int, graph: t.TaskGraph) -> Plan:
    """A kernel with two weights gets the same distribution, with blocks that our search fits to L1."""
    transfers = [task for task in graph.tasks if isinstance(task, t.Transfer)]
    formats = tuple(task.tensor.format for task in (*transfers[:2], transfers[-1]))
    plan = default_matmul(machine, *shapes[number], formats, graph.wide_registers)
    if len(transfers) == 3:
        return plan
    loads = {task.name: plan.loads["b_ptr" if "n" in task.needs else "a_ptr"] for task in transfers[:-1]}
    return Plan(x=plan.x, y=plan.y, waves=plan.waves, loads=loads, staggered=False, networks=plan.networks)


def _decode(machine: Mesh, number: int, graph: t.TaskGraph) -> Plan:
    """Each KV head has a group of cores, which split its length and merge by a tree, as ours do."""
    nest = graph.analysis.nest
    (heads,) = [axis for axis in graph.analysis.parallel if axis not in graph.analysis.vector]
    (width, height), count, best = machine.grid, nest.extents[heads], (0, (), ())
    for across in range(1, width + 1):
        for down in range(1, min(height, _DECODE_GROUP // across) + 1):
            tiles = nest.extents["n"] // 32
            x, y = ((heads, width // across), ("n", across)), ((heads, height // down), ("n", down))
            if (across * down - 1) * -(-tiles // (across * down)) < tiles:
                best = max(best, (1 / (-(-count // (x[0][1] * y[0][1])) * -(-tiles // (across * down))), x, y))
    loads = {task.name: Delivery(share=Share.NONE) for task in graph.tasks if isinstance(task, t.Load)}
    return Plan(x=best[1], y=best[2], loads=loads, fan_in=2)


def _by_sequence(machine: Mesh, number: int, graph: t.TaskGraph) -> Plan:
    """Each sequence has its own cores, which share out its KV heads and stop at its length."""
    (width, height), extents = machine.grid, graph.analysis.nest.extents
    (sequences,) = graph.steering("n")
    (heads,) = {*graph.analysis.parallel} - {*graph.analysis.vector, sequences}
    down = min(-(-extents[sequences] // width), height)
    return Plan(x=((sequences, width),), y=((sequences, down), (heads, min(height // down, extents[heads]))))


PLANNERS: dict[str, Planner] = {"ours": ours, "ttnn": ttnn, "tileloom": tileloom, "naive": naive}
