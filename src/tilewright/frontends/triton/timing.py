"""Triton's benchmarks and its autotuner, answered from the device's clock in place of a stopwatch."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import triton

from tilewright.diagnostics import InputError, TilewrightError
from tilewright.frontends.triton.arguments import adapt
from tilewright.frontends.triton.errors import definition_of


def do_bench(
    fn: Callable[[], Any],
    warmup: int = 25,
    rep: int = 100,
    grad_to_none: Any = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """The simulated milliseconds of a function's launches, which take no effect. With no launch, it is NaN."""
    driver = triton.runtime.driver.active
    with driver.diverting() as launches:
        fn()
    seconds = [driver.device.simulated_seconds(launch) for launch in launches if all(launch.grid)]
    milliseconds = 1e3 * sum(seconds) if seconds else math.nan
    if quantiles is not None:
        return [milliseconds] * len(quantiles) if len(quantiles) > 1 else milliseconds
    return [milliseconds] if return_mode == "all" else milliseconds


def do_bench_cudagraph(fn: Callable[[], Any], rep: int = 20, *args: Any, **kwargs: Any) -> Any:
    return do_bench(fn, 0, rep, *args, **kwargs)


def run_tuned(tuner: Any, *args: Any, **kwargs: Any) -> Any:
    """Stands in for `Autotuner.run`. The choices stay with the driver, so none leaks to another device."""
    driver = triton.runtime.driver.active
    tuned = driver.tuned
    tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    named = tuner.nargs | kwargs
    dtypes = [str(value.dtype) for value in named.values() if hasattr(value, "dtype")]
    key = (tuner, *(_tuning_key(named.get(name)) for name in tuner.keys), *dtypes)

    def run(config: Any) -> Any:
        if config.pre_hook is not None:
            config.pre_hook(named | config.all_kwargs())
        return tuner.fn.run(*args, **kwargs, **config.all_kwargs())

    if key not in tuned:
        configs = tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs
        if repeated := sorted({name for config in configs for name in config.kwargs if name in named}):
            message = f"`{repeated[0]}` is given at the launch, and by `@triton.autotune` too"
            raise InputError(message, definition_of(tuner), hint="leave it out of the launch")
        if len(configs) == 1:
            tuned[key] = configs[0]
        elif driver.device is None:
            message = "choosing among the configurations of `@triton.autotune` needs a device"
            raise InputError(message, definition_of(tuner), hint="name a machine")
        else:
            tuned[key] = fastest(_distinct(configs, tuner.arg_names), run)
            if driver.diverted is None:
                _reset(tuner, named | tuned[key].all_kwargs())
    tuner.best_config = tuned[key]
    return run(tuned[key])


def _tuning_key(value: Any) -> Any:
    return tuple(value.shape) if hasattr(adapt(value), "shape") else value


def _distinct(configs: Sequence[Any], parameters: Sequence[str]) -> list[Any]:
    """One of each set of configurations that differ only in a GPU's options, such as `num_warps`."""
    kinds: dict[str, Any] = {}
    for config in configs:
        kinds.setdefault(repr([config.all_kwargs().get(name) for name in parameters]), config)
    return list(kinds.values())


def bench_config(tuner: Any, *args: Any, config: Any, **kwargs: Any) -> list[float]:
    """Stands in for `Autotuner._bench`, for subclasses with a `run` of their own. Three quantiles, in milliseconds."""

    def run() -> None:
        if config.pre_hook is not None:
            config.pre_hook(tuner.nargs | kwargs | config.all_kwargs())
        tuner.fn.run(*args, **kwargs | config.all_kwargs())

    try:
        return [1e3 * _estimate(run)] * 3
    except TilewrightError:
        return [math.inf] * 3  # If every configuration fails, the launch itself will say why.


def _estimate(run: Callable[[], Any]) -> float:
    driver = triton.runtime.driver.active
    with driver.diverting() as launches:
        run()
    return float(sum(driver.device.estimated_seconds(launch) for launch in launches if all(launch.grid)))


def fastest(configs: Sequence[Any], run: Callable[[Any], Any]) -> Any:
    """The configuration whose launches the device estimates to be quickest. One that cannot run loses."""
    seconds, errors = {}, []
    for place, config in enumerate(configs):
        try:
            seconds[place] = _estimate(partial(run, config))
        except TilewrightError as error:
            errors.append(error)
    if not seconds:
        raise errors[0]
    return configs[min(seconds, key=seconds.__getitem__)]


def _reset(tuner: Any, named: dict[str, Any]) -> None:
    """Triton clears the `reset_to_zero` tensors once tuning is over, and some kernels count on it."""
    if tuner.user_defined_pre_hook:
        tuner.pre_hook(named, reset_only=True)
        return
    for value in (named[name] for name in tuner.reset_to_zero if name in named):
        if isinstance(value, np.ndarray):
            value.fill(0)
        elif hasattr(value, "zero_"):
            value.zero_()
