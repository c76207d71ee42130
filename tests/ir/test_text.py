import contextlib
import random
import re
from pathlib import Path

import pytest

from tilewright.diagnostics import InputError
from tilewright.ir.passes import PASSES, run_passes
from tilewright.ir.text import format_ir, parse_ir

CASES = sorted((Path(__file__).parent / "filecheck").glob("*.mlir"))
AWKWARD = """\
tw.kernel @"größe"(%x: !tw.buffer<f8E5M2>, %0: i32) named ["x_1", "ö"] {
  %1 = tw.constant -inf : tensor<2x4xbf16> loc("a \\"b\\".py":3:5)
  %2 = tw.constant nan : f32
  %3 = tw.constant 1.0e-30 : f64
  %4 = tw.constant -9223372036854775808 : i64
  %5 = tw.rearrange(%1) dims=[1, 0] : tensor<4x2xbf16>
  tw.yield
}
"""


@pytest.fixture
def parse(tmp_path):
    def parse(text):
        (path := tmp_path / "kernel.mlir").write_text(text)
        return parse_ir(path)

    return parse


@pytest.mark.parametrize("text", [AWKWARD, *(case.read_text() for case in CASES)], ids=range(1 + len(CASES)))
def test_text_round_trips(parse, text):
    printed = format_ir(module := parse(text))
    again = parse(printed)
    assert format_ir(again) == printed
    assert [(op.name, op.location) for op in again.walk()] == [(op.name, op.location) for op in module.walk()]


def test_parameters_keep_names_that_values_cannot_bear(parse):
    assert list(parse(format_ir(parse(AWKWARD))).ops.first.arguments) == ["x_1", "ö"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("%a = tw.aply neg(%f) : f32", "did you mean `tw.apply`"),
        ("%a = tw.apply sqr(%f) : f32", "did you mean `sqrt`"),
        ("%a = tw.apply add(%f) : f32", "takes 2 operands"),
        ("%a = tw.apply add(%f, %i) : f32", r"needs operands of \(i32, i32\)"),
        ("%a = tw.apply xor(%f, %f) : f32", "needs integers"),
        ("%a = tw.apply neg(%missing) : f32", "SSA value"),
        ("%a = tw.constant 300 : i8", "not an i8"),
        ("%a = tw.constant 0 : i7", "has the type i7"),
        ("%a = tw.program_id axis=3 : i32", "0, 1 or 2"),
        ("%a = tw.rearrange(%f) dims=[0] : tensor<4xf32>", "cannot place"),
        ("%a = tw.load(%x, %i, %i, %f) : f32", "needs a mask"),
        ("tw.store(%x, %i)", "malformed"),
        ("%a = tw.for(%i, %i, %i, %f) : f32 (%k: i32, %c: f32) { tw.yield(%k) }", "needs a yield"),
    ],
)
def test_faults_name_their_line(parse, line, message):
    with pytest.raises(InputError, match=message) as caught:
        parse(f"tw.kernel @k(%x: !tw.buffer<f32>, %i: i32, %f: f32) {{\n{line}\ntw.yield\n}}\n")
    assert caught.value.location.line == 2 and caught.value.hint


def test_a_type_without_its_parameter(parse):
    with pytest.raises(InputError, match="too few"):
        parse("tw.kernel @k(%x: !tw.buffer) {\ntw.yield\n}\n")


def test_a_missing_file(tmp_path):
    with pytest.raises(InputError, match="cannot read"):
        parse_ir(tmp_path / "absent.mlir")


def test_damaged_text_is_diagnosed_or_survives_every_pass(parse):
    chooser, survivors = random.Random(0), 0
    sources = [re.findall(r"[%@!\w.-]+|\s+|.", re.sub(r"//.*", "", case.read_text())) for case in CASES]
    for _ in range(300):
        tokens = list(chooser.choice(sources))
        words = [place for place, token in enumerate(tokens) if token.strip()]
        tokens[chooser.choice(words)] = chooser.choice(["", tokens[chooser.choice(words)]])
        with contextlib.suppress(InputError):
            run_passes(parse("".join(tokens)), list(PASSES))
            survivors += 1
    assert 0 < survivors < 150
