"""What a run can do wrong, and how each fault is worded."""

from __future__ import annotations

from enum import IntEnum, auto


class ViolationError(Exception):
    """Compiled code has found a fault, and left its particulars in the state."""


class Fault(IntEnum):
    UNRESERVED = auto()
    UNAWAITED = auto()
    OUTSIDE_SLOT = auto()
    OUTSIDE_TENSOR = auto()
    OUTSIDE_GRID = auto()
    SENDER_OUTSIDE = auto()
    UNPRODUCED = auto()
    INCOMPLETE = auto()
    STILL_SENDING = auto()
    RECEIVER_UNREADY = auto()
    WRONG_SLOT = auto()
    RECEIVER_BUSY = auto()
    SEMAPHORE_RACE = auto()
    OVERSHOT = auto()
    UNCHANGED = auto()
    PAGE_RACE = auto()


WORDING = {
    Fault.UNRESERVED: "uses `{buffer}` without a reserved slot",
    Fault.UNAWAITED: "uses `{buffer}` without waiting for a full slot",
    Fault.OUTSIDE_SLOT: "reaches tile {number} of `{buffer}`, whose slots have {tiles} tiles",
    Fault.OUTSIDE_TENSOR: "reaches page {number} of `{tensor}`, which has {pages} pages",
    Fault.OUTSIDE_GRID: "goes to a core outside the program's {grid} cores",
    Fault.SENDER_OUTSIDE: "goes to a rectangle that does not include the sender",
    Fault.UNPRODUCED: "uses tile {number} of `{buffer}`, which was never produced",
    Fault.INCOMPLETE: "uses tile {number} of `{buffer}` before {completion}",
    Fault.STILL_SENDING: "gives up a slot of `{buffer}` before the write barrier of the {cause} that reads it",
    Fault.RECEIVER_UNREADY: "lands in `{buffer}` on core {core}, which is not known to have reserved a slot",
    Fault.WRONG_SLOT: "lands in `{buffer}` on core {core} outside the slot that it has reserved",
    Fault.RECEIVER_BUSY: "lands in `{buffer}` on core {core}, where it races with a {cause}",
    Fault.SEMAPHORE_RACE: "races with a {cause} on semaphore {subject} of core {core}",
    Fault.OVERSHOT: "can let semaphore {subject} of core {core} pass the value that it is awaited at",
    Fault.UNCHANGED: "leaves semaphore {subject} of core {core} as it was, so no wait can tell that it has arrived",
    Fault.PAGE_RACE: "races with a {cause} on the same elements of page {number} of `{tensor}`",
}
"""`subject` is a buffer, tensor or semaphore, `number` a tile, page or core, and `cause` an earlier statement."""
