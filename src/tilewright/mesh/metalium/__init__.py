"""Print a lowered program as TT-Metalium: three kernels, and a host script that launches them through ttnn."""

from tilewright.mesh.metalium.arguments import runtime_arguments
from tilewright.mesh.metalium.folder import emit
from tilewright.mesh.metalium.size import code_bytes

__all__ = ["code_bytes", "emit", "runtime_arguments"]
