"""What `--emit` writes for one launch. docs/cgra.md lists the files."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tilewright.cgra.emit.driver import driver_source, fabric_header
from tilewright.cgra.loops.lift import Nest
from tilewright.cgra.rtl import verilog_modules
from tilewright.cgra.sim.runs import Run, dram_image, scalar_words
from tilewright.files import write_folder
from tilewright.ir.dtypes import Array
from tilewright.ir.launch import Launch

_SUPPORT = Path(__file__).parent / "support"


def emit(run: Run, nest: Nest, launch: Launch, plan: Mapping[str, Any], directory: Path) -> None:
    """`run` must have recorded its events."""
    program, netlist = run.tables.program, run.tables.netlist
    files = {path.name: path.read_text() for path in _SUPPORT.iterdir() if path.is_file()}
    files |= {"cgra.v": "\n".join(verilog_modules(netlist).values()), "fabric.h": fabric_header(netlist.fabric)}
    files |= {
        "driver.c": driver_source(program),
        "plan.json": json.dumps(plan),
        "routing.json": json.dumps(netlist.to_json()),
    }
    for number, each in enumerate(program.configurations):
        words = (f"{address:04x}{word:08x}\n" for address, word in each.words.items())
        files[f"configuration{number}.hex"] = "".join(words)
        files[f"cdfg{number}.dot"] = each.cdfg.graph.to_dot()
        files[f"cdfg{number}.json"] = json.dumps(each.cdfg.graph.to_json())
    files["events.txt"] = "".join(" ".join(map(str, row)) + "\n" for row in run.soc.events.tolist())
    files["arguments.txt"] = "".join(f"{number}\n" for number in scalar_words(nest, launch).values())
    files["dram_before.hex"] = _hex(dram_image(program, nest, launch))
    files["dram_after.hex"] = _hex(run.soc.bytes[run.count("dram") :])
    write_folder(directory, files)


def _hex(image: Array) -> str:
    return "".join(f"{word:016x}\n" for word in image.view("<u8").tolist())
