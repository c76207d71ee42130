"""Helion compiles to Triton, so only its autotuner, which times kernels for minutes on a GPU, needs replacing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilewright.frontends.patching import Patches
from tilewright.frontends.triton.timing import fastest


def bypass_autotuner(patches: Patches, kernel_module: Any) -> None:
    patches.set(kernel_module.BoundKernel, "autotune", _autotune)


def _autotune(bound: Any, args: Sequence[Any], **options: Any) -> Any:
    """The best of the kernel's own configurations, by the device's estimate, or else Helion's default."""
    configs = bound.configs or [bound.config_spec.default_config()]

    def run(config: Any) -> None:
        # The launches take no effect, but the host code around them might.
        bound.compile_config(config)(*(value.clone() if hasattr(value, "clone") else value for value in args))

    best = fastest(configs, run) if len(configs) > 1 else configs[0]
    bound.set_config(best)
    return best
