"""The records that the compiled cost model works on.

A candidate plan is a row of integers, its *genes*. Axes and loop counters are *variables*, numbered from 0 with the
axes first; a set of them is a bit mask, and -1 stands for none. Sizes along a vector axis are in tiles.
"""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

from tilewright.ir.dtypes import Array
from tilewright.jit import record
from tilewright.mesh.planner.friction import FRICTION

# The genes of a row. A block size for each axis follows, then each load's genes, then each store's depth.
LAYOUT, ORDER, FAN_IN, BALANCED, PLACED, STAGGERED, BLOCKS = range(7)
# A load's genes. They number the members of `Share`, `Sender` and `Processor`; `KEEP` is an axis.
SHARE, SENDER, PROCESSOR, DEPTH, KEEP, LOAD_GENES = range(6)
NONE, ALONG_X, ALONG_Y, RECTANGLE, X_THEN_Y, Y_THEN_X = range(6)
FIRST, LAST, DIAGONAL = range(3)
BY_READER, BY_WRITER, BY_RELAY = range(3)
READER, COMPUTE, WRITER = range(3)
NOBODY = -1


class Kind(IntEnum):
    BUFFER = 0
    READ = 1
    MULTICAST = 2
    WRITE = 3
    SWEEP = 4
    MERGE = 5
    SCALAR = 6
    STAGE = 7


class Trips(IntEnum):
    """In which trips of the loops in its `over` an item runs."""

    ALL = 0
    FIRST = 1
    LATER = 2
    MIDDLE = 3
    LAST = 4


class Op(IntEnum):
    LOOP = 0
    END = 1
    RESERVE = 2
    PUSH = 3
    WAIT = 4
    POP = 5
    WORK = 6


ITEM = record(
    "kind trips over rows columns depth gene role slots needs serves loops inmost registers "
    "pitch shard_rows shard_columns across in_l1 is_placed padded",
    "tile_bytes held_bytes once per_section per_tile per_depth pack period masking",
)
"""A buffer, or a piece of work on a block of `rows` x `columns`. `tables.py` says what each kind makes of the rest."""

INSTRUCTION = record("op item subject")
"""`item` says who runs it, and when. `subject` is a queue's item, or the matching end of a loop, whose item is its
variable."""

VARIABLE = record("size unit extent is_parallel is_bound steering is_limited is_drawn", "mean most")
"""`size` is in `unit`s of elements. A counter makes `mean` trips on average and `most` at worst, by its `steering`.
For an axis with a limit, those count the tiles before it. `is_drawn` says that data decides where it is."""

CUT = record("block trips cores x y x_weight y_weight turned grain", "count used filled live left masked")
"""Under one candidate. If it is `turned`, cores start at different trips.
`used` is the busiest core's mean block, and `filled` the share of all blocks that is real.
`live` is the mean number of a block's tiles before the axis's limit, or 0 if it has none. Of those, `left`
are left over from wide strips, and so many more are `masked`. Both go in strips of `grain` tiles."""

COST = record(
    "role slots trips over lap",
    "cycles queue_cycles jammed dram_cycles first_cycles last_cycles row_padding column_padding",
)
"""An item under one candidate, with its load on DRAM and on the busiest link of the first network and the last.
`jammed` is the share of its time for which it keeps some link or bank busy.
A run on the last block of rows or of columns has padding to do."""

KNOWN = record("key", "link other")

RATES = record(
    "banks linked unit held_tiles semaphores l1_bytes grid_x cores",
    "launch link last_link bank header packet hop read write dram_latency issue page sync turnaround fill "
    "product unpack unpack_call sharing access " + " ".join(FRICTION),
)
"""Times are in cycles, and `link`, `bank`, `fill` and `unpack` are cycles for each byte."""

LIMITS = ("reader", "compute", "writer", "dram")
ESTIMATE = record("fits limit l1_bytes", "bound cycles dram_bytes steps moving computing exposed")
"""`limit` numbers the busiest of `LIMITS`. `cycles` is 0 unless the candidate was played, which takes about `steps`.
`moving` and `computing` are how long the reader and the writer together, and the compute processor, are busy.
`exposed` is the part of the first that goes to refilling queues of one slot."""


class Problem(NamedTuple):
    """What holds for every candidate of one search."""

    rates: Array
    variables: Array
    least: Array
    """By gene: its least value."""
    sizes: Array
    """By layout, direction and axis: how many cores."""
    weights: Array
    """The same: how far apart two neighbours along the axis are."""
    paths: Array
    hops: Array
    known: Array
    """What `traffic.py` has worked out so far for this machine: loads, and choices of network with their key last."""
    choices: Array
    loads: Array
    """Room to count what each link carries, and what each core wants from each home of pages."""
    demand: Array


class Look(NamedTuple):
    """What holds for all of one candidate's transfers."""

    is_balanced: int
    is_placed: int
    is_close: bool
    """Whether to count where each core's pages lie."""


class Tables(NamedTuple):
    """One schedule, with room to work on one candidate at a time."""

    items: Array
    script: Array
    laps: Array
    """By item and axis, for a load kept across that axis: the loops that fill its slots, and those that reuse them."""
    steps: Array
    """By item and axis, for a transfer: the rows and columns of pages from one tile or index to the next."""
    cuts: Array
    costs: Array
    counters: Array
    """By role: each variable's trip, and then for each loop instruction what it hides."""
    queues: Array
    """By item: how many slots have been pushed, and popped."""
    processors: Array


PROCESSOR_STATE = record("pc item", "left busy")
