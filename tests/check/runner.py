"""Runs a program's control flow in a random order, since the monitor's verdict must not depend on the timing."""

import random
from collections import Counter

import numpy as np

from tilewright.machine.files import load_mesh
from tilewright.mesh import program as mp
from tilewright.mesh.check import Monitor, check_program
from tilewright.mesh.sim.engine import execute
from tilewright.mesh.sim.trace import Events, Timing

MACHINE = load_mesh("wormhole")


def unrolled(body, values):
    values = dict(values)
    for statement in body:
        match statement:
            case mp.Let():
                values[statement.name] = int(statement.value.evaluate(values))
            case mp.Loop():
                for count in range(statement.count.evaluate(values)):
                    yield from unrolled(statement.body, values | {statement.counter: count})
            case mp.When():
                if statement.condition.evaluate(values):
                    yield from unrolled(statement.body, values)
            case _:
                yield statement, values


def step(statement, values, counts):
    """Let a statement take effect, unless it blocks."""
    core = values[mp.CORE_X], values[mp.CORE_Y]
    match statement:
        case mp.Reserve():
            return counts[core, statement.buffer] < statement.buffer.slots
        case mp.Wait():
            return counts[core, statement.buffer] > 0
        case mp.WaitSemaphore():
            return counts[core, statement.semaphore] == statement.value
        case mp.Push() | mp.Pop():
            counts[core, statement.buffer] += 1 if isinstance(statement, mp.Push) else -1
        case mp.SetSemaphore():
            counts[core, statement.semaphore] = statement.value
        case mp.Signal():
            counts[(int(statement.x.evaluate(values)), int(statement.y.evaluate(values))), statement.semaphore] += 1
        case mp.MulticastSemaphore(cores=cores):
            for x, y in np.ndindex(cores.width, cores.height):
                other = x + int(cores.x.evaluate(values)), y + int(cores.y.evaluate(values))
                counts[other, statement.semaphore] = counts[core, statement.semaphore]
    return True


def schedule(program, seed):
    """The events, as (statement, core, values), and the processors that are left blocked."""
    rng, counts, (width, height) = random.Random(seed), Counter(), program.cores
    places = {id(statement): place for place, (_, statement) in enumerate(program.statements)}
    pending = [
        (y * width + x, list(unrolled(program.code[role], {mp.CORE_X: x, mp.CORE_Y: y}))[::-1])
        for y, x in np.ndindex(height, width)
        for role in mp.Role
    ]
    events, before = [], -1
    while len(events) > before:
        before = len(events)
        for core, rest in rng.sample(pending, len(pending)):
            for _ in range(rng.choice([1, 3, 100])):
                if rest and step(*rest[-1], counts):
                    statement, values = rest.pop()
                    events.append((places[id(statement)], core, [values[name] for name in statement.variables]))
    return events, tuple((places[id(rest[-1][0])], core) for core, rest in pending if rest)


def check(program, stores, seed=0, batch=97):
    """Check a program in the order that a seed gives, or with no seed in the simulator's own."""
    check_program(program, MACHINE, None)
    monitor = Monitor(program, MACHINE, stores, {})
    if seed is None:
        monitor.finish(execute(program, MACHINE, {}, monitor.observe))
        return
    events, blocked = schedule(program, seed)
    for begin in range(0, len(events), batch):
        statements, cores, values = zip(*events[begin : begin + batch], strict=True)
        first, times = np.cumsum([0, *map(len, values[:-1])], dtype=np.int32), np.zeros(len(cores))
        flat = np.array([value for each in values for value in each], np.int64)
        monitor.observe(Events(np.array(statements, np.int32), np.array(cores, np.int32), times, times, first, flat))
    monitor.finish(Timing(0, 0, {}, blocked))
