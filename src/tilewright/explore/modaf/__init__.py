"""MoDAF, a multi-objective sampler for any Optuna study. Nothing here knows of machines."""

from tilewright.explore.extra import require_extra

require_extra()

from tilewright.explore.modaf.sampler import MoDAFSampler  # noqa: E402

__all__ = ["MoDAFSampler"]
