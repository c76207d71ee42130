"""What follows for each access from the stores that it leads to."""

from __future__ import annotations

from tilewright.ir.index import Expr
from tilewright.mesh.analysis import Analysis
from tilewright.mesh.analysis import nest as n
from tilewright.mesh.analysis.indices import guards_of, negation
from tilewright.mesh.analysis.nest import Node, reachable
from tilewright.mesh.analysis.ordering import ordered_accesses
from tilewright.mesh.analysis.views import Frame
from tilewright.mesh.program import Role
from tilewright.mesh.tasks.placement import Placement


class Effects:
    def __init__(self, analysis: Analysis, placement: Placement) -> None:
        self._nest, self._placement = analysis.nest, placement
        self._vector = analysis.vector
        nest = analysis.nest
        self._ordered = ordered_accesses(nest)
        self._looped = {found for loop in nest.all(n.Loop) for found in loop.body}
        self._discarded: dict[tuple[Node, Expr], bool] = {}
        self._sinks: dict[Node, list[Node]] = {}
        for sink in (*nest.all(n.Store), *nest.all(n.Loop), *nest.all(n.Define), *nest.all(n.Message)):
            for source in reachable([sink]):
                self._sinks.setdefault(source, []).append(sink)

    def is_seen(self, load: n.Load, guard: Expr) -> bool:
        """Whether what a load gives where a guard fails can reach memory."""
        if self._is_discarded(load, guard):
            return False
        if guard.variables & (self._nest.bound | self._nest.counters):
            return True
        return not all(isinstance(sink, n.Store) and guard in sink.guards for sink in self._sinks.get(load, ()))

    def _is_discarded(self, value: Node, guard: Expr) -> bool:
        """Whether a value leads, element by element, only to choices that pass it over where the guard fails."""
        if (value, guard) not in self._discarded:
            users = self._nest.users[value]
            self._discarded[value, guard] = bool(users) and all(
                isinstance(user, n.Apply) and (_passes_over(user, value, guard) or self._is_discarded(user, guard))
                for user in users
            )
        return self._discarded[value, guard]

    def serves(self, access: Node) -> frozenset[str]:
        return access.free.union(*(sink.free for sink in self._sinks.get(access, ()) if not _holds(sink, access)))

    def role(self, load: n.Load) -> Role | None:
        """A load that may follow a store to its memory shares the stores' processor, which keeps them in order."""
        if not load.order:
            return None
        stores = [access for access in self._ordered[load.memory.name] if isinstance(access, n.Store)]
        follows = load in self._looped or self._nest.placed or any(store.order < load.order for store in stores)
        return Role.WRITER if follows or any(store not in self._placement.tilings for store in stores) else None

    def natural_frame(self, value: Node) -> Frame:
        """The way round that the largest store has the value's axes."""
        axes = value.free.intersection(self._vector)
        tilings = self._placement.tilings
        frames = [tilings[store].frame for store in self._nest.all(n.Store) if store in tilings]
        return max(frames, key=lambda frame: (len(axes.intersection(frame)), None not in frame), default=(None, None))


def _passes_over(user: n.Apply, value: Node, guard: Expr) -> bool:
    match user:
        case n.Masked(guards=guards):
            return guard in guards
        case n.Apply("select", (n.Index(holds), then, otherwise)) if then is not otherwise:
            return guard in guards_of(holds if value is then else negation(holds))
    return False


def _holds(sink: Node, access: Node) -> bool:
    """Whether a loop has a store in its body, as opposed to using what a load gives."""
    is_effect = isinstance(access, n.Message) or (isinstance(access, n.Store) and not access.primitive)
    return isinstance(sink, n.Loop) and is_effect
