"""Which loads need no padding because a dot multiplies their garbage by zeros.

The matrix unit has no NaN, so zero times anything is zero, and it is enough to pad one side of a product.
"""

from __future__ import annotations

from tilewright.ir.index import Expr
from tilewright.machine.formats import TILE
from tilewright.mesh.analysis import nest as n
from tilewright.mesh.analysis.vectorize import size_of
from tilewright.mesh.tasks.fusion import Fuser
from tilewright.mesh.tasks.placement import Placement


def is_absorbed(load: n.Load, guard: Expr, nest: n.Nest, fuser: Fuser, placement: Placement) -> bool:
    """Whether a guard only cuts off the tensor's own padding, and every user has a cheaper load that it pads."""
    tiling = placement.tilings[load]
    ends = zip(tiling.frame, tiling.coordinates[-2:], tiling.shape.sizes[-2:], strict=True)
    cut = [
        axis
        for axis, at, size in ends
        if axis and guard == at - size and 0 < nest.extents[axis] + guard.constant < TILE
    ]
    if not cut or guard != Expr.of(cut[0]) + guard.constant:
        return False

    def cost(side: n.Load) -> tuple[bool, bool, int, int]:
        """Whole rows of a plain format are by far the quickest to clear."""
        is_block = placement.tensor(side).format.is_block
        return is_block, placement.tilings[side].frame[0] != cut[0], size_of(nest, side), nest.nodes.index(side)

    def absorbs(user: n.Node) -> bool:
        sides = map(fuser.source, user.inputs) if isinstance(user, n.Dot) and cut[0] in user.over else ()
        loads = (side for side in sides if isinstance(side, n.Load) and side in placement.tilings)
        return any(side.other == 0 and guard in side.guards and cost(side) < cost(load) for side in loads)

    return load.other == 0 and not load.memory.written and all(map(absorbs, fuser.users[load]))
