import inspect
import math

from tilewright.ir.interpreter import interpret


class ReferenceDevice:
    """Interprets launches. Each program takes a millisecond."""

    cores = 6
    local_bytes = 1 << 20

    def __init__(self):
        self.launches = []

    def run(self, launch):
        interpret(launch)
        self.launches.append(launch)

    def simulated_seconds(self, launch):
        return 1e-3 * math.prod(launch.grid)

    estimated_seconds = simulated_seconds


def line_with(kernel, text):
    lines, first = inspect.getsourcelines(kernel.fn)
    return first + next(number for number, line in enumerate(lines) if text in line)
