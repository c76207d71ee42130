"""Verilog for a fabric's array, sequencer and scratchpad, generated with Amaranth from its netlist."""

from __future__ import annotations

import re
import tempfile
from functools import lru_cache
from pathlib import Path

from tilewright.cgra.netlist import Netlist
from tilewright.cgra.yosys import run_yosys
from tilewright.diagnostics import require


@lru_cache(maxsize=4)
def verilog_modules(netlist: Netlist) -> dict[str, str]:
    """The text of `tw_cgra`, and of each kind of unit that it has. `tw_float` is left as a black box."""
    rtlil = require("amaranth.back.rtlil", "cgra")
    from tilewright.cgra.rtl.top import build_top
    from tilewright.cgra.rtl.unit import build_unit, kind_of

    kinds = {kind_of(unit): unit for unit in netlist.units}
    blocks = {name: build_unit(unit, netlist) for name, unit in kinds.items()} | {"tw_cgra": build_top(netlist)}
    texts = {}
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "module.il"), Path(folder, "module.v")
        for name, block in blocks.items():
            source.write_text(rtlil.convert(block.m, name=name, ports=block.ports, emit_src=False))
            run_yosys(f'read_rtlil "{source}"', "proc -norom", "memory_collect", f'write_verilog -noattr "{result}"')
            texts[name] = re.sub(r"\A/\*.*?\*/\s*", "", result.read_text())
    return texts
