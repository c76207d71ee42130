"""Divide and conquer: SVMs split the space into better and worse regions, and UCT picks a way down their tree.

After LaMOO (Zhao et al., 2022). The tree is grown afresh for each suggestion, and only along the chosen way.
"""

from __future__ import annotations

from dataclasses import dataclass

import moocore
import numpy as np
from sklearn.svm import SVC

from tilewright.explore.modaf.acquisition import ranks_of, reference_point
from tilewright.explore.modaf.cube import Array

_SMALLEST_SPLIT = 10
_DEEPEST = 3
_EXPLORATION = 0.1
"""UCT's constant, as a share of the whole hypervolume."""
_OUTSIDE = 0.7
"""What a candidate keeps of its worth for each cut between it and the region, since the SVMs can be wrong."""


@dataclass(frozen=True)
class Region:
    leaders: Array
    """The best trials in it."""
    cuts: tuple[tuple[SVC, bool], ...] = ()

    def share(self, features: Array) -> Array:
        """What each candidate keeps of its worth."""
        depths = np.zeros(len(features), int)
        for level, (machine, side) in enumerate(self.cuts):
            if (inside := depths == level).any():
                depths[inside] += machine.predict(features[inside]) == side
        return np.asarray(_OUTSIDE ** (len(self.cuts) - depths))


def whole_space(losses: Array) -> Region:
    return Region(np.flatnonzero(ranks_of(losses) <= 1))


def choose_region(features: Array, losses: Array) -> Region:
    """The losses of a trial that failed or broke a constraint are infinite."""
    if not (finite := np.isfinite(losses).all(axis=1)).any():
        return whole_space(losses)
    reference = reference_point(losses[finite])
    clipped, ranks = np.minimum(losses, reference), ranks_of(losses)
    whole = moocore.hypervolume(clipped, ref=reference) or 1.0

    def bound(child: Array, visits: int) -> float:
        value = moocore.hypervolume(clipped[child], ref=reference) / whole
        return float(value + 2 * _EXPLORATION * np.sqrt(2 * np.log(visits) / len(child)))

    members, cuts = np.arange(len(features)), list[tuple[SVC, bool]]()
    while len(members) >= _SMALLEST_SPLIT and len(cuts) < _DEEPEST:
        # The worst rank is never good, and it is that of the trials that failed.
        good = (ranks[members] <= np.median(ranks[members])) & (ranks[members] < ranks[members].max())
        if not good.any():
            break
        machine = SVC(C=4.0, class_weight="balanced").fit(features[members], good)
        sides = machine.predict(features[members])
        if sides.all() or not sides.any():
            break
        side = bound(members[sides], len(members)) >= bound(members[~sides], len(members))
        members, cuts = members[sides == side], [*cuts, (machine, side)]
    return Region(members[ranks[members] <= ranks[members].min() + 1], tuple(cuts))
