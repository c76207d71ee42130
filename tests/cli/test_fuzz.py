"""Damaged files of every kind are either run or diagnosed. `TILEWRIGHT_FUZZ=N` tries N of each."""

import json
import os
import random
import re
import runpy
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from examples.matmul import matmul_kernel
from tilewright.diagnostics import UnsupportedError
from tilewright.machine.files import format_machine
from tilewright.pipeline.arrays import load_arrays
from tilewright.pipeline.models import run_onnx
from tilewright.pipeline.run import Run
from tilewright.pipeline.settings import Settings
from tilewright.target import Effects

EXAMPLES = Path(__file__).parents[2] / "examples"
COUNT = int(os.environ.get("TILEWRIGHT_FUZZ", 20))
ODD = ("", "0", "-1", "3", "0.5", "99999999999", "true", "[]", "{}", '""')


def with_a_word_changed(text, chooser):
    tokens = re.findall(r'"[^"\n]*"|[%@!\w.-]+|\s+|.', re.sub(r"(//|#) .*", "", text))
    words = [place for place, token in enumerate(tokens) if re.search(r"\w", token)]
    place = chooser.choice(words)
    alike = [tokens[other] for other in words if tokens[other][0] == tokens[place][0]]
    tokens[place] = chooser.choice(chooser.choice([ODD, alike]))
    return "".join(tokens).encode()


def with_a_byte_changed(content, chooser):
    place = chooser.randrange(len(content))
    return content[:place] + bytes([content[place] ^ 1 << chooser.randrange(8)]) + content[place + 1 :]


def fuzz(path, original, use):
    path.write_bytes(original if isinstance(original, bytes) else original.encode())
    use(path)
    damage, faults = with_a_byte_changed if isinstance(original, bytes) else with_a_word_changed, {}
    for seed in range(COUNT):
        path.write_bytes(damage(original, random.Random(seed)))
        try:
            with suppress(tw.TilewrightError):
                use(path)
        except Exception as error:
            faults[seed] = error
    if faults:
        raise ExceptionGroup(f"seeds {list(faults)}", list(faults.values()))


def plan_matmul(**options):
    tensor = tw.Tensor((64, 64), "bf16")
    return tw.compile(matmul_kernel, (1, 1), tensor, tensor, tensor, 64, 64, 64, BLOCK=64, top_k=1, **options)


def test_meshes(tmp_path):
    fuzz(tmp_path / "m.toml", format_machine(tw.load_machine("wormhole")), lambda path: plan_matmul(machine=path))


def test_fabrics(tmp_path):
    fuzz(tmp_path / "m.toml", format_machine(tw.load_machine("fusion")), tw.load_machine)


def test_plans(tmp_path):
    fuzz(tmp_path / "p.json", json.dumps(plan_matmul().plan.to_json()), lambda path: plan_matmul(plan=path))


GRAPH = {
    "name": "sum",
    "nodes": [{"id": n, "opcode": opcode} for n, opcode in enumerate(["const", "load", "mul", "acc", "sel", "store"])],
    "edges": [
        {"src": src, "dst": dst, "port": port, "distance": int(src == dst), "kind": "data"}
        for src, dst, port in [(0, 2, 0), (1, 2, 1), (2, 3, 0), (3, 3, 1), (3, 4, 0), (1, 4, 1), (4, 5, 0)]
    ],
}


def plan_graph(path, machine, **options):
    run = Run(Settings(machine, **options), Effects.INTEGERS, emit=path.parent / "out", profile=True)
    result = run.map_graph(path)
    assert run.report().to_json()["profiles"]
    return result


@pytest.mark.parametrize("machine", ["mesh-cgra-4x4", "fusion"])
def test_graphs(tmp_path, machine):
    fuzz(tmp_path / "g.json", json.dumps(GRAPH), lambda path: plan_graph(path, machine))


def test_a_cgras_plans(tmp_path):
    (graph := tmp_path / "g.json").write_text(json.dumps(GRAPH))
    plan = json.dumps(plan_graph(graph, "fusion").plan)
    fuzz(tmp_path / "p.json", plan, lambda path: plan_graph(graph, "fusion", plan=path))


