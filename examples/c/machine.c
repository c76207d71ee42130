/* An accumulator machine: a `switch` with a fall-through, inside a loop. */
#include <stdio.h>

#define N 192

enum { ADD, SUBTRACT, SHIFT, MIX, CLEAR };

unsigned machine(int n, const int *opcodes, const unsigned *operands, unsigned *trace) {
    unsigned value = 1;
    for (int i = 0; i < n; i++) {
        switch (opcodes[i]) {
        case ADD:
            value += operands[i];
            break;
        case SUBTRACT:
            value -= operands[i];
            break;
        case SHIFT:
            value >>= 1;
            /* falls through */
        case MIX:
            value ^= operands[i];
            break;
        default:
            value = 0;
        }
        trace[i] = value;
    }
    return value;
}

int main(void) {
    static int opcodes[N];
    static unsigned operands[N], trace[N];
    for (int i = 0; i < N; i++) {
        opcodes[i] = i % 41 == 40 ? CLEAR : i * i * 3 % 13 % 4;
        operands[i] = i * 2654435761u;
    }
    printf("%08x\n", machine(N, opcodes, operands, trace));
    for (int i = 0; i < N; i++)
        printf("%08x%c", trace[i], i % 8 == 7 ? '\n' : ' ');
    return 0;
}
