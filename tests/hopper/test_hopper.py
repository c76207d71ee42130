import ast
from dataclasses import replace

import numpy as np
import pytest
import triton

import tilewright as tw
from examples.matmul import matmul
from tests.hopper.emulator import emulate
from tests.tle import kernels
from tilewright import tle
from tilewright.frontends.triton.session import launching_on
from tilewright.hopper.target import has_gpu
from tilewright.pipeline.run import Run
from tilewright.pipeline.settings import Settings
from tilewright.target import Effects

pytestmark = pytest.mark.skipif(not triton.__version__.startswith("3.9"), reason="needs Triton 3.9's Gluon")

CLUSTERED = ("ring", "divergence", "grid_barrier", "signals", "all_reduce", "all_gather", "all_to_all")
PORTABLE = [name for name in kernels.CASES if name not in (*CLUSTERED, "raw_native")]
INSTRUCTIONS = {
    "pipeline": ["cp.async.cg.shared.global", "cp.async.commit_group", "cp.async.wait_group 2", "wgmma.mma_async"],
    "async_loads": ["cp.async.ca.shared.global", "cp.async.commit_group", "cp.async.wait_group 0"],
    "descriptors": [
        "cp.async.bulk.tensor.2d.shared::",
        "cp.async.bulk.tensor.2d.global.shared::cta",
        "mbarrier.arrive.expect_tx",
        "mbarrier.try_wait.parity",
    ],
    "partitions": ["mbarrier.init", "mbarrier.arrive", "mbarrier.try_wait.parity", "setmaxnreg", "wgmma.mma_async"],
    "histogram": ["shared", ".add"],
}


def compiled(case, *, emulated=True, **options):
    """What a case returns, and its program."""
    programs = []

    def keep(program, result):
        programs.append(program)
        if emulated:
            emulate(program.executable.source, program.launch)

    with launching_on(Run(Settings("hopper"), Effects.NONE, listener=keep, **options)):
        return case(), programs[0].executable


@pytest.mark.parametrize("name", PORTABLE)
def test_it_compiles_and_its_source_gives_numpys_result(name):
    results, executable = compiled(kernels.CASES[name])
    np.testing.assert_array_equal(*results)
    ptx = " ".join(executable.compiled.ptx.split())
    assert ".target sm_90" in ptx and executable.compiled.cubin.startswith(b"\x7fELF")
    assert [word for word in INSTRUCTIONS.get(name, ()) if word not in ptx] == []


def test_each_stage_has_its_own_shared_memory():
    for stages in (1, 6):  # More stages than the loop has trips.
        results, executable = compiled(lambda: kernels.pipeline(stages))  # noqa: B023
        np.testing.assert_array_equal(*results)
        assert executable.plan["shared_bytes"] >= stages * 2 * 64 * 32 * 2


def test_plain_triton_compiles_too():
    a, b, c = kernels.matrices(70, 90, 50)
    compiled(lambda: matmul(a, b, c))
    np.testing.assert_array_equal(c, a.astype("f4") @ b.astype("f4"))


def test_cuda_is_linked():
    pytest.importorskip("ziglang")
    function = kernels.square_plus("cuda", kernels.CUDA)
    ptx = compiled(lambda: kernels.raw_native(function), emulated=False)[1].compiled.ptx
    assert "fma.rn.f32" in ptx and ".extern .func" not in ptx


def test_emit_writes_the_source_ptx_cubin_and_launcher(tmp_path):
    compiled(kernels.descriptors, emulated=False, emit=tmp_path)
    (folder,) = tmp_path.iterdir()
    names = {path.name for path in folder.iterdir()}
    assert names == {".emitted", "kernel.py", "kernel.ptx", "kernel.cubin", "host.py", "inputs.npz"}
    assert "TensorDescriptor" in ast.unparse(ast.parse((folder / "host.py").read_text()))


@triton.jit
def in_tensor_memory(x):
    buffer = tle.gpu.alloc([32, 32], x.dtype.element_ty, scope=tle.gpu.tmem)
    tle.gpu.copy(x + kernels.grid(32, 32, 32), buffer, [32, 32])
    tle.gpu.copy(buffer, x + 1024 + kernels.grid(32, 32, 32), [32, 32])


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (kernels.ring, "a device mesh"),
        (kernels.raw_native, "written in metalium, which hopper cannot run"),
        (lambda: in_tensor_memory[1,](np.zeros(2048, np.float32)), "`tmem`"),
        (lambda: kernels.pipeline(32), "KiB of shared memory"),
    ],
)
def test_what_it_cannot_do_is_refused_by_name(case, words):
    with pytest.raises(tw.TilewrightError, match=words) as caught:
        compiled(case)
    assert caught.value.location.line


@pytest.mark.skipif(has_gpu(), reason="there is a GPU")
def test_running_needs_a_gpu():
    with pytest.raises(tw.TilewrightError, match="needs a GPU"), tw.simulate("hopper"):
        kernels.async_loads()


@pytest.mark.skipif(not has_gpu(), reason="needs a Hopper GPU")
@pytest.mark.parametrize("name", PORTABLE)
def test_result_on_a_gpu(name):
    with tw.simulate("hopper"):
        np.testing.assert_array_equal(*kernels.CASES[name]())


def test_narrow_elements_out_of_line_are_loaded_at_once():
    x, y, out = kernels.numbers(3, 1001, dtype=np.float16).copy()
    _, executable = compiled(lambda: kernels.async_add[4,](x, y, out, 1001))
    np.testing.assert_array_equal(out, x + y)
    assert executable.plan["copies"] == [] and "cp.async" not in executable.compiled.ptx


def test_the_emulator_notices_a_wait_that_comes_a_stage_early():
    a, b, c = kernels.matrices()
    program = tw.compile(kernels.staged_matmul, (2, 2), a, b, c, 128, 160, 3, machine="hopper")
    source = program.executable.source
    emulate(replace(source, text=source.text.replace("wait_group(2)", "wait_group(3)")), program.launch)
    assert (c != a.astype("f4") @ b.astype("f4")).any()
