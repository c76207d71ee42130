"""The links that each transfer crosses, as tables of link numbers.

Every position of the torus has four links on each network: its port into the network, its links to the next
position in x and in y, and its port out of the network. A route is a row of link numbers in the order crossed, both
ports included, and padded with `Routes.links`, which names no link. So the load that transfers put on each link is

    np.bincount(rows.ravel(), np.repeat(sizes, rows.shape[-1]), routes.links + 1)[:-1]
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from tilewright.machine.mesh import Mesh, Network, Position

Table = NDArray[np.int32]


class Link(IntEnum):
    INJECT = 0
    X = 1
    Y = 2
    EJECT = 3


@dataclass(frozen=True)
class Routes:
    """An *endpoint* is a core, `y * grid[0] + x`, or a DRAM bank, whose numbers follow the cores'."""

    size: tuple[int, int]
    networks: tuple[Network, ...]
    grid: tuple[int, int]
    positions: tuple[tuple[Position, ...], ...]
    """By endpoint and network."""

    @property
    def cores(self) -> int:
        return self.grid[0] * self.grid[1]

    @property
    def links(self) -> int:
        return len(self.networks) * self.size[0] * self.size[1] * len(Link)

    def describe(self, link: int) -> tuple[int, Position, Link]:
        """A link's network, the position that it leaves, and its kind."""
        network, y, x, kind = np.unravel_index(link, (len(self.networks), self.size[1], self.size[0], len(Link)))
        return int(network), (int(x), int(y)), Link(int(kind))

    @cached_property
    def paths(self) -> Table:
        """The route by network, source endpoint and target endpoint."""
        return np.stack([self._paths(network) for network in range(len(self.networks))])

    @cached_property
    def hops(self) -> Table:
        """How many links between positions each of `paths` has. With its two ports, that is its length."""
        counts: Table = (self.paths < self.links).sum(axis=-1, dtype=np.int32) - 2
        return counts

    @property
    def core_to_bank(self) -> Table:
        """By network, core and bank."""
        return self.paths[:, : self.cores, self.cores :]

    @property
    def bank_to_core(self) -> Table:
        """By network, bank and core."""
        return self.paths[:, self.cores :, : self.cores]

    def multicast(self, network: int, sender: int, x: int, y: int, width: int, height: int) -> Table:
        """The tree from a core to the others of a rectangle: the links of the routes to them, each once."""
        members = (np.arange(y, y + height)[:, None] * self.grid[0] + np.arange(x, x + width)).ravel()
        links = np.unique(self.paths[network, sender, members[members != sender]])
        return links[links < self.links]

    def _paths(self, index: int) -> Table:
        network, (width, height) = self.networks[index], self.size
        places = np.array([positions[index] for positions in self.positions], np.int32)
        source, target = places[:, None, None, :], places[None, :, None, :]
        distance = (target - source) * network.step % np.array(self.size, np.int32)
        first = "xy".index(network.order[0])
        turn, total = distance[..., first], distance.sum(axis=-1, dtype=np.int32)
        hop = np.arange(-1, width + height - 1, dtype=np.int32)
        moved = [np.clip(hop, 0, turn), np.clip(hop - turn, 0, total - turn)]
        x = (source[..., 0] + network.step * moved[first]) % width
        y = (source[..., 1] + network.step * moved[1 - first]) % height
        kinds = [Link.INJECT, Link.X + first, Link.Y - first]
        kind = np.select([hop < 0, hop < turn, hop < total], kinds, Link.EJECT)
        link = ((index * height + y) * width + x) * len(Link) + kind
        return np.where(hop <= total, link, self.links).astype(np.int32)


@lru_cache(maxsize=64)
def routes(machine: Mesh) -> Routes:
    places = (machine.position(x, y) for y in range(machine.grid[1]) for x in range(machine.grid[0]))
    cores = [tuple((x, y if way.row is None else way.row) for way in machine.noc.networks) for x, y in places]
    return _shared(Routes(machine.noc.size, machine.noc.networks, machine.grid, (*cores, *machine.dram.banks)))


@lru_cache(maxsize=16)
def _shared(layout: Routes) -> Routes:
    """Machines that differ only in their rates share one set of tables."""
    return layout
