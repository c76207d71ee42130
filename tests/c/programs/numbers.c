#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

uint8_t kernel(int n, const double *x, double *y, int64_t *z, bool flag, int8_t small, uint64_t large, float scale) {
    for (int i = 0; i < n; i++, y += 8, z += 8) {
        double v = x[i], size = isfinite(v) ? fabs(v) : 2;
        y[0] = sqrt(size) + exp(-size) * pow(size, 1.5) + log(size + 1) + sinf(size) + cos(size);
        y[1] = tan(size) + atan2(size, -1) + hypot(size, 2) + log10(size + 3) + tanh(size);
        y[2] = floor(v) + ceil(v) * 2 + round(v) * 4 + trunc(v) * 8;
        y[3] = fmax(v, 0.5) + fmin(-size, scale) + fmod(size, 0.75) + copysign(2, -size);
        y[4] = (v < 1) + 2 * !(v >= 1) + 4 * (v != v) + 8 * !!isinf(v) + 16 * !!signbit(v) + 32 * islessgreater(v, 0) + 64 * !!isnormal(v);
        y[5] = (float)size * scale / 255 + large + (unsigned)(size * 1e8);
        uint32_t word = (i + 1) * 2654435761u;
        z[0] = (int8_t)word / small + (int16_t)word % 7 + abs((int)word >> 9) + labs(small) + lround(size);
        z[1] = word / 7u + word % 13u + (word >> 31) + ((int32_t)word >> 31) + (-1 < word);
        z[2] = large / word + (int64_t)large / (int32_t)word + (large >> 61) + (large << 7);
        z[3] = __builtin_popcount(word) + 100 * __builtin_clz(word >> i) + 10000 * __builtin_ctzll(large << i);
        z[4] = __builtin_bswap32(word) + (flag ? word << 5 | word >> 27 : 0);
        flag = !flag;
    }
    return small * n;
}

int main(void) {
    double x[] = {0, -0.0, 2.5, -1.5, 0.3, 7.25, INFINITY, NAN, 1e-310}, y[72] = {0};
    int64_t z[72] = {0};
    printf("%d\n", kernel(9, x, y, z, true, -100, 0xfedcba9876543210, 0.1f));
    for (int i = 0; i < 72; i++) printf("%.6g %lld\n", isnan(y[i]) ? -1 : y[i], (long long)z[i]);
}
