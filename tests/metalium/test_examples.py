"""The examples and the promised matmul, through the whole compiler and onto the vendor's runtime."""

from importlib.util import find_spec

import numpy as np
import pytest

import tilewright as tw
from examples.matmul import matmul_kernel
from tests.mesh.test_dram_traffic import SHARDED, seated_matmul
from tests.metalium.compiled import Emitted, distances, run_all
from tests.metalium.vendor import CHIPS, HERE, require
from tests.sim.values_harness import BF16, normal
from tilewright.mesh.program import Multicast
from tilewright.pipeline.run import Run
from tilewright.pipeline.scripts import run_script
from tilewright.pipeline.settings import Settings

pytestmark = pytest.mark.vendor

EXAMPLES = HERE.parents[1] / "examples"
ARGUMENTS = {
    "matmul.py": ["--size 300 520 200"],
    "attention.py": ["--heads 2 --length 256", "--heads 2 --kv-heads 1 --length 200 --causal"],
    "decode.py": ["--batch 2 --length 512", "--batch 2 --length 512 --splits 4 --unequal"],
    "mamba.py": ["--length 128 --heads 2 --groups 1 --chunk 64 --head-size 64 --state 64"],
    "helion/matmul.py": ["-m 256 -n 256 -k 256"],
    "helion/attention.py": ["--heads 2 --length 256"],
    "helion/decode.py": ["--batch 2 --length 512"],
    "helion/mamba.py": ["--length 128 --heads 2 --groups 1 --chunk 64 --head-size 64 --state 64"],
}
"""Sizes that ttsim runs in seconds. Any other example runs at its own default."""
SCRIPTS = sorted(
    str(path.relative_to(EXAMPLES)) for folder in ("", "helion/") for path in EXAMPLES.glob(f"{folder}*.py")
)
RUNS = [f"{script} {arguments}".strip() for script in SCRIPTS for arguments in ARGUMENTS.get(script, [""])]
STEPPED = {
    "blocks": {"m": 32, "n": 32, "k": 32},
    "x": [["n", 2]],
    "y": [["m", 2]],
    "loads": {"a_ptr": {"share": "x"}, "b_ptr": {"share": "y"}},
}
OPTIONS = {
    "dram-shards": {"tensors": {"a_ptr": "dram-height", "b_ptr": "dram-width", "c_ptr": "l1"}},
    "l1-shards": {"tensors": {"a_ptr": "l1-height", "b_ptr": "l1-width", "c_ptr": "l1-block"}},
    "few-cores": {"tensors": {"a_ptr": "l1-height", "c_ptr": "l1-width"}, "cores": "3x2", "l1_budget": 200_000},
    "bfp8": {"tensors": {"a_ptr": "bfp8", "b_ptr": "bfp8,l1", "c_ptr": "bfp8"}},
    "bfp4": {"tensors": {"b_ptr": "bfp4"}, "fidelity": "lofi"},
    "hifi2": {"fidelity": "hifi2"},
    "narrow": {"accumulate": "bf16"},
}


def emit_example(command, chip, root):
    """Run the script as `tilewright run --emit` does, and keep the first launch of each of its kernels."""
    (script, *arguments), emitted = command.split(), {}

    def keep(program, result):
        emitted.setdefault(result.kernel, Emitted.after_run(program, max(root.iterdir())))

    assert run_script(EXAMPLES / script, arguments, Run(Settings(chip), emit=root, listener=keep)) == 0
    assert emitted
    return list(emitted.values())


def examples_on(device):
    @pytest.fixture(scope="module", params=CHIPS)
    def results(request, tmp_path_factory):
        require(device)
        launches = {}
        for command in RUNS:
            try:
                if command.startswith("helion") and not find_spec("helion"):
                    pytest.skip("Helion is not installed")
                launches[command] = emit_example(command, request.param, tmp_path_factory.mktemp("example"))
            except (Exception, pytest.skip.Exception) as error:  # It belongs to that example's test alone.
                launches[command] = error
        good = [each for emitted in launches.values() if isinstance(emitted, list) for each in emitted]
        ran = {each.folder: result for each, result in run_all(device, request.param, good)}

        def of(command):
            if not isinstance(launches[command], list):
                raise launches[command]
            return [(each, ran[each.folder]) for each in launches[command]]

        return of

    return results


on_mock, on_ttsim = examples_on("mock"), examples_on("ttsim")


@pytest.mark.parametrize("command", RUNS)
def test_example_compiles(on_mock, command):
    for emitted, result in on_mock(command):
        result.check_size(emitted.program)


@pytest.mark.parametrize("command", RUNS)
def test_example_agrees_with_our_simulator_on_ttsim(on_ttsim, command):
    """Each example compares our simulator's results with NumPy's or torch's."""
    for emitted, result in on_ttsim(command):
        for name, ours in emitted.simulated.items():
            norm, worst = distances(result.outputs[name], ours)
            print(f"{emitted.program.name} {name}: {norm:.1e} in the norm, {worst:.1e} at worst")
            assert norm <= 0.004 and worst <= 0.01, name


