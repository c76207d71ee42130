/* Counts samples into bins. Neighbouring samples may update the same bin. */
#include <stdio.h>

#define N 512
#define BINS 32

void histogram(int n, const int *samples, int *bins) {
    for (int i = 0; i < n; i++)
        bins[samples[i] >> 3]++;
}

int main(void) {
    static int samples[N], bins[BINS];
    for (int i = 0; i < N; i++)
        samples[i] = i % 5 < 2 && i ? samples[i - 1] : i * i * 37 % 251;
    histogram(N, samples, bins);
    for (int i = 0; i < BINS; i++)
        printf("%d%c", bins[i], i % 16 == 15 ? '\n' : ' ');
    return 0;
}
