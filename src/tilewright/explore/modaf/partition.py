"""Divide and conquer: SVMs split the space into better and worse regions, and UCT picks a way down their tree.

After LaMOO (Zhao et al., 2022). The tree is grown afresh for each suggestion, and only along the chosen way.
"""

from __future__ import annotations

from dataclasses import dataclass

import moocore
import numpy as np
from scipy.spatial.distance import cdist
from sklearn.svm import SVC

from tilewright.explore.modaf.acquisition import ranks_of
from tilewright.explore.modaf.cube import Array

_SMALLEST_SPLIT = 16
_DEEPEST = 3
_EXPLORATION = 0.1
"""UCT's constant, as a share of the whole hypervolume."""
_OUTSIDE = 0.5
"""What a candidate keeps of its worth for each cut between it and the region, since the SVMs can be wrong."""
_REACH = 0.12


@dataclass(frozen=True)
class Region:
    leaders: Array
    """The best trials in it."""
    cuts: tuple[tuple[SVC, bool], ...] = ()
    centres: Array | None = None
    """The leaders' features. An SVM says nothing of places far from every trial, so the region fades away from them."""

    def share(self, features: Array) -> Array:
        """What each candidate keeps of its worth."""
        if self.centres is None:
            return np.ones(len(features))
        depths = np.zeros(len(features), int)
        for level, (machine, side) in enumerate(self.cuts):
            if (inside := depths == level).any():
                depths[inside] += machine.predict(features[inside]) == side
        distances = cdist(features, self.centres, "sqeuclidean").min(axis=1) / features.shape[1]
        return np.asarray(_OUTSIDE ** (len(self.cuts) - depths) * np.exp(-distances / (2 * _REACH**2)))


def whole_space(losses: Array) -> Region:
    return Region(np.flatnonzero(ranks_of(losses) <= 1))


def choose_region(features: Array, losses: Array, reference: Array) -> Region:
    """The losses of a trial that failed or broke a constraint are infinite."""
    clipped = np.minimum(losses, reference)
    ranks = ranks_of(losses)
    whole = moocore.hypervolume(clipped, ref=reference) or 1.0

    def bound(child: Array, visits: int) -> float:
        value = moocore.hypervolume(clipped[child], ref=reference) / whole
        return float(value + 2 * _EXPLORATION * np.sqrt(2 * np.log(visits) / len(child)))

    members, cuts = np.arange(len(features)), list[tuple[SVC, bool]]()
    while len(members) >= _SMALLEST_SPLIT and len(cuts) < _DEEPEST:
        good = (ranks[members] <= np.median(ranks[members])) & np.isfinite(losses[members]).all(axis=1)
        if good.all() or not good.any():
            break
        machine = SVC(C=4.0, class_weight="balanced").fit(features[members], good)
        sides = machine.predict(features[members])
        if sides.all() or not sides.any():
            break
        side = bound(members[sides], len(members)) >= bound(members[~sides], len(members))
        members, cuts = members[sides == side], [*cuts, (machine, side)]
    leaders = members[ranks[members] <= ranks[members].min() + 1]
    return Region(leaders, tuple(cuts), features[leaders])
