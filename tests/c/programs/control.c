#include <assert.h>
#include <stdio.h>

static int twice(int x) { return 2 * x; }
static int __attribute__((noinline)) apply(int (*f)(int), int x) { return f(x); }

static int find(const int *a, int n, int key) {
    for (int i = 0; i < n; i++)
        for (int j = 0; j < i; j++)
            if (a[i] + a[j] == key) return i * n + j;
    return -1;
}

int kernel(int count, int *to, const int *from) {
    assert(count > 0 && to != from);
    int rounds = (count + 3) / 4, *start = to, state = 0;
    switch (count % 4) {
    case 0: do { *to++ = *from++;
    case 3:      *to++ = *from++ + 1;
    case 2:      *to++ = apply(twice, *from++);
    case 1:      *to++ = -*from++;
            } while (--rounds > 0);
    }
    if (count & 1) goto second;
first:
    state += start[state % count] & 3;
    if (state > 20) goto done;
second:
    if (++state % 3) goto first;
    for (;;) {
        if (state > 40) goto done;
        if (++state % 5 == 0) goto second;
        if (state % 7 == 0) break;
    }
    goto first;
done:
    return state + 100 * find(start, count, 5);
}

int main(void) {
    int from[12] = {3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8};
    for (int count = 1; count < 12; count++) {
        int to[12] = {0};
        printf("%d ", kernel(count, to, from));
        printf("%d %d\n", to[0], to[count - 1]);
    }
}
