import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tilewright.diagnostics import InputError, TilewrightError, UnsupportedError

MATMUL = Path(__file__).parents[2] / "examples/mlir/matmul.mlir"


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(dtype).astype(np.float32)


@pytest.mark.parametrize(("machine", "sizes"), [("reference", {"tile_m": 128, "tile_k": 32}), ("wormhole", {})])
def test_matmul_with_symbolic_tiles(machine, sizes, run):
    a, b = normal(256, 512, dtype=ml_dtypes.bfloat16), normal(512, 384, dtype=ml_dtypes.bfloat16)
    results = run(MATMUL.read_text(), {"a": a, "b": b}, machine, sizes=sizes)
    assert list(results) == ["c"]
    np.testing.assert_allclose(results["c"], a @ b, atol=1e-3 if machine == "reference" else 0.1)


def test_ragged_tiles_through_a_local_buffer_then_a_second_launch(run):
    text = """
    !rows = memref<?x10xf32, strided<[10, 1], offset: ?>>
    #each = affine_map<(i, j) -> (i, j)>
    func.func @softmax_of_columns(%x: memref<?x10xf32>, %sums: memref<3x10xf32>, %y: memref<21x10xf32>) {
      %c0 = arith.constant 0 : index
      %n = memref.dim %x, %c0 : memref<?x10xf32>
      affine.parallel (%p) = (0) to (symbol(%n) ceildiv 8) {
        %first = affine.apply affine_map<(p) -> (8 * p)>(%p)
        %count = affine.min affine_map<(p)[n] -> (8, n - 8 * p)>(%p)[%n]
        %view = memref.subview %x[%first, 0] [%count, 10] [1, 1] : memref<?x10xf32> to !rows
        %local = memref.alloc(%count) : memref<?x10xf32>
        memref.copy %view, %local : !rows to memref<?x10xf32>
        linalg.generic {indexing_maps = [#each], iterator_types = ["parallel", "parallel"]}
            outs(%local : memref<?x10xf32>) {
        ^bb0(%element: f32):
          %power = math.exp %element : f32
          linalg.yield %power : f32
        }
        %sum = memref.subview %sums[%p, 0] [1, 10] [1, 1] : memref<3x10xf32> to memref<10xf32, strided<[1], offset: ?>>
        linalg.reduce { arith.addf } ins(%local : memref<?x10xf32>)
            outs(%sum : memref<10xf32, strided<[1], offset: ?>>) dimensions = [0]
      }
      affine.parallel (%i, %j) = (0, 0) to (21, 10) {
        %zero = arith.constant 0.0 : f32
        %total = affine.for %p = 0 to 3 iter_args(%so_far = %zero) -> f32 {
          %part = affine.load %sums[%p, %j] : memref<3x10xf32>
          %next = arith.addf %so_far, %part : f32
          affine.yield %next : f32
        }
        %value = affine.load %x[%i, %j] : memref<?x10xf32>
        %power = math.exp %value : f32
        %share = arith.divf %power, %total : f32
        affine.store %share, %y[%i, %j] : memref<21x10xf32>
      }
      return
    }"""
    x = normal(21, 10)
    np.testing.assert_allclose(run(text, {"x": x})["y"], np.exp(x) / np.exp(x).sum(0), rtol=1e-5)


def test_tensors_in_and_out_with_a_transposed_contraction(run):
    text = """
    func.func @scores(%q: tensor<2x5x3x4xf32>, %k: tensor<4x6x2x3xf32>, %bias: f32) -> (tensor<6x2x5xf32>, f32) {
      %blank = tensor.splat %bias : tensor<6x2x5xf32>
      %s = linalg.contract indexing_maps = [affine_map<(b, m, n, c, d) -> (b, m, c, d)>,
          affine_map<(b, m, n, c, d) -> (d, n, b, c)>, affine_map<(b, m, n, c, d) -> (n, b, m)>]
          ins(%q, %k : tensor<2x5x3x4xf32>, tensor<4x6x2x3xf32>) outs(%blank : tensor<6x2x5xf32>) -> tensor<6x2x5xf32>
      %least = arith.constant dense<0xFF800000> : tensor<f32>
      %top = linalg.reduce { arith.maximumf } ins(%s : tensor<6x2x5xf32>) outs(%least : tensor<f32>)
          dimensions = [0, 1, 2]
      %value = tensor.extract %top[] : tensor<f32>
      return %s, %value : tensor<6x2x5xf32>, f32
    }"""
    q, k = normal(2, 5, 3, 4), normal(4, 6, 2, 3)
    results, expected = run(text, {"q": q, "k": k, "bias": np.array(0.5)}), np.einsum("bmcd,dnbc->nbm", q, k) + 0.5
    np.testing.assert_allclose(results["result0"], expected, atol=1e-5)
    np.testing.assert_allclose(results["result1"], expected.max(), atol=1e-5)


