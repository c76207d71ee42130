"""Yosys, which comes with the `cgra` extra and is loaded when it is first needed."""

from tilewright.diagnostics import require


def run_yosys(*commands: str) -> None:
    """Run a script on a new design. Standard output belongs to the user's program, so Yosys logs nothing."""
    yosys = require("pyosys.libyosys", "cgra")
    design = yosys.Design()
    for command in commands:
        yosys.Pass.call(design, f"tee -q {command}")
