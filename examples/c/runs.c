/* Run-length encoding: a guarded pair of stores, and a count that the data resets. */
#include <stdio.h>

#define N 256

int runs(int n, const int *x, int *symbols, int *lengths) {
    int count = 0, length = 1;
    for (int i = 1; i < n; i++) {
        if (x[i] == x[i - 1]) {
            length++;
            continue;
        }
        symbols[count] = x[i - 1];
        lengths[count++] = length;
        length = 1;
    }
    symbols[count] = x[n - 1];
    lengths[count] = length;
    return count + 1;
}

int main(void) {
    static int x[N], symbols[N], lengths[N];
    for (int i = 0; i < N; i++)
        x[i] = (i * i / 300 + i / 11) % 4;
    int count = runs(N, x, symbols, lengths);
    for (int i = 0; i < count; i++)
        printf("%dx%d%c", lengths[i], symbols[i], i % 16 == 15 || i == count - 1 ? '\n' : ' ');
    return 0;
}
