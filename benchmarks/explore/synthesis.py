"""Summed parts against synthesis of a whole small fabric: `python -m benchmarks.explore.synthesis [SIDE]`."""

from __future__ import annotations

import argparse

from tilewright.cgra.netlist import netlist_of
from tilewright.cgra.rtl import verilog_modules
from tilewright.explore.synthesis import logic_of, synthesise_text
from tilewright.machine.files import load_fabric


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("side", type=int, nargs="?", default=2)
    side = parser.parse_args().side
    fabric = load_fabric("fusion").changed({"rows": side, "columns": side, "scratchpad": {"banks": 4 * side}})
    fabric = fabric.changed({"scratchpad": {"bank_bytes": 256}})
    parts = logic_of(fabric)
    print(f"summed: {parts.transistors:,} transistors, {max(parts.compute_gates, parts.memory_gates):g} gates deep")
    text = "\n".join(verilog_modules(netlist_of(fabric)).values())
    whole = synthesise_text(text, "read_verilog -sv", "hierarchy -top tw_cgra")
    print(f"whole:  {whole.transistors:,} transistors, {whole.gates} gates deep")


if __name__ == "__main__":
    main()
