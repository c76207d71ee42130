"""The form of the IR, which decides how well a target can pipeline it."""

import pytest

from tilewright.ir import dialect as tw
from tilewright.ir.dtypes import DType
from tilewright.ir.text import format_ir, parse_ir

PROGRAM = """#include <stddef.h>
#include <stdio.h>
#include <string.h>
struct row { int length, *values; };
int limit = 7;
void kernel(int n, size_t size, int *a, const int *b, int m[][n], const struct row *row) {
    %s
}
int main(void) {
    int a[100] = {0}, b[100], m[9][9] = {0};
    for (int i = 0; i < 100; i++) b[i] = i * 5 %% 11 + 1;
    struct row row = {6, b};
    kernel(9, 8, a, b, m, &row);
    for (int i = 0; i < 81; i++) printf("%%d %%d\\n", a[i], m[i / 9][i %% 9]);
}"""
COUNTED = [
    "for (int i = 0; i < n; i++) for (int j = i; j <= n - 1; j++) m[i][j] = b[j];",
    "for (int i = n - 1; i >= 0; i -= 2) a[i] = b[i];",
    "for (int i = 0; i < 50; i += n) a[i] = 1;",
    "for (unsigned i = b[0]; i < b[1]; i++) a[i] = 1;",
    "for (size_t i = 0; i < size; i++) a[2 * i + 1] = b[i];",
    "for (size_t i = size; i-- > 0;) a[i] = b[i];",
    "for (int i = 0; i < size && i < n; i++) a[i] = b[i];",
    "for (int i = 0; i != limit; ++i) { if (b[i] & 1) continue; a[i] = i; }",
    "for (unsigned i = 0; i < -n && i <= n; i++) a[i] = b[i];",
    "while (n--) *a++ = *b++;",
    "for (const int *end = b + n; b < end; b++, a += 3) *a = *b;",
    "for (int *p = a, *end = a + n; p != end; p++) *p = p - a;",
    "int i = 0; do a[i] = b[i]; while (++i < n);",
    "for (int i = 0; i < n; i++) for (int j = 0; j < 4; j++) *a++ = b[j];",
    "for (int i = 0; i < row->length; i++) a[i] = row->values[i];",
    "for (short i = 0; i < n; i++) a[i] = b[i];",
    "for (unsigned char i = 0; i < 9; i++) a[i] = b[i];",
    "for (long i = 1; i < n - 1; i++) a[i] = b[i - 1];",
    "memcpy(a, b, n * sizeof *a);",
]


def operations(launches, kind):
    return [op for op in launches[0].kernel.op.walk() if isinstance(op, kind)]


@pytest.mark.parametrize("code", COUNTED)
def test_counted_loops_carry_nothing_and_stay_in_32_bits(code, write, matches_gcc):
    launches = matches_gcc(write(PROGRAM % code))
    assert not operations(launches, tw.WhileOp)
    loops = operations(launches, tw.ForOp)
    assert loops and not any(loop.initial for loop in loops)
    assert {tw.dtype_of(op.result) for op in operations(launches, tw.ApplyOp)} <= {DType.I32, DType.BOOL}


@pytest.mark.parametrize(
    "code",
    [
        "for (int i = 0; i < n; i++) { if (b[i] > 9) break; a[i] = 1; }",
        "a[0] = 20; for (int i = 1; i < a[0]; i++) a[0] -= b[i];",
        "for (unsigned i = n - 1; i < n; i--) a[i] = 1;",
        "for (unsigned char i = 250; i != n; i++) a[i & 63]++;",
    ],
)
def test_other_loops_stay_while(code, write, matches_gcc):
    assert len(operations(matches_gcc(write(PROGRAM % code)), tw.WhileOp)) == 1


def test_fields_of_different_types_keep_their_types(write, matches_gcc):
    text = """
        #include <stdio.h>
        struct item { int count; double price; } items[3] = {{1, 0.5}, {2, 1.5}, {3, 2.5}};
        void kernel(void) { for (int i = 0; i < 3; i++) items[i].price *= items[i].count++; }
        int main(void) { kernel(); printf("%d %g", items[2].count, items[2].price); }"""
    (launch,) = matches_gcc(write(text))
    assert {memory.name: memory.dtype for memory in launch.memories} == {"items.i32": "i32", "items.double": "f64"}


def test_operations_keep_their_lines_and_the_text_parses(write, matches_gcc, tmp_path):
    text = """#include <stdio.h>
        static int square(int x) { return x * x; }
        int kernel(int n, int *a) {
            for (int i = 0; i < n; i++)
                a[i] = square(i);
            return 0;
        }
        int main(void) { int a[3]; kernel(3, a); printf("%d", a[2]); }"""
    source = write(text)
    launches = matches_gcc(source)
    places = [tw.location_of(operations(launches, kind)[0]) for kind in (tw.ApplyOp, tw.ForOp, tw.StoreOp)]
    assert [str(place) for place in places] == [f"{source.files[0]}:{line}" for line in (2, 4, 5)]
    kernel = launches[0].kernel
    assert kernel.stages()[-1][1] == format_ir(kernel.op)
    (tmp_path / "kernel.mlir").write_text(format_ir(kernel.op))
    assert parse_ir(tmp_path / "kernel.mlir").body.block.first_op.is_structurally_equivalent(kernel.op)
