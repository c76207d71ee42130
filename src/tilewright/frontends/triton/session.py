"""Sends Triton's launches to a device, for the length of a block."""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import triton
import triton.compiler.compiler
import triton.language.standard
import triton.testing
from triton._C import libtriton
from triton.compiler.errors import CompilationError
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction, KernelInterface
from triton.tools.tensor_descriptor import TensorDescriptor

from tilewright.diagnostics import InputError
from tilewright.frontends.cuda import HostBlas, stand_in_for_cuda
from tilewright.frontends.helion import adapt_helion
from tilewright.frontends.patching import Patches
from tilewright.frontends.triton import timing
from tilewright.frontends.triton.addresses import watch_addresses
from tilewright.frontends.triton.arguments import HostTensor, adapt
from tilewright.frontends.triton.driver import TilewrightDriver
from tilewright.frontends.triton.errors import check_arguments, check_grid, diagnose
from tilewright.frontends.triton.extensions import provide_flagtree_paths
from tilewright.frontends.triton.legacy import restore_removed_features
from tilewright.frontends.triton.sorting import counting_sort, gathering_flip
from tilewright.ir.launch import Device, Launch

_RUN = JITFunction.run
_UNROLL = triton.language.static_range.__init__
_MOST_UNROLLED = 1 << 14
_CHECK_DESCRIPTOR = TensorDescriptor.__post_init__
_DESCRIBE = TensorDescriptor.from_tensor


@contextmanager
def launching_on(device: Device) -> Iterator[None]:
    """Inside the block, `kernel[grid](...)` runs on `device`, and a script that asks for CUDA gets the CPU's memory."""
    with _driving(device) as driver, Patches() as patches:
        _patch_benchmarks(patches)
        patches.set(libtriton.nvidia.cublas, "CublasLt", HostBlas)
        patches.once_imported("torch", lambda torch: stand_in_for_cuda(patches, torch, device, driver.clock))
        patches.once_imported("torch", lambda torch: watch_addresses(patches, torch, driver.exposed))
        patches.once_imported("helion.runtime.kernel", lambda module: adapt_helion(patches, module))
        yield


def capture(kernel: Any, grid: Any, /, *args: Any, device: Device | None = None, **kwargs: Any) -> Launch:
    """The launch that `kernel[grid](*args, **kwargs)` would make. `device` answers `@triton.autotune`."""
    if not isinstance(kernel, KernelInterface):
        raise InputError(f"{kernel!r} is not a Triton kernel", hint="pass a function decorated with `@triton.jit`")
    with _driving(device) as driver, driver.diverting() as launches:
        kernel[grid](*args, **kwargs)
    return launches[-1]


@contextmanager
def _driving(device: Device | None) -> Iterator[TilewrightDriver]:
    if triton.knobs.runtime.interpret:
        raise InputError("TRITON_INTERPRET is set, so Triton would run every kernel itself", hint="unset it")
    driver = TilewrightDriver(device)
    with Patches() as patches:
        # Reading `driver.active` would look for a GPU, and fail without one.
        patches.set(triton.runtime.driver, "_active", driver)
        patches.set(JITFunction, "run", _run)
        patches.set(triton.language.standard, "sort_impl", counting_sort)
        patches.set(triton.language, "flip", gathering_flip)
        patches.set(triton.language.static_range, "__init__", _unroll)
        patches.set(Autotuner, "run", timing.run_tuned)
        patches.set(Autotuner, "_bench", timing.bench_config)
        patches.set(TensorDescriptor, "__post_init__", _check_descriptor)
        patches.set(TensorDescriptor, "from_tensor", staticmethod(_describe))
        patches.set(triton.compiler.compiler, "get_cache_key", _cache_key)
        patches.set(triton.compiler.compiler, "filter_traceback", lambda error: None)  # `diagnose` reads the frames.
        restore_removed_features(patches)
        provide_flagtree_paths(patches)
        yield driver


def _patch_benchmarks(patches: Patches) -> None:
    """Replace them in `triton.testing`, and in each module that has already imported them from there."""
    for name in ("do_bench", "do_bench_cudagraph"):
        original = getattr(triton.testing, name)
        for module in list(sys.modules.values()):
            if getattr(module, "__dict__", {}).get(name) is original:
                patches.set(module, name, getattr(timing, name))


def _run(kernel: Any, /, *args: Any, grid: Any, **kwargs: Any) -> Any:
    def checked_grid(named: dict[str, Any]) -> Sequence[int]:
        return check_grid(grid(named) if callable(grid) else grid, kernel)

    adapted = {name: adapt(value) for name, value in kwargs.items()}
    try:
        return _RUN(kernel, *map(adapt, args), grid=checked_grid, **adapted)
    except CompilationError as error:
        raise diagnose(error, kernel) from None
    except (TypeError, KeyError):
        check_arguments(kernel, args, kwargs)
        raise


def _unroll(loop: Any, *args: Any, **kwargs: Any) -> None:
    _UNROLL(loop, *args, **kwargs)
    if (trips := len(range(loop.start.value, loop.end.value, loop.step.value))) > _MOST_UNROLLED:
        raise ValueError(f"this loop unrolls {trips:,} times, and the limit is {_MOST_UNROLLED:,}: use `range`")


def _check_descriptor(descriptor: Any) -> None:
    descriptor.base = adapt(descriptor.base)
    checked = copy.copy(descriptor)
    if (
        isinstance(descriptor.base, HostTensor)
        and descriptor.padding == "nan"
        and descriptor.base.dtype.kind not in "iub"
    ):
        checked.padding = "zero"  # Triton would ask NumPy's type for torch's `is_floating_point`.
    _CHECK_DESCRIPTOR(checked)


def _describe(tensor: Any, *args: Any, **kwargs: Any) -> Any:
    return _DESCRIBE(adapt(tensor), *args, **kwargs)


def _cache_key(source: Any, backend: Any, options: Any, env_vars: dict[str, str]) -> str:
    """Triton's key omits the kernel's file, which diagnostics name, and takes a second to hash Triton's binary."""
    file = source.fn.fn.__code__.co_filename if hasattr(source, "fn") else ""
    return repr((triton.__version__, triton.__file__, file, source.hash(), backend.hash(), options, env_vars))
