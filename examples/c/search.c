/* A binary search for each key, which breaks off when it finds one. */
#include <stdio.h>

#define N 200
#define KEYS 48

void search(int n, const int *table, int count, const int *keys, int *places) {
    for (int k = 0; k < count; k++) {
        int low = 0, high = n - 1, place = -1;
        while (low <= high) {
            int middle = (low + high) >> 1;
            if (table[middle] == keys[k]) {
                place = middle;
                break;
            }
            if (table[middle] < keys[k])
                low = middle + 1;
            else
                high = middle - 1;
        }
        places[k] = place;
    }
}

int main(void) {
    static int table[N], keys[KEYS], places[KEYS];
    for (int i = 1; i < N; i++)
        table[i] = table[i - 1] + 1 + i % 3;
    for (int k = 0; k < KEYS; k++)
        keys[k] = k * 53 % 420 - 5;
    search(N, table, KEYS, keys, places);
    for (int k = 0; k < KEYS; k++)
        printf("%d%c", places[k], k % 16 == 15 ? '\n' : ' ');
    return 0;
}
