from pathlib import Path

import pytest

from benchmarks.random_c import random_program
from tilewright.frontends.c import Source

HERE = Path(__file__).parent


@pytest.mark.parametrize("file", sorted(HERE.parents[1].glob("examples/c/*.c")), ids=lambda file: file.stem)
def test_example(file, matches_gcc):
    matches_gcc(Source([file], file.stem))


@pytest.mark.parametrize("file", sorted(HERE.glob("programs/*")), ids=lambda file: file.stem)
def test_language(file, matches_gcc):
    matches_gcc(Source([file], "kernel"))


@pytest.mark.parametrize("seed", range(12))
def test_random_loops(seed, write, matches_gcc):
    matches_gcc(write(random_program(seed, words_only=seed % 3 == 0), "loops"))


def test_main_keeps_its_arguments_streams_and_status(write, matches_gcc):
    text = """
        #include <stdio.h>
        int kernel(char **words) {
            int sum = 0;
            for (; *words; words++) for (char *c = *words; *c; c++) sum += *c;
            return sum;
        }
        int main(int count, char **words) {
            printf("before\\n");
            fprintf(stderr, "%d\\n", kernel(words + 1));
            return count + 40;
        }"""
    matches_gcc(write(text), ["--first", "two words"])


def test_a_string_that_reads_like_llvm(write, matches_gcc):
    text = """
        #include <stdio.h>
        #include <string.h>
        const char *titles[] = {"one, align 4", "part 1, section 2"};
        int unused __attribute__((section(".own"))) = 1;
        int kernel(int n) { return strlen(titles[n]); }
        int main(void) { printf("%d %d", kernel(0), kernel(1)); }"""
    matches_gcc(write(text))


def test_a_switch_over_every_byte(write, matches_gcc):
    cases = "".join(f"case {byte}: *s += {byte * 7 % 13}; break;" for byte in range(256))
    text = f"""
        #include <stdio.h>
        void kernel(int *s) {{ for (int i = 0; i < 300; i += 51) switch (i) {{ {cases} }} }}
        int main(void) {{ int s = 0; kernel(&s); printf("%d", s); }}"""
    matches_gcc(write(text))


def test_several_files_headers_and_macros(tmp_path, matches_gcc):
    (tmp_path / "include").mkdir()
    (tmp_path / "include/step.h").write_text("int step(int); extern int bias;")
    (tmp_path / "step.c").write_text("int bias = 4; static int own = 2; int step(int x) { return x * FACTOR + own++; }")
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "step.h"
        static int own = 9;
        static int kernel(int x) { for (int i = 0; i < 3; i++) x = step(x) + bias + own; return x; }
        int main(void) { printf("%d ", kernel(1)); printf("%d\\n", step(0)); }""")
    matches_gcc(Source([tmp_path / "main.c", tmp_path / "step.c"], "kernel", [tmp_path / "include"], ["FACTOR=5"]))


def test_changing_arguments_stop_forcing_compiles(write, matches_gcc):
    text = """
        #include <stdio.h>
        int kernel(int n, const int *row, int scale) { int s = 0; while (n--) s += *row++ * scale; return s; }
        int main(void) {
            int a[8][8];
            for (int i = 0; i < 64; i++) a[i / 8][i % 8] = i;
            for (int i = 0; i < 8; i++) printf("%d\\n", kernel(i + 1, a[i], 3));
        }"""
    first, *rest = (launch.kernel for launch in matches_gcc(write(text)))
    assert first.dynamic == set()
    assert {kernel.dynamic for kernel in rest} == {frozenset({"n", "row.offset"})}
    assert len({kernel.digest for kernel in rest}) == 1
