"""Lets a PyTorch script written for a GPU run unchanged: "cuda" becomes another name for the CPU's memory.

Only the user's code is told that there is a GPU. PyTorch and the compilers on top of it still hear the truth, or they
would call into a CUDA runtime that is not there.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from types import SimpleNamespace
from typing import Any

from tilewright.frontends.patching import Patches
from tilewright.frontends.placement import is_cuda, placing_mode, user_is_asking
from tilewright.ir.launch import Device

# An A100's: the last generation for which scripts choose plain Triton, with no TMA or warp specialisation.
CAPABILITY = (8, 0)


def stand_in_for_cuda(patches: Patches, torch: Any, device: Device, clock: Callable[[], float]) -> None:
    """`clock` gives the simulated seconds so far, which is what `torch.cuda.Event` measures."""

    @cache
    def claim_the_gpu() -> None:
        """From a script's first use of the GPU, its tensors say that they are there. Other scripts see no change."""
        where, index_of, gpu = torch.Tensor.device, torch.Tensor.get_device, torch.device("cuda:0")
        patches.set(
            torch.Tensor, "device", property(lambda x: gpu if user_is_asking() and x.is_cpu else where.__get__(x))
        )
        patches.set(torch.Tensor, "get_device", lambda x: 0 if user_is_asking() and x.is_cpu else index_of(x))

    def set_default(where: Any) -> None:
        if is_cuda(where):
            claim_the_gpu()
        set_default_device("cpu" if is_cuda(where) else where)

    mode = placing_mode(torch, claim_the_gpu)
    patches.enter_context(mode())
    run_backward, set_default_device = torch.autograd._engine_run_backward, torch.set_default_device

    def backward_in_mode(*args: Any, **kwargs: Any) -> Any:
        with mode():  # A mode is off inside the call that it handles, and `backward` calls the user's code.
            return run_backward(*args, **kwargs)

    patches.set(torch.autograd, "_engine_run_backward", backward_in_mode)
    patches.set(torch, "set_default_device", set_default)
    patches.set(torch.Tensor, "is_cuda", property(lambda tensor: user_is_asking()))
    patches.set(torch.cpu, "set_stream", lambda stream: None)  # For `getattr(torch, device.type).set_stream`.
    patches.set(torch.cuda, "default_generators", (generator := _PhiloxState(torch),))
    patches.set(torch.cuda, "manual_seed", generator.manual_seed)
    patches.set(torch.cuda, "manual_seed_all", generator.manual_seed)
    patches.set(torch, "Generator", _generator_class(torch.Generator))
    for name in ("range_push", "range_pop", "mark"):
        patches.set(torch.cuda.nvtx, name, lambda *message: 0)
    for name, answer in _answers(device, clock).items():
        patches.set(torch.cuda, name, _for_the_user(answer, getattr(torch.cuda, name)))
        if name == "synchronize":
            patches.set(torch.accelerator, name, _for_the_user(answer, getattr(torch.accelerator, name)))


def _for_the_user(answer: Callable[..., Any], truth: Any) -> Any:
    def choose(*args: Any, **kwargs: Any) -> Any:
        return (answer if user_is_asking() else truth)(*args, **kwargs)

    def construct(cls: type, *args: Any, **kwargs: Any) -> Any:  # It cannot call `choose`, which would see us asking.
        return (answer if user_is_asking() else truth)(*args, **kwargs)

    if not isinstance(truth, type):
        return choose
    return type(truth.__name__, (truth,), {"__new__": construct})  # Still a class, for annotations and `issubclass`.


class HostBlas:
    """Triton's binding of cuBLAS, which scripts check their kernels against. `b` comes transposed."""

    def __init__(self, workspace: Any) -> None:
        pass

    def matmul(self, a: Any, b: Any, out: Any) -> None:
        out.copy_(a.float() @ b.float().T)


class _PhiloxState:
    """A GPU's generator, as libraries use it to seed `tl.rand`: its state is a seed and an offset."""

    def __init__(self, torch: Any) -> None:
        self.torch = torch
        self.manual_seed(torch.initial_seed())

    def manual_seed(self, seed: int) -> _PhiloxState:
        self.state = self.torch.tensor([int(seed) % 2**64, 0], dtype=self.torch.uint64, device="cpu")
        return self

    def initial_seed(self) -> int:
        return int(self.state[0].item())

    def get_state(self) -> Any:
        return self.state.view(self.torch.uint8).clone()

    def set_state(self, state: Any) -> None:
        self.state = state.view(self.torch.uint64).clone()


def _generator_class(generator: Any) -> type:
    class Meta(type):
        def __call__(cls, device: Any = "cpu") -> Any:
            return generator("cpu" if is_cuda(device) else device)

        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, generator)

    return Meta("Generator", (), {})


def _answers(device: Device, clock: Callable[[], float]) -> dict[str, Callable[..., Any]]:
    def always(value: Any) -> Callable[..., Any]:
        return lambda *args, **kwargs: value

    class Event:
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            self.seconds = 0.0

        def record(self, stream: Any = None) -> None:
            self.seconds = clock()

        def elapsed_time(self, end: Event) -> float:
            return 1e3 * (end.seconds - self.seconds)

        synchronize = wait = always(None)
        query = always(True)

    memory_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")  # Tensors live in this computer's memory.
    properties = SimpleNamespace(
        name="Tilewright",
        major=CAPABILITY[0],
        minor=CAPABILITY[1],
        multi_processor_count=device.cores,
        max_threads_per_multi_processor=2048,
        regs_per_multiprocessor=65536,
        shared_memory_per_multiprocessor=device.local_bytes,
        shared_memory_per_block=device.local_bytes,
        shared_memory_per_block_optin=device.local_bytes,
        L2_cache_size=device.cores * device.local_bytes,
        total_memory=memory_bytes,
        warp_size=32,
    )

    def record_event(event: Event | None = None) -> Event:
        (event := event or Event()).record()
        return event

    waits = dict.fromkeys(("synchronize", "wait_stream", "wait_event"), always(None))
    stream = SimpleNamespace(cuda_stream=0, record_event=record_event, query=always(True), **waits)
    return {
        **dict.fromkeys(("is_available", "is_bf16_supported"), always(True)),
        **dict.fromkeys(("synchronize", "set_device", "set_stream", "empty_cache", "init"), always(None)),
        **dict.fromkeys(("device", "stream"), always(nullcontext())),
        **dict.fromkeys(("current_stream", "default_stream", "Stream"), always(stream)),
        **dict.fromkeys(("reset_peak_memory_stats", "reset_max_memory_allocated"), always(None)),
        **dict.fromkeys(("memory_allocated", "max_memory_allocated", "memory_reserved"), always(0)),
        "is_current_stream_capturing": always(False),
        "mem_get_info": always((memory_bytes, memory_bytes)),
        "device_count": always(1),
        "current_device": always(0),
        "get_device_name": always(properties.name),
        "get_device_capability": always(CAPABILITY),
        "get_device_properties": always(properties),
        "Event": Event,
    }
