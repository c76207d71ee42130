/* Merges two sorted lists. Which one advances, and when the loop ends, depend on the data. */
#include <stdio.h>

#define N 80
#define M 48

void merge(int n, const int *a, int m, const int *b, int *out) {
    int i = 0, j = 0;
    while (i < n && j < m) {
        if (a[i] <= b[j]) {
            out[i + j] = a[i];
            i++;
        } else {
            out[i + j] = b[j];
            j++;
        }
    }
    for (; i < n; i++)
        out[i + j] = a[i];
    for (; j < m; j++)
        out[i + j] = b[j];
}

int main(void) {
    static int a[N], b[M], out[N + M];
    for (int i = 1; i < N; i++)
        a[i] = a[i - 1] + i * 7 % 5;
    for (int j = 1; j < M; j++)
        b[j] = b[j - 1] + j * 3 % 7;
    merge(N, a, M, b, out);
    for (int i = 0; i < N + M; i++)
        printf("%d%c", out[i], i % 16 == 15 ? '\n' : ' ');
    return 0;
}
