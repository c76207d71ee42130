#include <stdio.h>
#include <stdlib.h>

static void kernel(int n, int *to, const int *from, unsigned char *bytes, const int *optional) {
    for (int i = 0; i < n; i++) {
        to[i] += from[i] * 3 + (optional ? *optional : -1);
        bytes[i] ^= to[i];
    }
}

int global[40];

int main(void) {
    int stack[40], *heap = realloc(malloc(4), 40 * sizeof *heap), one = 1;
    unsigned char bytes[40] = {0};
    for (int i = 0; i < 40; i++) stack[i] = i, heap[i] = i * i, global[i] = -i;
    kernel(9, stack, heap, bytes, NULL);
    kernel(9, stack + 1, stack, bytes, &one);
    kernel(9, heap, heap + 1, bytes + 3, heap + 4);
    kernel(9, global + 7, global + 7, (unsigned char *)(global + 8) + 1, global);
    kernel(0, NULL, NULL, NULL, NULL);
    for (int i = 0; i < 40; i++) printf("%d %d %d %d\n", stack[i], heap[i], global[i], bytes[i]);
}
