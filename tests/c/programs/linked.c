#include <stdio.h>
#include <stdlib.h>

struct node { int value; struct node *next; double weight; char marks[4]; };
struct matrix { int rows; int *starts; double *values; int **table; };
int *cursor;

struct node *kernel(struct node *list, const struct matrix *m, int *even, int *odd) {
    struct node *reversed = NULL;
    while (list) {
        struct node *next = list->next;
        list->weight += list->value;
        list->marks[list->value & 3] = 1;
        list->next = reversed;
        reversed = list, list = next;
    }
    for (int i = 0; i < m->rows; i++) {
        for (int k = m->starts[i]; k < m->starts[i + 1]; k++) m->values[k] *= m->table[i][k - m->starts[i]];
        int *swapped = even;
        even = odd, odd = swapped;
        even[i] = odd[i + 1] + *cursor++;
    }
    int *first = m->table[0];
    m->table[0] = m->table[2], m->table[2] = first;
    return reversed;
}

int main(void) {
    struct node *list = NULL;
    for (int i = 0; i < 6; i++) {
        struct node *node = malloc(sizeof *node);
        *node = (struct node){i, list, i / 2.0};
        list = node;
    }
    int starts[] = {0, 2, 3, 6}, *table[3], even[4] = {1, 2, 3, 4}, odd[4] = {5, 6, 7, 8}, steps[] = {1, 2, 3, 4, 5, 6};
    double values[] = {1, 2, 3, 4, 5, 6};
    for (int i = 0; i < 3; i++) {
        table[i] = malloc((3 + i) * sizeof(int));
        for (int j = 0; j < 3; j++) table[i][j] = 2 + i + 3 * j;
    }
    cursor = steps;
    struct matrix m = {3, starts, values, table};
    for (list = kernel(list, &m, even, odd); list; list = list->next)
        printf("%d %g %d\n", list->value, list->weight, list->marks[1]);
    printf("%d ", kernel(NULL, &m, even, odd) == NULL);
    printf("%d\n", (int)(cursor - steps));
    for (int i = 0; i < 3; i++) printf("%g %g %d %d %d\n", values[i], values[i + 3], even[i], odd[i], table[i][0]);
}
