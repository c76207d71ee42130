/* A lower-triangular matrix times a vector. The inner loop's bound is the outer loop's counter. */
#include <stdio.h>

#define N 32

void triangular(int n, int a[N][N], const int *x, int *y) {
    for (int i = 0; i < n; i++) {
        int sum = 0;
        for (int j = 0; j <= i; j++)
            sum += a[i][j] * x[j];
        y[i] = sum;
    }
}

int main(void) {
    static int a[N][N], x[N], y[N];
    for (int i = 0; i < N; i++) {
        x[i] = i * 11 % 13 - 6;
        for (int j = 0; j < N; j++)
            a[i][j] = (i * 7 + j * 3) % 17 - 8;
    }
    triangular(N, a, x, y);
    for (int i = 0; i < N; i++)
        printf("%d%c", y[i], i % 16 == 15 ? '\n' : ' ');
    return 0;
}
