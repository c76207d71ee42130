"""Print a lowered program as TT-Metalium: three kernels, and a host script that launches them through ttnn."""

from tilewright.mesh.metalium.arguments import runtime_arguments
from tilewright.mesh.metalium.folder import emit
from tilewright.mesh.metalium.size import check_size, code_bytes

__all__ = ["check_size", "code_bytes", "emit", "runtime_arguments"]
