"""Helion compiles to Triton, so only its autotuner, which times kernels for minutes on a GPU, needs replacing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilewright.diagnostics import KernelError
from tilewright.frontends.patching import Patches
from tilewright.frontends.triton.origins import GENERATED_FROM
from tilewright.frontends.triton.timing import fastest


def adapt_helion(patches: Patches, kernel_module: Any) -> None:
    compile_config = kernel_module.BoundKernel.compile_config

    def compile_and_note_origin(bound: Any, *args: Any, **kwargs: Any) -> Any:
        compiled = compile_config(bound, *args, **kwargs)
        GENERATED_FROM[compiled.__code__.co_filename] = bound.kernel.fn.__code__.co_filename
        return compiled

    patches.set(kernel_module.BoundKernel, "compile_config", compile_and_note_origin)
    patches.set(kernel_module.BoundKernel, "autotune", _autotune)


def _autotune(bound: Any, args: Sequence[Any], **options: Any) -> Any:
    """The best of the kernel's own configurations, or else of a few of ours, by the device's estimate."""
    import helion

    configs = bound.configs or _candidates(bound.config_spec)

    def run(config: Any) -> None:
        try:
            # The launches take no effect, but the host code around them might.
            bound.compile_config(config)(*(value.clone() if hasattr(value, "clone") else value for value in args))
        except helion.exc.Base as error:
            if config is configs[0]:
                raise
            raise KernelError(str(error)) from error  # It loses, and the others go on.

    best = fastest(configs, run) if len(configs) > 1 else configs[0]
    bound.set_config(best)
    return best


def _candidates(spec: Any) -> list[Any]:
    """Helion's default, whose blocks are tiny, and larger square ones. The first of three or more may be a batch."""
    default, limits = spec.default_config(), list(spec.block_sizes)
    sides = (1024, 8192) if len(limits) == 1 else (64, 128)
    wishes = [[32] * len(limits), *([side] * len(limits) for side in sides)]
    if len(limits) > 2:
        wishes.append([1, *wishes[-1][1:]])
    choices = {tuple(default.block_sizes): default}
    for wish in wishes:
        sizes = [
            max(min(size, each.dim_max_size, each.max_size), each.min_size)
            for size, each in zip(wish, limits, strict=True)
        ]
        choices.setdefault(tuple(sizes), type(default)(**{**default.config, "block_sizes": sizes}))
    return list(choices.values())
