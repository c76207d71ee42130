"""Divide and conquer: SVMs split the space into better and worse regions, and UCT picks a way down their tree.

After LaMOO (Zhao et al., 2022). The tree is grown afresh for each suggestion, and only along the chosen way.
"""

from __future__ import annotations

from dataclasses import dataclass

import moocore
import numpy as np
from sklearn.svm import SVC

from tilewright.explore.modaf.cube import Array

_SMALLEST_SPLIT = 16
_DEEPEST = 3
_EXPLORATION = 0.1
"""UCT's constant, as a share of the whole hypervolume."""


@dataclass(frozen=True)
class Region:
    members: Array
    """The trials that lie in it."""
    cuts: tuple[tuple[SVC, bool], ...] = ()

    def depth_of(self, features: Array) -> Array:
        """How far down the way to this region each point stays on it."""
        depths = np.zeros(len(features), int)
        for level, (machine, side) in enumerate(self.cuts):
            if (inside := depths == level).any():
                depths[inside] += machine.predict(features[inside]) == side
        return depths


def choose_region(features: Array, losses: Array, reference: Array) -> Region:
    """The losses of a trial that failed or broke a constraint are infinite."""
    clipped = np.minimum(losses, reference)
    ranks = moocore.pareto_rank(np.minimum(losses, np.finfo(float).max))
    whole = moocore.hypervolume(clipped, ref=reference) or 1.0

    def bound(child: Array, visits: int) -> float:
        value = moocore.hypervolume(clipped[child], ref=reference) / whole
        return float(value + 2 * _EXPLORATION * np.sqrt(2 * np.log(visits) / len(child)))

    region = Region(np.arange(len(features)))
    while len(members := region.members) >= _SMALLEST_SPLIT and len(region.cuts) < _DEEPEST:
        good = (ranks[members] <= np.median(ranks[members])) & np.isfinite(losses[members]).all(axis=1)
        if good.all() or not good.any():
            break
        machine = SVC(C=4.0, class_weight="balanced").fit(features[members], good)
        sides = machine.predict(features[members])
        if sides.all() or not sides.any():
            break
        side = bound(members[sides], len(members)) >= bound(members[~sides], len(members))
        region = Region(members[sides == side], (*region.cuts, (machine, side)))
    return region