def test_tiles_gathered_from_several_programs(run):
    text = """
    !row = memref<4xf32, strided<[1], offset: ?>>
    func.func @rows(%x: memref<2x3x4xf32>, %y: memref<2x3x4xf32>) {
      %c0 = arith.constant 0 : index
      affine.parallel (%b, %s) = (0, 0) to (2, 3) {
        %view = memref.subview %x[%b, %s, 0] [1, 1, 4] [1, 1, 1] : memref<2x3x4xf32> to !row
        %tile = bufferization.to_tensor %view : !row to tensor<4xf32>
        %blank = tensor.empty() : tensor<3x4xf32>
        %all = "loom.gather"(%tile, %blank, %s) : (tensor<4xf32>, tensor<3x4xf32>, index) -> tensor<3x4xf32>
        %first = arith.cmpi eq, %s, %c0 : index
        scf.if %first {
          %out = memref.subview %y[%b, 0, 0] [1, 3, 4] [1, 1, 1]
              : memref<2x3x4xf32> to memref<3x4xf32, strided<[4, 1], offset: ?>>
          bufferization.materialize_in_destination %all in writable %out
              : (tensor<3x4xf32>, memref<3x4xf32, strided<[4, 1], offset: ?>>) -> ()
        }
      }
      return
    }"""
    np.testing.assert_array_equal(run(text, {"x": normal(2, 3, 4)})["y"], normal(2, 3, 4))


@pytest.mark.parametrize(
    ("line", "error", "message"),
    [
        ("%y = arith.addf %x, %x : f32", InputError, "expects different type"),
        ('"other.thing"() : () -> ()', UnsupportedError, "`other.thing` is not supported"),
        ("%t = tensor.empty(%n) : tensor<?xf32>", UnsupportedError, "no fixed bound"),
    ],
)
def test_errors_name_the_line(line, error, message, run):
    text = f"""func.func @f(%x: memref<4xindex>) {{
        %n = affine.load %x[0] : memref<4xindex>
        {line}
        {'"other.use"(%t) : (tensor<?xf32>) -> ()' * ("%t" in line)}
        return
    }}"""
    with pytest.raises(error, match=message) as caught:
        run(text, {})
    assert caught.value.location.line == 3


@pytest.mark.parametrize(
    ("inputs", "sizes", "message"),
    [
        ({"a": normal(256, 512)}, {}, "the inputs lack `b`"),
        ({"a": normal(2, 2)}, {}, r"shape \(2, 2\)"),
        ({"d": normal(2, 2)}, {}, "no parameter `d`"),
        ({}, {"tile_m": 100}, "does not divide 256"),
        ({}, {"tile": 32}, "no symbolic size `tile`"),
    ],
)
def test_wrong_inputs(inputs, sizes, message, run):
    with pytest.raises(InputError, match=message):
        run(MATMUL.read_text(), inputs, sizes=sizes)


