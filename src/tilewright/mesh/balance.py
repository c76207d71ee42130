"""Keeps DRAM traffic from piling up: by a network for each pair of a core and a bank, and by reading in bursts.

The two networks go round the torus in opposite directions and turn their corners in opposite orders. On either alone,
the links in line with the banks fill up long before the banks do.
"""

from __future__ import annotations

import numpy as np
from numba.extending import register_jitable

from tilewright.ir.dtypes import Array
from tilewright.jit import entry, inlined
from tilewright.machine.routing import Routes

_REQUESTS, _LEAST_BURST = 64, 8
_PASSES = 3
_DETOUR = 2.0
"""Reads prefer the first network and writes the last. On the other, packets share the banks' own columns."""


@register_jitable  # type: ignore[untyped-decorator]
def burst_pages(banks: int, readers: int) -> int:
    """How many pages each reader asks for before it waits. More requests would queue in the routers."""
    return max(_REQUESTS * banks // readers, _LEAST_BURST)


@inlined
def balance(paths: Array, demand: Array, writing: bool, loads: Array, choices: Array) -> None:
    """Sets bit `b` of a core's choice if it should reach bank `b` by the last network, and not by the first.

    `demand` is the traffic by core and bank. Each pair in turn takes the route that adds less to the sum of the fourth
    powers of the links' loads, which are left in `loads`. The last place there is for the padding of routes.
    """
    (cores, banks), last, nowhere = demand.shape, len(paths) - 1, len(loads) - 1
    loads[:] = 0
    for again in range(_PASSES):
        for pair in range(cores * banks):
            core, bank = divmod(pair, banks)
            amount, gain = demand[core, bank], 0.0
            if not amount:
                continue
            source, target = (core, cores + bank) if writing else (cores + bank, core)
            for link in paths[last * (choices[core] >> bank & 1), source, target]:
                loads[link] -= amount * (again > 0)
            for network, sign in ((0, _DETOUR if writing else 1.0), (last, -1.0 if writing else -_DETOUR)):
                for link in paths[network, source, target]:
                    gain += sign * (loads[link] + amount / 2) ** 3 * (link != nowhere)
            choices[core] = choices[core] & ~(1 << bank) | (gain > 0) << bank
            for link in paths[last * (gain > 0), source, target]:
                loads[link] += amount


@entry
def _balance(paths: Array, demand: Array, writing: bool, loads: Array, choices: Array) -> None:
    balance(paths, demand, writing, loads, choices)


def balanced(routes: Routes, demand: Array, writing: bool) -> Array:
    """For each of the machine's cores, a bit for each bank that it should reach by the last network."""
    choices = np.zeros(routes.cores, np.int64)
    _balance(routes.paths, demand, writing, np.zeros(routes.links + 1), choices)
    return choices
