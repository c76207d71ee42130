/* Edit distance. Each cell depends, through memory, on the row above and on the cell to its left. */
#include <stdio.h>

#define N 24
#define M 30

static int least(int a, int b) { return a < b ? a : b; }

int distance(int n, const int *a, int m, const int *b, int d[N + 1][M + 1]) {
    for (int i = 1; i <= n; i++)
        for (int j = 1; j <= m; j++) {
            int replaced = d[i - 1][j - 1] + (a[i - 1] != b[j - 1]);
            d[i][j] = least(replaced, least(d[i - 1][j], d[i][j - 1]) + 1);
        }
    return d[n][m];
}

int main(void) {
    static int a[N], b[M], d[N + 1][M + 1];
    for (int i = 0; i < N; i++)
        a[i] = i * i % 7 % 4, d[i + 1][0] = i + 1;
    for (int j = 0; j < M; j++)
        b[j] = j * 5 % 11 % 4, d[0][j + 1] = j + 1;
    printf("distance %d\n", distance(N, a, M, b, d));
    for (int j = 0; j <= M; j++)
        printf("%d%c", d[N][j], j == M ? '\n' : ' ');
    return 0;
}
