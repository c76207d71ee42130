/* Nested branches on data, one of which stores nothing. */
#include <stdio.h>

#define N 256

void branches(int n, const int *a, const int *b, int *c) {
    for (int i = 0; i < n; i++) {
        if (a[i] > 0) {
            if (b[i] > a[i])
                c[i] = b[i] - a[i];
            else
                c[i] = a[i] * b[i];
        } else if (b[i] & 1) {
            c[i] = a[i] + b[i];
        } else if (b[i] < -8) {
            c[i] = -a[i];
        }
    }
}

int main(void) {
    static int a[N], b[N], c[N];
    for (int i = 0; i < N; i++) {
        a[i] = i * 29 % 41 - 20;
        b[i] = i * 17 % 37 - 18;
        c[i] = 99;
    }
    branches(N, a, b, c);
    for (int i = 0; i < N; i++)
        printf("%d%c", c[i], i % 16 == 15 ? '\n' : ' ');
    return 0;
}
