/* Keeps the samples inside a range. The place of each store depends on all the tests before it. */
#include <stdio.h>

#define N 256

int compact(int n, const int *x, int least, int most, int *kept) {
    int count = 0;
    for (int i = 0; i < n; i++)
        if (x[i] >= least && x[i] <= most)
            kept[count++] = x[i];
    return count;
}

int main(void) {
    static int x[N], kept[N];
    for (int i = 0; i < N; i++)
        x[i] = i * 73 % 199 - 99;
    int count = compact(N, x, -20, 30, kept);
    printf("%d kept:", count);
    for (int i = 0; i < count; i++)
        printf(" %d", kept[i]);
    printf("\n");
    return 0;
}