def test_rounded_divisions_in_a_file_from_windows_with_filechecks_comments(run):
    text = """\ufeff// CHECK-LABEL: func.func @divide(
    // CHECK-SAME: %arg0: tensor<6xi32>, %arg1: tensor<6xi32>
    func.func @divide(%a: tensor<6xi32>,  // was %old: i32
                      %b: tensor<6xi32>) -> (tensor<6xi32>, tensor<6xi32>, tensor<6xi32>) {
      %up = arith.ceildivsi %a, %b : tensor<6xi32>
      %down = arith.floordivsi %a, %b : tensor<6xi32>
      %unsigned = arith.ceildivui %a, %b : tensor<6xi32>
      return %up, %down, %unsigned : tensor<6xi32>, tensor<6xi32>, tensor<6xi32>
    }""".replace("\n", "\r\n")
    a, b = np.int32([[7, -7, 7, -7, 6, 0], [2, 2, -2, -2, -3, 5]])
    up, down, unsigned = run(text, {"a": a, "b": b}).values()
    np.testing.assert_array_equal([up, down], [-(-a // b), a // b])
    np.testing.assert_array_equal(unsigned.view("u4"), np.ceil(a.view("u4") / b.view("u4")))


def test_a_set_bit_is_negative_when_read_as_signed(run):
    text = """func.func @f(%a: tensor<4xi1>, %b: tensor<4xi1>) -> (tensor<4xi1>, tensor<4xi1>, tensor<4xi1>) {
      %less = arith.cmpi slt, %a, %b : tensor<4xi1>
      %most = arith.maxsi %a, %b : tensor<4xi1>
      %unsigned = arith.cmpi ult, %a, %b : tensor<4xi1>
      return %less, %most, %unsigned : tensor<4xi1>, tensor<4xi1>, tensor<4xi1>
    }"""
    a, b = np.int8([[0, 0, -1, -1], [0, -1, 0, -1]])
    results = run(text, {"a": a != 0, "b": b != 0})
    np.testing.assert_array_equal(list(results.values()), [a < b, np.maximum(a, b) != 0, a > b])


def with_sizes(run, line, x):
    text = f"""!any = tensor<?xf32>
    func.func @f(%x: !any, %data: memref<1xindex>, %other: memref<1xindex>) -> !any {{
      %c0 = arith.constant 0 : index
      %c2 = arith.constant 2 : index
      %loaded = memref.load %data[%c0] : memref<1xindex>
      %n = arith.minsi %loaded, %c2 : index
      %test = arith.cmpi eq, %n, %c2 : index
      %part = tensor.extract_slice %x[0] [%c2] [1] : !any to !any
      {line}
      return %r : !any
    }}"""
    return run(text, {"x": x, "data": np.array([2]), "other": np.array([1])})["result0"]


def test_a_result_has_its_own_size(run):
    assert with_sizes(run, "%r = math.absf %part : !any", -np.arange(4.0)).tolist() == [0, 1]
    assert with_sizes(run, "%r = math.absf %x : !any", np.zeros(0)).shape == (0,)


LOOP = "%r = scf.for {} %i = %c0 to %n step %c2 iter_args(%t = %x) -> !any {{ scf.yield %part : !any }}"
BRANCH = """%r = scf.if %test -> !any {
    memref.store %n, %other[%c0] : memref<1xindex>
    %own = math.absf %part : !any
    scf.yield %own : !any } else { scf.yield %x : !any }"""
CHOICE = """%m = arith.select %test, %data, %other : memref<1xindex>
    memref.store %n, %m[%c0] : memref<1xindex>
    %r = math.absf %x : !any"""


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("%r = tensor.extract_slice %x[0] [%n] [1] : !any to !any", "size depends on data"),
        ("%r = arith.select %test, %part, %x : !any", "size depends on data"),
        (BRANCH, "size varies"),
        (LOOP.format(""), "keep their sizes"),
        (LOOP.format("unsigned"), "scf.for unsigned"),
        (CHOICE, "between memrefs"),
    ],
)
def test_what_would_lose_a_size_or_a_sign_is_refused(line, message, run):
    with pytest.raises(TilewrightError, match=message):
        with_sizes(run, line, np.arange(4.0))


def test_a_module_in_the_middle_of_a_log_keeps_its_lines(run):
    log = "=== Device IR ===\n=== MLIR Dump ===\nfunc.func @f() {\n  no.such.thing\n}\n\nvalidation succeeded.\n"
    with pytest.raises(InputError, match=r"no\.such") as caught:
        run(log, {})
    assert caught.value.location.line == 4


def test_command_line(tmp_path):
    a, b = normal(256, 512, dtype=ml_dtypes.bfloat16), normal(512, 384, dtype=ml_dtypes.bfloat16)
    np.savez(tmp_path / "in.npz", a=a, b=b)
    options = "--machine reference -D tile_n=128 --inputs in.npz --outputs out.npz --dump-ir stages"
    command = [sys.executable, "-c", "from tilewright.cli import main; main()", "run", MATMUL, *options.split()]
    subprocess.run(command, cwd=tmp_path, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "out.npz")["c"], a @ b, atol=1e-3)
    (exported,) = tmp_path.glob("stages/*/*-upstream.mlir")
    assert "affine.parallel" in exported.read_text() and "linalg.matmul" in exported.read_text()
