"""Emitting several candidates, and pinning the one that a card finds fastest."""

import json

import numpy as np
import pytest

import tilewright as tw
from examples.matmul import matmul
from tilewright.diagnostics import InputError
from tilewright.frontends.triton.session import launching_on
from tilewright.pipeline.run import Run
from tilewright.pipeline.settings import Settings
from tilewright.target import Effects


def launch():
    for size in (256, 128):
        matmul(*(tw.Tensor((size, size), np.float32) for _ in range(3)))


def emit(folder, **options):
    with launching_on(Run(Settings(**options), Effects.NONE, emit=folder)):
        launch()
    return sorted(folder.iterdir())


def plan_in(folder):
    return json.loads((folder / "plan.json").read_text())


def record(folder, nanoseconds):
    timing = {"kernel": "matmul_kernel", "machine": "wormhole", "nanoseconds": nanoseconds, "plan": plan_in(folder)}
    (folder / "timing.json").write_text(json.dumps({"format": 1, **timing}))


def test_the_fastest_on_the_card_is_pinned(tmp_path):
    first, second = emit(tmp_path, top_k=3)
    candidates = [first, *sorted(first.glob("runner-up-*"))]
    assert len({json.dumps(plan_in(folder)) for folder in candidates}) == 3
    for folder, nanoseconds in zip(candidates, (900, 1000, 800), strict=True):
        record(folder, nanoseconds)
    with tw.simulate(plan=tmp_path, values=False) as run:
        launch()
    assert [result.plan for result in run.launches] == [plan_in(candidates[2]), plan_in(second)]

    record(candidates[1], "soon")
    with pytest.raises(InputError, match="`nanoseconds` cannot be 'soon'"):
        Run(Settings(plan=tmp_path))
    emit(tmp_path, cores="1x2")
    assert len(list(tmp_path.rglob("host.py"))) == 2
    with pytest.raises(InputError, match="no launch in this folder has"):
        Run(Settings(plan=tmp_path))


def test_runners_up_are_only_written_on_request(tmp_path):
    emit(tmp_path)
    assert len(list(tmp_path.rglob("host.py"))) == 2
