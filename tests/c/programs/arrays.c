#include <stdio.h>
#include <string.h>

static const short weights[2][3] = {{1, -2, 3}, {4, 5, -6}};

static inline long kernel(int n, int m, int grid[n][m][2], float *samples, const int *end, char *text) {
    static int calls;
    int column[n + 1], fixed[4] = {3, 1, 4, 1};
    float zeros[20] = {0};
    long sum = ++calls;
    memset(column, 0x7f, sizeof column);
    for (int i = 0; i < n; i++)
        for (int j = 0; j < m; j++) column[i] = (column[i] >> 3) + (grid[i][j][j & 1] += weights[i & 1][j % 3] * fixed[j & 3]);
    for (int i = 0; i <= n; i++) sum += column[i] * (long)end[-1 - i];
    memmove(samples + 1, samples, n * sizeof *samples);
    memmove(samples + 2, samples + 4, m * sizeof *samples);
    zeros[n] = samples[3];
    memcpy(samples + 8, zeros + 1, 4 * sizeof *samples);
    char *to = text + 20;
    for (const char *from = text; (*to++ = *from++);) {}
    return sum + (to - text) + strlen(text) + (strcmp(text, "tilf") < 0) + (memcmp(text, text + 20, n) == 0);
}

int main(void) {
    int before[8] = {1, 2, 3, 4, 5, 6, 7, 8}, after[8] = {0};
    float samples[12] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};
    char text[40] = "tile";
    for (int n = 2; n < 5; n++) {
        int grid[n][n + 1][2];
        memset(grid, 1, sizeof grid);
        printf("%ld ", kernel(n, n + 1, grid, samples, before + 8, text));
        printf("%d %d %s\n", grid[n - 1][n][n & 1], after[0], text + 20);
    }
    for (int i = 0; i < 12; i++) printf("%g ", samples[i]);
}
