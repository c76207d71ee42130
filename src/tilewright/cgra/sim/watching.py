"""Runs the compiled simulator on a thread of its own, so that an interrupt or the watchdog can stop it."""

from __future__ import annotations

import math
import time
from concurrent.futures import ThreadPoolExecutor, wait

from tilewright.cgra.program import Do, Program
from tilewright.cgra.sim.system import run
from tilewright.cgra.sim.tables import Fault, Host, Soc
from tilewright.watchdog import Trip, Watchdog


def run_watched(program: Program, soc: Soc, host: Host) -> int:
    state = soc.state[0]
    # A run that starts with a fault does nothing. It has numba compile here, where an interrupt reaches it.
    state["fault"] = Fault.LIMIT
    run(soc, host)
    state["fault"] = Fault.NONE
    watchdog = Watchdog(time.process_time)
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(run, soc, host)
        try:
            while wait([running], watchdog.interval).not_done:
                watchdog.look([_loops(program, soc, host)])
        finally:
            while not running.done():
                state["fault"] = Fault.LIMIT
                wait([running], 0.01)
    return running.result()


def _loops(program: Program, soc: Soc, host: Host) -> list[Trip]:
    """The host's, then all the levels of the array's command as one. Read while they change, they may be a trip out."""
    state, trips = soc.state[0].copy(), []
    for place, step in reversed(list(enumerate(program.instructions))):
        if step.do is Do.BRANCH and step.item <= state["where"] <= place:
            is_while = any(after.do is Do.GIVE_UP for after in program.instructions[place + 1 : place + 2])
            done, total = host.registers[[step.a, step.b]].tolist()
            trips.append(Trip(place, step.location, done, None if is_while else total))
    if state["issued"] < state["pushed"]:
        counts = soc.commands[state["issued"] % len(soc.commands)]["counts"].tolist()
        done = sum(counter * math.prod(counts[:level]) for level, counter in enumerate(state["counters"].tolist()))
        total = None if soc.configurations[state["loaded"]]["halts"] else math.prod(counts)
        trips.append(
            Trip(("command", state["issued"]), program.configurations[state["loaded"]].loop.location, done, total)
        )
    return trips
