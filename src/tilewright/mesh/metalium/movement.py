"""Print what the reader and the writer move: pages, padding, multicasts and semaphores."""

from __future__ import annotations

from tilewright.machine.formats import TILE, Format
from tilewright.mesh.metalium.printer import Printer, float_literal
from tilewright.mesh.metalium.scope import Scope, integer_type
from tilewright.mesh.program import (
    Cores,
    Multicast,
    MulticastSemaphore,
    Pad,
    Read,
    ReadBarrier,
    Region,
    Send,
    SetSemaphore,
    Signal,
    Statement,
    Transfer,
    WaitSemaphore,
    Write,
    WriteBarrier,
)
from tilewright.mesh.tile_ops import Tiles


def print_movement(out: Printer, scope: Scope, statement: Statement) -> None:
    match statement:
        case Read(tensor, page, region, tiles) | Write(tensor, page, region, tiles):
            assert tensor.format is tiles.buffer.format, "a transfer cannot convert"
            reads = isinstance(statement, Read)
            routine = f"tw::read<{statement.burst}>" if isinstance(statement, Read) else "tw::write"
            operands = [out.tensor(tensor), scope.spell(page), block(out, scope, tiles, reserved=reads)]
            _call(out, routine, *operands, _region(scope, region), _crossings(out, statement))
        case Pad(region, tiles) if statement.clears_rows:
            _call(out, "tw::clear_rows", block(out, scope, tiles, reserved=True), _region(scope, region))
        case Pad(region, tiles, value):
            filler = str(int(value)) if tiles.buffer.format is Format.INT32 else float_literal(value)
            _call(out, "tw::pad", block(out, scope, tiles, reserved=True), _region(scope, region), filler)
        case ReadBarrier():
            _call(out, "tw::read_barrier")
        case WriteBarrier():
            _call(out, "tw::write_barrier")
        case Multicast(buffer, cores, source) if source:
            buffers = out.buffer(source), out.buffer(buffer)
            _call(out, "Mesh::relay", *buffers, buffer.bytes // buffer.slots, _cores(scope, cores))
        case Multicast(buffer, cores):
            _call(out, "Mesh::multicast", out.buffer(buffer), buffer.bytes // buffer.slots, _cores(scope, cores))
        case Send(source, target, tile, x, y):
            place = map(scope.spell, (tile * target.format.tile_bytes, x, y))
            _call(out, "Mesh::send", out.buffer(source), source.bytes // source.slots, out.buffer(target), *place)
        case SetSemaphore(semaphore, value):
            _call(out, "noc_semaphore_set", f"tw::semaphore({semaphore})", value)
        case WaitSemaphore(semaphore, value):
            _call(out, "noc_semaphore_wait", f"tw::semaphore({semaphore})", value)
        case Signal(semaphore, x, y):
            _call(out, "Mesh::signal", semaphore, scope.spell(x), scope.spell(y))
        case MulticastSemaphore(semaphore, cores):
            _call(out, "Mesh::multicast_semaphore", semaphore, _cores(scope, cores))
        case _:
            raise AssertionError(f"cannot print {statement}")


def format_type(format: Format) -> str:
    return f"tw::{format.capitalize()}"


def block(out: Printer, scope: Scope, tiles: Tiles, *, reserved: bool) -> str:
    """A `tw::Block` in the slot that the producer has reserved, or else the one at the front."""
    slot = f"get_{'write' if reserved else 'read'}_ptr({out.buffer(tiles.buffer)})"
    base = scope.narrowed(tiles.base)
    return f"tw::Block<{format_type(tiles.buffer.format)}>{{{slot}, {base}, {tiles.row_pitch}, {tiles.column_pitch}}}"


def _call(out: Printer, function: str, *arguments: object) -> None:
    out.line(f"{function}({', '.join(map(str, arguments))});")


def _crossings(out: Printer, transfer: Transfer) -> str:
    if not transfer.crossings:
        return "tw::Direct{}"
    tensor, width = transfer.tensor, out.program.cores[0]
    table = out.table("uint16_t" if max(transfer.crossings) < 1 << 16 else "uint32_t", transfer.crossings)
    mask = f"{table}[get_absolute_logical_y() * {width} + get_absolute_logical_x()]"
    if tensor.shard is None:
        return f"tw::Crossing{{{mask}}}"
    return f"tw::ShardCrossing<{tensor.page_grid[1]}, {tensor.shard[0]}, {tensor.shard[1]}>{{{mask}}}"


def _cores(scope: Scope, cores: Cores) -> str:
    return f"{{{scope.narrowed(cores.x)}, {scope.narrowed(cores.y)}, {cores.width}, {cores.height}}}"


def _region(scope: Scope, region: Region) -> str:
    if not region.edges:
        return f"tw::Region<0>{{{region.rows}, {region.columns}}}"
    reach = max(TILE * (abs(e.row_step) * region.rows + abs(e.column_step) * region.columns) for e in region.edges)
    integer = integer_type((-reach, reach), *(scope.range(edge.bound) for edge in region.edges))
    edges = ", ".join(f"{{{edge.row_step}, {edge.column_step}, {scope.spell(edge.bound)}}}" for edge in region.edges)
    parameters = f"{len(region.edges)}{'' if integer == 'int32_t' else f', {integer}'}"
    return f"tw::Region<{parameters}>{{{region.rows}, {region.columns}, {{{edges}}}}}"
