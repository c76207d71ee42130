"""The checker. It trusts nothing, and shares no logic with the planner or the lowering.

`check_kernel` finds what is wrong under any plan, `check_program` reads a lowered program, and a `Monitor` follows
a run of it.
"""

from tilewright.mesh.check.kernel import check_kernel, first_outside
from tilewright.mesh.check.monitor import Monitor
from tilewright.mesh.check.static import check_program

__all__ = ["Monitor", "check_kernel", "check_program", "first_outside"]
