"""The habits of TTNN's matmul kernels that no plan states, as rewrites of a program that we lowered from its plan.

Without them, a fit would charge the difference between its kernels and ours to the hardware. The rewritten programs
are only timed. The source is tt-metal's matmul_multicore_reuse_mcast_2d and _1d factories, and their kernels.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace

from benchmarks.silicon.programs import X, Y
from tilewright.ir.index import Expr, call, equal, less
from tilewright.machine.formats import TILE
from tilewright.mesh import program as ir
from tilewright.mesh.plan import Plan, Share
from tilewright.mesh.program import MeshProgram, Role
from tilewright.mesh.tile_ops import Buffer, Matmul, Pack, Setup, Unpack

Code = tuple[ir.Statement, ...]
Rule = Callable[[ir.Statement], Iterable[ir.Statement] | None]


def with_b_beside_the_store(plan: Plan) -> Plan:
    """One of TTNN's processors loads A. The other loads B and stores the result."""
    roles = {"a_ptr": "reader", "b_ptr": "writer"}
    loads = {name: load.model_copy(update={"processor": roles[name]}) for name, load in plan.loads.items()}
    return plan.model_copy(update={"loads": loads})


def as_ttnn_runs_it(program: MeshProgram, plan: Plan, packer_adds: bool = True) -> MeshProgram:
    """`program` is the lowering of `with_b_beside_the_store(plan)`."""
    program = _store_by_subblocks(program, packer_adds)
    program = replace(program, code={role: _rewrite(code, _lean) for role, code in program.code.items()})
    is_split = plan.loads["a_ptr"].share is Share.X and not any(tensor.shard for tensor in program.tensors)
    return _trade_networks(program, less(program.cores[0] // 2, X) * less(0, Y) if is_split else Expr())


def _rewrite(code: Code, rule: Rule) -> Code:
    """Where the rule has no answer for a statement, it goes on inside."""
    result: list[ir.Statement] = []
    for statement in code:
        if (answer := rule(statement)) is not None:
            result += answer
        elif isinstance(statement, ir.Loop | ir.When):
            result.append(replace(statement, body=_rewrite(statement.body, rule)))
        else:
            result.append(statement)
    return tuple(result)


def _lean(statement: ir.Statement) -> Code | None:
    """A shard in L1 is itself the circular buffer. A sender does not wait for its multicast to be acknowledged."""
    if isinstance(statement, ir.Transfer) and statement.tensor.layout.in_l1 and statement.tensor.shard:
        return ()
    if isinstance(statement, ir.When) and any(isinstance(inner, ir.Multicast) for inner in statement.body):
        return (replace(statement, body=tuple(s for s in statement.body if not isinstance(s, ir.WriteBarrier))),)
    return None


def _trade_networks(program: MeshProgram, kept: Expr) -> MeshProgram:
    """B and the result go by the first network and A by the second, but for the cores that are `kept` as they are."""
    code = dict(program.code)
    for role, other in ((Role.READER, Role.WRITER), (Role.WRITER, Role.READER)):
        code[role] = ir.When(kept, program.code[role]), ir.When(1 - kept, program.code[other])
    return replace(program, code=code)


def _store_by_subblocks(program: MeshProgram, packer_adds: bool) -> MeshProgram:
    """The last trip along K unpacks the sums so far, and hands each sub-block to the writer as it is finished.

    Unless the packer adds in L1, every trip but the first unpacks them.
    """
    statements = [statement for _, statement in program.statements]
    (write,) = (statement for statement in statements if isinstance(statement, ir.Write))
    sweep = next(statement for statement in statements if isinstance(statement, ir.Sweep))
    trips = next((s.count for s in statements if isinstance(s, ir.Loop) and s.counter == "k_trip"), None)
    across, whole, trip = sweep.columns // sweep.width, write.tiles.buffer, Expr.of("k_trip")
    sections = sweep.rows // sweep.height * across
    queue = replace(whole, tiles=sweep.height * sweep.width, slots=sections)

    def each_section(*body: ir.Statement) -> ir.Loop:
        return ir.Loop("section", Expr(sections), body)

    def compute(statement: ir.Statement) -> Code | None:
        if not isinstance(statement, ir.Sweep):
            return () if _names(statement, whole) or isinstance(statement, ir.Fence) else None
        product, pack = (next(op for op in statement.ops if isinstance(op, kind)) for kind in (Matmul, Pack))
        sums = next((op.source for op in statement.ops if isinstance(op, Unpack)), pack.target)
        reload = Setup(Unpack(0, sums)), Unpack(0, sums), Setup(product), product, replace(pack, accumulate=Expr())
        ops = statement.ops if trips is None else reload
        section = ir.Sweep(sweep.height, sweep.width, sweep.height, sweep.width, ops)
        last = each_section(ir.Reserve(queue), section, ir.Push(queue))
        if trips is None:
            return (last,)
        middle = statement if packer_adds else replace(statement, ops=reload)
        is_first, is_last = equal(trip, 0), equal(trip, trips - 1)
        kinds = (is_first, statement), (1 - is_first - is_last, middle), (is_last, last)
        return tuple(ir.When(condition, (body,)) for condition, body in kinds)

    def store(statement: ir.Statement) -> Code | None:
        if statement is not write:
            return () if _names(statement, whole) else None
        row, column = (call(function, Expr.of("section"), across) for function in ("div", "rem"))
        row, column = row * sweep.height, column * sweep.width
        edges = [
            replace(e, bound=e.bound - (row * e.row_step + column * e.column_step) * TILE) for e in write.region.edges
        ]
        page = write.page + row * write.tensor.page_grid[1] + column
        part = replace(write, page=page, region=ir.Region(sweep.height, sweep.width, tuple(edges)))
        return (each_section(ir.Wait(queue), part, ir.WriteBarrier(), ir.Pop(queue)),)

    rules = {Role.COMPUTE: compute, Role.WRITER: store}
    code = {**program.code, **{role: _rewrite(program.code[role], rule) for role, rule in rules.items()}}
    return replace(program, code=code, buffers=tuple(queue if b == whole else b for b in program.buffers))


def _names(statement: ir.Statement, buffer: Buffer) -> bool:
    return getattr(statement, "buffer", None) == buffer