def matmul(chip, folder, m, k, n, **options):
    a, b, c = normal(m, k).astype(BF16), normal(k, n, seed=1).astype(BF16), np.zeros((m, n), BF16)
    grid = -(-m // 64), -(-n // 64)
    program = tw.compile(matmul_kernel, grid, a, b, c, m, n, k, BLOCK=64, machine=chip, **options)
    return Emitted.of(program, folder), a.astype("f8") @ b.astype("f8")


def check_matmul(emitted, result, expected):
    """bf16 rounds an element by at most 2^-8 of itself, so anything much further off is an outlier."""
    got = result.outputs["c_ptr"]
    norm, ours = distances(got, expected)[0], distances(got, emitted.simulated["c_ptr"])[0]
    print(f"{norm:.4f} from NumPy, {abs(got - expected).max():.2f} at worst; {ours:.4f} from our simulator")
    assert norm <= 0.003 and ours <= 0.003
    np.testing.assert_allclose(got, expected, rtol=2**-8, atol=0.004 * expected.std())


@pytest.mark.parametrize("chip", CHIPS)
def test_tiny_multicast_matmuls_are_right_on_wolfpine(tmp_path, chip):
    require("wolfpine")
    cases = [
        matmul(chip, tmp_path / "searched", 64, 64, 64),
        matmul(chip, tmp_path / "stepped", 60, 120, 64, plan=STEPPED),
    ]
    assert sum(isinstance(statement, Multicast) for _, statement in cases[1][0].program.statements) == 2
    ran = run_all("wolfpine", chip, [emitted for emitted, _ in cases])
    for (emitted, result), (_, expected) in zip(ran, cases, strict=True):
        check_matmul(emitted, result, expected)


@pytest.mark.parametrize("chip", CHIPS)
def test_cores_near_their_banks_are_right_on_ttsim(tmp_path, chip):
    require("ttsim")
    cases = {name: seated_matmul(name, machine=chip) for name in SHARDED}
    ran = run_all("ttsim", chip, [Emitted.of(program, tmp_path / name) for name, (program, *_) in cases.items()])
    for (emitted, result), (*_, expected) in zip(ran, cases.values(), strict=True):
        check_matmul(emitted, result, expected)


@pytest.mark.parametrize("chip", CHIPS)
def test_zero_times_garbage_is_zero_on_ttsim(tmp_path, chip):
    """A dot that pads only one operand counts on this."""
    require("ttsim")
    cases = []
    for dtype, accumulate in (BF16, "bf16"), (BF16, "fp32"), (np.float32, "fp32"):
        a, b = np.random.default_rng(0).integers(-2, 3, (2, 64, 64)).astype(dtype)
        expected = a[:, :40].astype("f8") @ b[:40].astype("f8")
        a[:, 40:52], b[40:52], a[:, 52:], b[52:] = [np.nan, np.inf, -np.inf, 3e38] * 3, 0, 0, [np.nan, -np.inf] * 32
        options = {"BLOCK": 64, "machine": chip, "accumulate": accumulate}
        program = tw.compile(matmul_kernel, (1, 1), a, b, np.zeros_like(a), 64, 64, 64, **options)
        cases.append(Emitted.of(program, tmp_path / str(len(cases))))
    for _, result in run_all("ttsim", chip, cases):
        np.testing.assert_array_equal(result.outputs["c_ptr"], expected)


@pytest.mark.parametrize("chip", CHIPS)
def test_large_matmul_has_no_outlier_on_ttsim(tmp_path, chip):
    require("ttsim")
    emitted, expected = matmul(chip, tmp_path, 512, 1024, 1024)
    ((_, result),) = run_all("ttsim", chip, [emitted])
    check_matmul(emitted, result, expected)


@pytest.mark.parametrize("chip", CHIPS)
def test_our_simulator_shows_the_precision_that_options_cost(tmp_path, chip):
    require("ttsim")
    cases = [matmul(chip, tmp_path / name, 200, 250, 150, **options) for name, options in OPTIONS.items()]
    ran = run_all("ttsim", chip, [emitted for emitted, _ in cases])
    for (emitted, result), (_, expected) in zip(ran, cases, strict=True):
        result.check_size(emitted.program)
        theirs, ours = (distances(outputs["c_ptr"], expected)[0] for outputs in (result.outputs, emitted.simulated))
        print(f"{emitted.folder.name}: {theirs:.4f} from NumPy on ttsim, {ours:.4f} on our simulator")
        # The chip rounds more often within a product than our simulator does, which shows in 16-bit registers.
        assert theirs == pytest.approx(ours, rel=0.1 if emitted.program.wide_registers else 0.25), emitted.folder.name
