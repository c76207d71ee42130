"""The planner: it completes a partial plan with the choices that the cost model expects to be fastest."""

from __future__ import annotations

from tilewright.machine.mesh import Mesh
from tilewright.mesh.options import Options
from tilewright.mesh.planner.belief import Belief
from tilewright.mesh.planner.model import Model
from tilewright.mesh.planner.rates import Rates
from tilewright.mesh.planner.search import Candidate, Effort, Search
from tilewright.mesh.planner.space import Space
from tilewright.mesh.tasks.graph import TaskGraph

__all__ = ["Belief", "Candidate", "Effort", "Search", "start_search"]


def start_search(graph: TaskGraph, machine: Mesh, options: Options, effort: Effort | None = None) -> Search:
    rates, effort = Rates(graph, machine), effort or Effort()
    space = Space(rates, options, 6 * effort.layouts)
    return Search(Model(space, rates, options.l1_budget), effort, options.seed)
