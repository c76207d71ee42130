"""The examples, and the kernels that keep buffers in L1, on Tenstorrent's own simulator."""

import pytest

import tilewright as tw
from tests.metalium.compiled import Emitted, distances, run_all
from tests.metalium.test_examples import emit_example
from tests.metalium.vendor import require
from tests.tle import clustered, kernels
from tilewright.frontends.triton.session import launching_on
from tilewright.pipeline.run import Run
from tilewright.pipeline.settings import Settings

pytestmark = pytest.mark.vendor


def test_examples_and_clusters_agree_with_our_simulator_on_ttsim(tmp_path_factory):
    require("ttsim")
    commands = "tle/lite.py", "tle/cluster.py --side 2", "tle/staged.py --tiles 2", "tle/raw.py"
    emitted = [each for run in commands for each in emit_example(run, "wormhole", tmp_path_factory.mktemp("example"))]
    root = tmp_path_factory.mktemp("cases")

    def keep(program: tw.Program, result):
        emitted.append(Emitted.after_run(program, max(root.iterdir())))

    with launching_on(Run(Settings(), emit=root, listener=keep)):
        for name in ("ring", "partitions", "histogram", "all_gather", "divergence", "halo", "chain"):
            (kernels.CASES | clustered.CASES)[name]()
    for each, result in run_all("ttsim", "wormhole", emitted):
        for name, ours in each.simulated.items():
            norm, worst = distances(result.outputs[name], ours)
            print(f"{each.program.name} {name}: {norm:.1e} in the norm, {worst:.1e} at worst")
            assert norm <= 0.004 and worst <= 0.01, (each.program.name, name)
