#include <stdio.h>

typedef struct { char tag; short count; float weight; double mass; int cells[3]; unsigned low : 3; int high : 9; } Body;
typedef struct { float x, y; } Point;
typedef struct { double first; int second; } Pair;
typedef struct { long values[5]; } Large;
typedef struct { unsigned char r, g, b; } Pixel;
typedef struct __attribute__((packed)) { char c; int i; } Packed;
typedef union { float real; unsigned bits; unsigned char bytes[4]; } Word;

static Point scaled(Point p, float by) { return (Point){p.x * by, p.y * by}; }
static Large doubled(Large l) { for (int i = 0; i < 5; i++) l.values[i] *= 2; return l; }
static Pixel turned(Pixel p) { return (Pixel){p.g, p.b, p.r}; }

Pair kernel(int n, Body *bodies, Point origin, Large large, Packed *packed, Word *words, Pixel *pixels) {
    Pair result = {0, 0};
    for (int i = 0; i < n; i++) {
        Body *body = &bodies[i];
        Point p = scaled(origin, body->weight);
        body->mass += p.x - p.y + body->cells[i % 3]++;
        body->count -= body->tag++;
        body->low += 5, body->high -= 200;
        large = doubled(large);
        packed[i].i += packed[i].c++ + large.values[i];
        words[i].real *= 3, words[i].bytes[1] ^= 5, words[i].bits += 2;
        pixels[i] = turned(pixels[i]);
        result.first += body->mass, result.second += body->count;
    }
    Body first = bodies[0];
    bodies[0] = bodies[n - 1];
    bodies[n - 1] = first;
    return result;
}

int main(void) {
    Body bodies[5];
    Packed packed[5];
    Word words[5];
    Pixel pixels[5];
    Large large = {{1, 2, 3, 4, 5}};
    for (int i = 0; i < 5; i++) {
        bodies[i] = (Body){125 + i, i, i / 3.0f, i / 7.0, {i, 2 * i, 3 * i}, i, -i};
        packed[i] = (Packed){i, 250 + i}, words[i].real = i + 0.1f, pixels[i] = (Pixel){i, 2 * i, 200 + i};
    }
    Pair result = kernel(5, bodies, (Point){1.5f, -0.3f}, large, packed, words, pixels);
    printf("%a %d %ld\n", result.first, result.second, large.values[0]);
    for (int i = 0; i < 5; i++) {
        Body b = bodies[i];
        printf("%d %d %a %a %d %d %d ", b.tag, b.count, b.weight, b.mass, b.cells[1], b.low, b.high);
        printf("%d %d %x %d %d\n", packed[i].c, packed[i].i, words[i].bits, pixels[i].r, pixels[i].b);
    }
}
