"""The driver half of the Triton backend. It is never chosen by default: `session.launching_on` activates it.

Every `import triton` imports this module, while Triton is still half loaded, so it imports little and late.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from triton.backends.driver import DriverBase

from tilewright.frontends.triton.compiler import TARGET

if TYPE_CHECKING:
    from tilewright.ir.launch import Device, Launch

# Scripts divide by these to find how many programs share a processor. They make the answer one, at 4 or 8 warps.
_REGISTERS_PER_THREAD = 255
_REGISTERS_PER_CORE = 65536
_MAX_THREADS = 2048


class TilewrightDriver(DriverBase):  # type: ignore[misc]
    """Sends launches to one device. It is its own `utils`, the part of a driver that Triton loads binaries with."""

    def __init__(self, device: Device | None = None) -> None:
        self.device, self.utils = device, self
        self.diverted: list[Launch] | None = None
        """While this is a list, launches are added to it and do not run."""
        self.tuned: dict[Any, Any] = {}
        """The configuration chosen on this device, by tuner and key."""
        self.exposed: WeakValueDictionary[int, Any] = WeakValueDictionary()
        """The torch tensors whose address the script has taken, by `id`."""
        self._seconds: float | None = None

    @classmethod
    def is_active(cls) -> bool:
        return False

    def submit(self, launch: Launch) -> None:
        if self.diverted is not None:
            self.diverted.append(launch)
        elif self.device is not None and all(launch.grid):
            seconds = None if self._seconds is None else self._seconds + self.device.simulated_seconds(launch)
            self.device.run(launch)
            self._seconds = seconds

    def clock(self) -> float:
        """The simulated seconds since the clock was first read. Until then, no launch is timed for it."""
        self._seconds = self._seconds or 0.0
        return self._seconds

    @contextmanager
    def diverting(self) -> Iterator[list[Launch]]:
        launches: list[Launch] = []
        outer, self.diverted = self.diverted, launches
        try:
            yield launches
        finally:
            self.diverted = outer

    def launcher_cls(self, source: Any, metadata: Any) -> Callable[..., None]:
        from tilewright.frontends.triton.launcher import Launcher

        return Launcher(source, metadata.num_warps)

    def load_binary(self, name: str, binary: bytes, shared: int, device: Any) -> tuple[None, str, int, int, int]:
        """The module, the function, registers, spills and threads. With no module, Triton unloads nothing later."""
        return None, binary.decode(), _REGISTERS_PER_THREAD, 0, _MAX_THREADS

    def get_device_properties(self, index: Any = None) -> dict[str, int]:
        return {
            "multiprocessor_count": self.device.cores if self.device else 1,
            "max_shared_mem": self.device.local_bytes if self.device else 1,
            "max_num_regs": _REGISTERS_PER_CORE,
            "max_threads_per_sm": _MAX_THREADS,
            "warpSize": TARGET.warp_size,
        }

    def get_current_target(self) -> Any:
        """Scripts choose their path by the vendor, and most know only NVIDIA and AMD."""
        from tilewright.frontends.cuda import CAPABILITY
        from tilewright.frontends.placement import user_is_asking

        return replace(TARGET, backend="cuda", arch=10 * CAPABILITY[0] + CAPABILITY[1]) if user_is_asking() else TARGET

    def get_current_device(self) -> str:
        """Triton keys its compiled kernels by this, so it must differ from every GPU's number."""
        return str(TARGET.backend)

    def get_current_stream(self, device: Any = None) -> int:
        return 0

    def get_active_torch_device(self) -> Any:
        import torch

        from tilewright.frontends.placement import user_is_asking

        return torch.device("cuda:0" if user_is_asking() else "cpu")

    def get_benchmarker(self) -> Callable[..., Any]:
        from tilewright.frontends.triton.timing import do_bench

        return do_bench

    def map_python_to_cpp_type(self, ty: str) -> str:
        raise NotImplementedError("this backend generates no C++ launcher")
