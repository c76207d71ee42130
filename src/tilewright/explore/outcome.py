"""What a trial reports. Schedulers and workers can import this without loading the compiler."""

from typing import Literal

from tilewright.documents import Record
from tilewright.explore.model import Figures


class Outcome(Record):
    status: Literal["mapped", "unmapped", "faulty", "lost"]
    """`faulty` blames the workload, and `lost` a time limit, a crash or a dead worker."""
    figures: Figures | None = None
    reason: str = ""
    workload: int | None = None
    """The one that did not run."""
