/* A sparse matrix in CSR form times a vector. The inner loop's bounds come from memory. */
#include <stdio.h>

#define ROWS 64
#define COLUMNS 64

void spmv(int rows, const int *starts, const int *columns, const int *values, const int *x, int *y) {
    for (int i = 0; i < rows; i++) {
        int sum = 0;
        for (int k = starts[i]; k < starts[i + 1]; k++)
            sum += values[k] * x[columns[k]];
        y[i] = sum;
    }
}

int main(void) {
    static int starts[ROWS + 1], columns[ROWS * 16], values[ROWS * 16], x[COLUMNS], y[ROWS];
    int count = 0;
    for (int i = 0; i < ROWS; i++) {
        int length = i * 7 % 17; /* From 0 to 16, and 8 on average. */
        for (int k = 0; k < length; k++, count++) {
            columns[count] = (i * 5 + k * 3) % COLUMNS;
            values[count] = (i + 3 * k) % 19 - 9;
        }
        starts[i + 1] = count;
    }
    for (int j = 0; j < COLUMNS; j++)
        x[j] = j * j % 23 - 11;
    spmv(ROWS, starts, columns, values, x, y);
    for (int i = 0; i < ROWS; i++)
        printf("%d%c", y[i], i % 16 == 15 ? '\n' : ' ');
    return 0;
}