def test_timings(tmp_path):
    plan = plan_matmul().plan.to_json()
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    timing = {"format": 1, "kernel": "matmul_kernel", "machine": "wormhole", "nanoseconds": 9.5, "plan": plan}
    fuzz(tmp_path / "timing.json", json.dumps(timing), lambda path: plan_matmul(plan=path.parent))


def awkward_text(chooser):
    """Of the pieces that mean something to the languages that the text passes through."""
    pieces = [*"\"'\\{}()[]<>%@!#;:,= é€\t", "loc(", "#loc1", "->", "\\22", "*/", "//", "!dbg !1", " = global ", "{}"]
    return "".join(chooser.choices(pieces, k=6))


@pytest.mark.parametrize("seed", range(COUNT // 4))
def test_any_text_survives_tritons_ir(tmp_path, capsys, seed):
    chooser = random.Random(seed)
    name, text = awkward_text(chooser).replace("/", "|"), awkward_text(chooser).encode("ascii", "ignore").decode()
    text = text.replace("\t", "")  # Triton prints only what is printable.
    (path := tmp_path / f"{name}.py").write_text(
        "import triton, triton.language as tl\n@triton.jit\ndef kernel(x_ptr):\n"
        f"    tl.device_print({text!r})\n    tl.device_assert(tl.load(x_ptr) > 0, {text!r})\n"
    )
    kernel = runpy.run_path(str(path))["kernel"]
    with pytest.raises(tw.TilewrightError) as caught, tw.simulate("reference"):
        kernel[(1,)](np.zeros(1, np.int32), debug=True)
    assert (caught.value.location.file, caught.value.location.line) == (str(path), 5)
    assert text in caught.value.message and text in capsys.readouterr().out


DECLARATIONS = [
    ("static const char g[] = TEXT;", "g[n % 5] + sizeof g"),
    ("const char *g[] = {TEXT, 0, TEXT};", "g[2][n % 3] + !g[1]"),
    ('int g __asm__("odd.name$" "N") = 7;', "g"),
    ("int größeN = 3, *g = &größeN;", "*g"),
    ("struct __attribute__((packed)) sN { char c; long l; short s; } g = {1, 2, 3};", "g.l + g.s"),
    ("struct sN { int a : 3, : 0; unsigned b : 17; } g[2] = {{1, 9}, {-2, 5}};", "g[n & 1].a * g[1].b"),
    ("union { float f; int i; char c[7]; } g = {.c = {1, 2}};", "g.i"),
    ("struct sN { struct sN *next; int v[]; } g = {&g, {4, 5}};", "g.next->v[1]"),
    ("struct {} eN; int g[0], hN[3][2] = {[2] = {0, 8}};", "hN[2][n & 1] + sizeof eN"),
    ("int aN[9] = {[4] = 2}, *g = aN + 4;", "g[0]"),
    ("_Alignas(128) double g[] = {1e-310, -0.0, 1e+300, 0x1.8p3};", "(int)g[3] + (g[0] > 0)"),
    ('float g = 1.1f, hN = __builtin_inff(), iN = __builtin_nanf("");', "(int)(g * 1e3f) + (hN > 0) + (iN != iN)"),
    ("_Complex float g = 2;", "(int)__real__ g"),
    ("_Bool g = 1; enum eN { aN = -1 } hN = aN;", "g + hN"),
    ("volatile short g = -3;", "g++"),
    ('int g __attribute__((section(".ownN"), used)) = 5;', "g"),
    ("int g __attribute__((weak)) = 6;", "g"),
    ('int aN = 4; extern int g __attribute__((alias("aN")));', "g"),
    ('int g __attribute__((visibility("hidden"), aligned(32)));', "g += n"),
    ("int g __attribute__((common));", "g += n"),
    ("static int g(int x) { static int calls; return x + ++calls; }", "g(n)"),
    ("typedef struct { double a; int b; } tN; tN g(tN t) { t.b++; return t; }", "g((tN){1, n}).b"),
    ("typedef struct { long a[5]; } tN; tN g(tN t) { t.a[1] += 2; return t; }", "(int)g((tN){{1, n}}).a[1]"),
    ("int g(int x) { switch (x) { case -9 ... 2: return 1; case 1 << 30: return 2; } return 3; }", "g(n)"),
    ("int g; __attribute__((constructor)) static void startN(void) { g = 11; }", "g"),
    ("int g(int x, ...) { return x; }", "g(n, 1.0, TEXT)"),
    ("int g(int x) { void *to = x ? &&a : &&b; goto *to; a: return 1; b: return 2; }", "g(n)"),
    ("_Thread_local int g = 2;", "g"),
    ("long double g = 2.5L;", "(int)g"),
    ("unsigned __int128 g = 5;", "(int)g"),
    ("_Atomic int g = 1;", "g++"),
    ("int g __attribute__((vector_size(16))) = {1, 2, 3, 4};", "g[n & 3]"),
    ("int fN(int x) { return -x; } int (*g)(int) = fN;", "g(n)"),
    ('__asm__(".pushsection .rodata\\n.ascii \\"}\\"\\n.popsection"); int g = 1;', "g"),
]
"""Each declares `g`, and has an expression that uses it. `N` tells one's names from another's."""


@pytest.mark.parametrize("seed", range(COUNT // 4))
def test_odd_c_is_refused_or_runs_as_gccs_does(tmp_path, seed):
    """Clang writes what we parse, so the source must be legal. `main` uses many declarations, and the kernel a few."""
    pytest.importorskip("ziglang", reason="needs the cgra extra")
    if not shutil.which("gcc"):
        pytest.skip("needs gcc as the oracle")
    from benchmarks.gcc import on_device, with_gcc
    from tilewright.frontends.c import Source

    chooser = random.Random(seed)

    def spelt(text, number):
        literal = json.dumps(awkward_text(chooser) + "\n}", ensure_ascii=False)
        return re.sub(r"\bg\b", "gN", text).replace("N", str(number)).replace("TEXT", literal)

    chosen = [[spelt(text, number) for text in pair] for number, pair in enumerate(chooser.sample(DECLARATIONS, 8))]
    declarations, uses = zip(*chosen, strict=True)
    prints = "".join(f'printf("%d\\n", (int)({use}));' for use in ("kernel(n)", "kernel(n + 1)", *uses))
    name = re.sub(r'[/:\\\t#"]', "_", awkward_text(chooser))  # Zig cannot read its own list of such files.
    (path := tmp_path / f"{name}.c").write_text(
        "\n".join(["#include <stdio.h>", *declarations])
        + f"\nint kernel(int n) {{ return ({uses[0]}) * 31 + ({uses[1]}); }}"
        + f"\nint main(int n, char **v) {{ {prints} }}\n"
    )
    expected = with_gcc(source := Source([path], "kernel"))
    try:
        assert on_device(source, Run(Settings("reference"))) == expected
    except UnsupportedError as error:
        assert error.location.file == str(path) and error.location.line


def test_studies(tmp_path):
    from tilewright.explore.study import read_study

    text = (EXAMPLES / "studies/mesh.toml").read_text().replace('"../', f'"{EXAMPLES}/')
    fuzz(tmp_path / "s.toml", text, read_study)


def test_arrays(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", a=np.arange(9))
    fuzz(tmp_path / "a.npz", (tmp_path / "a.npz").read_bytes(), load_arrays)


def test_mlir(tmp_path):
    pytest.importorskip("iree.compiler", reason="needs the mlir extra")
    from tilewright.frontends.mlir.launches import run_function

    with tw.simulate("reference", values=False) as run:
        fuzz(tmp_path / "k.mlir", (EXAMPLES / "mlir/matmul.mlir").read_text(), lambda path: run_function(path, run, {}))


def test_onnx(tmp_path):
    parser = pytest.importorskip("onnx.parser", reason="needs the onnx extra")
    model = parser.parse_model("""<ir_version: 9, opset_import: ["": 18]>
        m (float[1,2,4,4] x, float[2,2,3,3] w) => (float[2,4] y) <int64[2] s = {2, 4}> {
            c = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, w)  r = Reshape(c, s)  y = Softmax<axis = 1>(r) }""")
    with tw.simulate("reference") as run:
        fuzz(tmp_path / "m.onnx", model.SerializeToString(), lambda path: run_onnx(path, run, None))
