"""The records that the compiled engine works on. Times are in cycles, and -1 means none."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

from tilewright.ir.dtypes import Array
from tilewright.jit import record


class Op(IntEnum):
    """An instruction's operands are `a` to `e`. An arithmetic one leaves its result in register `a`."""

    ADD = 0  # register b + register c * the constant d
    MUL = 1  # The rest are the functions of `ir.index`, of registers b, c and d.
    DIV = 2
    REM = 3
    MIN = 4
    MAX = 5
    AND = 6
    OR = 7
    XOR = 8
    NEGATIVE = 9
    ZERO = 10
    LOAD = 11  # The register that is register b places after the constant c, among d of them.
    SELECT = 12
    SKIP = 13  # Go to instruction a if register b is zero.
    REPEAT = 14  # Add one to register b, and go to instruction a if it is below register c.
    HALT = 15
    PEEK = 16  # into register a
    RESERVE = 17  # Buffer a, which has b slots, numbered from c on among the core's.
    PUSH = 18
    WAIT = 19
    POP = 20
    SWEEP = 21  # Sweep a, with register b more cycles to pack each section.
    FENCE = 22
    PAD = 23  # region a, by the network if b
    SCALAR = 24  # Scalar cost a, over register b by register c elements.
    BARRIER = 25  # for the traffic of direction a
    READ = 26  # Region a of tensor b, from the page in register c. Row d of `Code.crossings` has its networks.
    # It waits after every e packets.
    WRITE = 27
    SET_SEMAPHORE = 28  # Semaphore a, and the value b.
    WAIT_SEMAPHORE = 29
    SIGNAL = 30  # Semaphore a of the core at registers b and c.
    SEND = 31  # a bytes, to the core at registers b and c.
    MULTICAST = 32  # a bytes, to the d by e cores from registers b and c on.
    MULTICAST_SEMAPHORE = 33  # The same with semaphore a.


class Status(IntEnum):
    """Why the engine has returned."""

    FINISHED = 0
    PAUSED = 1
    PEEKING = 2
    NO_SUCH_CORE = 3


READS, WRITES = 0, 1
"""The directions of traffic, for each of which a processor has a barrier."""
WINDOWS = (256, 2)
"""How many of a processor's packets may be waiting to leave, by direction, before it stalls.

The network interface counts reads in 8 bits, wherever they wait. Writes wait in its command buffer.
"""
UNPACKER, MATRIX, VECTOR, PACKER, SCALAR, ISSUE = range(6)
"""The units whose work is counted."""

# The program. `recorded` is where in `Code.recorded` the registers of the statement's variables begin.
INSTRUCTION = record("op a b c d e statement recorded variables")
REGION = record("rows columns tile_bytes edges edge_count")
EDGE = record("row_step column_step bound")
# Shard `n` is on endpoint `first + n % count`, and `across` shards span the pages' matrix. No `across`: interleaved.
TENSOR = record("columns shard_rows shard_columns across first count")
SWEEP = record("sections", "setup math lead tail pack unpack_busy matrix_busy vector_busy")
SCALAR_COST = record("", "element_cycles face_row_cycles element_dram_bytes face_row_dram_bytes")
CONSTANTS = record(
    "width height grid_x cores endpoints links route_length packet_bytes linked_multicast router_requests "
    "shared last_network",
    "link_cycles last_link_cycles bank_cycles header_bytes buffer_cycles hop_cycles read_cycles write_cycles "
    "dram_read_cycles dram_write_cycles access_cycles queue_bytes turnaround_share "
    "issue_cycles page_cycles sync_cycles fill_cycles",
)

# The state. `time` is the processor's clock, or for the compute processor its unpacker's. `packed` is when the
# packer ended its last section, and `drained` the one before. `row`, `column` and `part` say how far it is through a
# transfer, whose next packet has a `size` and an `other` end once they have been worked out.
PROCESSOR = record("pc core endpoint network awaits row column part burst size other", "time start math packed drained")
# Of the packets that are `waiting`, the `unsent` are requests that have not got past their first router.
TRAFFIC = record("waiting unsent", "done")
QUEUE = record("pushed popped")
SEMAPHORE = record("value", "time")
# A link's `mark` is the last multicast tree to list it. A bank's says whether it was last written.
LINK = record("mark", "free busy")
# When a lane's one or two channels are free, and the `first` and `last` of the ports that wait for one, as actors.
CHANNELS = record("first last", "early late")
# It holds requests from `head` to `tail`. The buffers that wait for room in it are a list from `first` by `behind`,
# both of which count from 1, to `last`. It last let out a request `toward` another.
BUFFER = record("count slots first last behind head tail toward")
# `tree` is the multicast instruction and corner whose links the port has listed. `linked` says that it holds them.
# Its `head` packet has `held` channels, and a bank has `fetched` its data. The port `behind` it wants the same channel.
PORT = record("head tail held behind tree corner tree_links depth trip linked", "time fetched")
# A multicast's `target` is its lowest corner, and `value` is a semaphore's. A request is at a `place` on its `route`.
PACKET = record("next processor pc port target bytes value route place", "ready")
# `buffered` counts the read requests that wait in routers.
RUN = record("steps limit events values spare marks processor buffered", "dram_bytes")


class Code(NamedTuple):
    instructions: Array
    recorded: Array
    regions: Array
    edges: Array
    tensors: Array
    sweeps: Array
    scalar_costs: Array
    crossings: Array
    """By transfer and core. The first row crosses nothing."""


class State(NamedTuple):
    run: Array
    constants: Array
    agenda: Array
    processors: Array
    """Three to a core, in the order of `Role`."""
    registers: Array
    busy: Array
    traffic: Array
    queues: Array
    slots: Array
    """By core, when each slot was last pushed or popped."""
    semaphores: Array
    lanes: Array
    hops: Array
    channels: Array
    """By direction and lane."""
    buffers: Array
    """Each lane's, and then each port's."""
    links: Array
    """The network's, and then each DRAM bank as one more."""
    ports: Array
    """By network and endpoint."""
    trees: Array
    packets: Array


class Log(NamedTuple):
    """The arrays of `Events`."""

    statement: Array
    core: Array
    start: Array
    end: Array
    first: Array
    values: Array
