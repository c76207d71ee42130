"""Maps one-bit logic to LUTs. What fits one LUT needs only its truth table; Yosys and ABC minimise and map the rest."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from tilewright.cgra.loops.values import Value, truth_table, variable, walk
from tilewright.cgra.yosys import run_yosys
from tilewright.ir.dtypes import DType

_GATES = {"and": "11 1", "or": "1- 1\n-1 1", "xor": "01 1\n10 1", "select": "1-1 1\n-10 1"}


@dataclass(frozen=True)
class Lut:
    inputs: Sequence[Value]
    table: int
    """Bit `n` is its output when its inputs are the bits of `n`."""


def map_logic(roots: Sequence[Value], is_gate: Callable[[Value], bool], size: int) -> dict[Value, Lut]:
    """A LUT for each root, and for each new variable that those take as an input."""
    luts, large = {}, []
    for root in roots:
        inputs = [each for each in walk([root], is_gate) if not is_gate(each) and each.number is None]
        if len(inputs) <= size:
            luts[root] = Lut(inputs, truth_table(root, inputs))
        else:
            large.append(root)
    if not large:
        return luts
    cone = list(walk(large, is_gate))
    names = {value: f"n{place}" for place, value in enumerate(cone)}
    leaves = {names[value]: value for value in cone if not is_gate(value) and value.number is None}
    lines = [".model logic", f".inputs {' '.join(leaves)}", f".outputs {' '.join(names[root] for root in large)}"]
    for value in cone:
        if value.number is not None:
            lines += [f".names {names[value]}", *["1"] * value.number]
        elif is_gate(value):
            lines += [f".names {' '.join(names[each] for each in (*value.args, value))}", _GATES[value.op]]
    cells = _minimised("\n".join([*lines, ".end", ""]), size)
    wires = {name: variable("lut", DType.BOOL) for name in cells} | leaves | {names[root]: root for root in large}
    return {wires[name]: Lut([wires[each] for each in inputs], table) for name, (inputs, table) in cells.items()} | luts


@lru_cache(maxsize=256)
def _minimised(blif: str, size: int) -> dict[str, tuple[list[str], int]]:
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "logic.blif"), Path(folder, "luts.blif")
        source.write_text(blif)
        run_yosys(
            f'read_blif -sop "{source}"', "techmap", f"abc -lut {size}", "opt_clean -purge", f'write_blif "{result}"'
        )
        entries = [entry.splitlines() for entry in result.read_text().split("\n.") if entry.startswith("names")]
    cells = {}
    for header, *rows in entries:
        *inputs, output = header.split()[1:]
        cubes = [row.removesuffix("1").strip() for row in rows if row.endswith("1")]
        covered = (
            any(all(bit in ("-", str(n >> place & 1)) for place, bit in enumerate(cube)) for cube in cubes)
            for n in range(1 << len(inputs))
        )
        cells[output] = inputs, sum(on << n for n, on in enumerate(covered))
    return cells
