/* Shortest paths by Bellman and Ford. Each call relaxes every edge: a gather, a test and a guarded scatter. */
#include <stdio.h>

#define NODES 32
#define EDGES 128

struct edge {
    int from, to, weight;
};

int relax(int count, const struct edge *edges, int *distance) {
    int changes = 0;
    for (const struct edge *e = edges; e < edges + count; e++) {
        int through = distance[e->from] + e->weight;
        if (through < distance[e->to]) {
            distance[e->to] = through;
            changes++;
        }
    }
    return changes;
}

int main(void) {
    static struct edge edges[EDGES];
    static int distance[NODES];
    for (int k = 0; k < EDGES; k++)
        edges[k] = (struct edge){k * 13 % NODES, (k * k + k / NODES * 5 + 1) % NODES, 1 + k * 7 % 19};
    for (int i = 1; i < NODES; i++)
        distance[i] = 1000;
    for (int changes = 1; changes;)
        printf("%d changes\n", changes = relax(EDGES, edges, distance));
    for (int i = 0; i < NODES; i++)
        printf("%d%c", distance[i], i % 16 == 15 ? '\n' : ' ');
    return 0;
}
