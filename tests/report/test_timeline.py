import numpy as np
import pytest

from tilewright.report.timeline import BINS, Activity, State, Timeline

ACTIVITIES = [Activity("work", State.COMPUTING), Activity("wait", State.INPUT), Activity("pop", State.OVERHEAD)]
CYCLES = 4 * BINS


def painted(lane, activity, start, end):
    """The activity of each lane in each cycle. A span has only what follows all of its lane's earlier spans."""
    cells, reached = np.full((4, CYCLES), -1), [0] * 4
    for row, kind, first, last in zip(lane, activity, start, end, strict=True):
        cells[row, max(first, reached[row]) : last] = kind
        reached[row] = max(reached[row], last)
    return cells


@pytest.mark.parametrize("most", [0, 25, 1000])
@pytest.mark.parametrize("seed", range(4))
def test_totals_bins_and_spans_match_a_cycle_by_cycle_account(seed, most):
    random = np.random.default_rng(seed)
    start = np.sort(random.integers(0, CYCLES, 300))
    end = np.minimum(start + random.integers(0, 40, 300), CYCLES)
    columns = random.integers(0, 4, 300), random.integers(0, 3, 300), start, end
    timeline, cells = Timeline(["a", "b"], ["x", "y"], ACTIVITIES, CYCLES, most), painted(*columns)
    for part in np.array_split(np.arange(300), 7):
        timeline.add(*(column[part] for column in columns))

    for kind, activity in enumerate(ACTIVITIES):
        assert (timeline.totals[:, kind] == (cells == kind).sum(axis=1)).all()
        expected = (cells == kind).reshape(4, BINS, -1).mean(axis=-1)
        assert np.allclose(timeline.shares()[:, list(State).index(activity.state)], expected)
    spans, horizon = timeline.earliest(most)
    assert len(spans) <= most and (horizon == CYCLES) == (most == 1000)
    kept = painted(*(spans[name] for name in ("lane", "activity", "start", "end")))
    assert (kept == np.where(cells == 2, -1, cells))[:, :horizon].all()
