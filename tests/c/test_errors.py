import signal
import sys

import pytest

from benchmarks.gcc import on_device
from tilewright.diagnostics import InputError, KernelError, UnsupportedError
from tilewright.frontends.c import Source, run_program

PROGRAM = """#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
int depth(int n) { return n ? 1 + depth(n - 1) * depth(n / 2) : 0; }
int kernel(int n, int *a, int (*f)(int)) {
    %s
    return 0;
}
int main(void) { int a[4] = {1}; printf("before\\n"); kernel(5, a, depth); printf("after\\n"); }"""


@pytest.mark.parametrize(
    ("code", "error", "message"),
    [
        ("a[0] = depth(n);", UnsupportedError, "`depth` is recursive"),
        ("if (n) a[0] = kernel(n - 1, a, f) + 1;", UnsupportedError, "`kernel` is recursive"),
        ('printf("%d", n);', UnsupportedError, "`printf` does input or output"),
        ("a = malloc(n);", UnsupportedError, "`malloc` manages the heap"),
        ("a[0] = rand();", UnsupportedError, "`rand` has no source"),
        ("a[0] = f(n);", UnsupportedError, "a call through a pointer"),
        ("a[0] = (long)a & 15;", UnsupportedError, "a pointer is used as a number"),
        ("a[0] = n * 1.5L;", UnsupportedError, "cannot run on the accelerator"),
        ('__asm__ volatile("nop");', UnsupportedError, "inline assembly"),
        ("int t[a[0]]; t[n & 0] = 1; a[1] = t[a[2]];", UnsupportedError, "length of this array"),
        ("a[0] = m;", KernelError, "undeclared identifier 'm'"),
        ("for (int i = 0; i < n; i++) a[i] = i;", KernelError, "offset 4 is outside `a`"),
        ("assert(n < 3);", KernelError, "an assertion failed"),
    ],
)
def test_diagnostic_names_the_line(code, error, message, write, device):
    source = write(PROGRAM % code)
    with pytest.raises(error, match=message) as caught:
        on_device(source, device)
    assert str(caught.value.location) == f"{source.files[0]}:6"


def test_branches_that_nest_too_deeply(write, device):
    cases = "".join(f"case {n}: a[0] += {n}; break;" for n in range(2500))
    with pytest.raises(UnsupportedError, match="nest too deeply") as caught:
        on_device(write(PROGRAM % f"switch (n) {{ {cases} }}"), device)
    assert caught.value.location.line == 5


def test_output_before_a_failed_call_is_kept(write, device, capfd):
    with pytest.raises(KernelError):
        run_program(write(PROGRAM % "a[n] = 1;"), device)
    assert capfd.readouterr().out == "before\n"


@pytest.mark.parametrize(
    ("text", "function", "message"),
    [
        (PROGRAM % "", "kernal", "did you mean `kernel`"),
        (PROGRAM % "", "main", "`main` itself runs on the host"),
        ("void kernel(void) {}", "kernel", "has no `main`"),
        ("static void kernel(void) {} int main(void) {}", "kernel", "call it from the program"),
    ],
)
def test_missing_function(text, function, message, write, device):
    with pytest.raises(InputError, match=message):
        on_device(write(text, function), device)


def test_missing_file_header_and_symbol(write, device, tmp_path):
    with pytest.raises(InputError, match="no such file"):
        on_device(Source([tmp_path / "absent.c"], "kernel"), device)
    with pytest.raises(KernelError, match="with -I"):
        on_device(write('#include "absent.h"'), device)
    with pytest.raises(KernelError, match="no definition of `other`"):
        on_device(write("int other(void); void kernel(void) {} int main(void) { kernel(); return other(); }"), device)


def test_crash_gives_the_signal(write, device):
    text = "int *kernel(void) { return 0; } int main(void) { return *kernel(); }"
    assert on_device(write(text), device).status == -signal.SIGSEGV


def test_freed_memory_is_refused(write, device):
    text = """#include <stdlib.h>
        void kernel(int *a) { *a = 1; }
        int main(void) { int *a = malloc(40); free(a); kernel(a); }"""
    with pytest.raises(UnsupportedError, match="`a` does not point into any live allocation"):
        on_device(write(text), device)


TABLE = """#include <stdio.h>
#include <sys/mman.h>
int kernel(int n, int **rows, int *first, int *last) {
    int total = 0;
    for (int i = 0; i < n; i++) %s;
    return total;
}
int main(void) {
    int a[2] = {1, 2}, b[2] = {3, 4}, *mapped = mmap(0, 4096, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int *rows[] = {a, b, mapped + 8, 0};
    mapped[7] = mapped[8] = mapped[9] = 7;
    printf("%%d ", kernel(%d, rows, mapped, mapped + 9));
    printf("%%d %%d\\n", rows[0][1], rows[2][1]);
}"""


@pytest.mark.parametrize("use", ["total += *rows[i]", "total += rows[i][-1]", "rows[i][1] = 0", "total = last - first"])
def test_an_untracked_pointer_among_others_is_refused_where_it_is_used(use, write, device):
    with pytest.raises(KernelError, match="does not point into a local") as caught:
        on_device(write(TABLE % (use, 3)), device)
    assert caught.value.location.line == 5


def test_an_untracked_pointer_may_be_passed_over_compared_and_moved(write, matches_gcc):
    use = "{ int *row = rows[i]; total += row[1] + (rows[i + 2] != 0); rows[i] = rows[2], rows[2] = row; }"
    matches_gcc(write(TABLE % (use, 2)))


def test_missing_package_names_the_extra(write, device, monkeypatch):
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(InputError, match=r"tilewright\[cgra\]"):
        on_device(write(PROGRAM % ""), device)
