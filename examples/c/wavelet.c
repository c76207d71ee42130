/* One level of the integer 5/3 wavelet by lifting, with the signal mirrored at both ends. */
#include <stdio.h>

#define N 128

void wavelet(int half, const int *x, int *low, int *high) {
    for (int i = 0; i < half; i++) {
        int right = i == half - 1 ? x[2 * i] : x[2 * i + 2];
        high[i] = x[2 * i + 1] - ((x[2 * i] + right) >> 1);
    }
    for (int i = 0; i < half; i++) {
        int left = i == 0 ? high[0] : high[i - 1];
        low[i] = x[2 * i] + ((left + high[i] + 2) >> 2);
    }
}

int main(void) {
    static int x[N], low[N / 2], high[N / 2];
    for (int i = 0; i < N; i++)
        x[i] = i * (i + 9) % 101 - 50;
    wavelet(N / 2, x, low, high);
    for (int i = 0; i < N / 2; i++)
        printf("%d/%d%c", low[i], high[i], i % 8 == 7 ? '\n' : ' ');
    return 0;
}
