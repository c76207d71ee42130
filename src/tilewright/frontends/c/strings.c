/* The string functions that a kernel may call. They are inlined into it like its own helpers. */
typedef __SIZE_TYPE__ size_t;
typedef const unsigned char *Bytes;

size_t strlen(const char *text) {
    int length = 0;
    while (text[length]) length++;
    return length;
}

int memcmp(const void *a, const void *b, size_t size) {
    for (size_t i = 0; i < size; i++)
        if (((Bytes)a)[i] != ((Bytes)b)[i]) return ((Bytes)a)[i] - ((Bytes)b)[i];
    return 0;
}

int strncmp(const char *a, const char *b, size_t size) {
    for (size_t i = 0; i < size; i++)
        if (a[i] != b[i] || !a[i]) return ((Bytes)a)[i] - ((Bytes)b)[i];
    return 0;
}

int strcmp(const char *a, const char *b) {
    int i = 0;
    while (a[i] == b[i] && a[i]) i++;
    return ((Bytes)a)[i] - ((Bytes)b)[i];
}

void *memchr(const void *bytes, int wanted, size_t size) {
    for (size_t i = 0; i < size; i++)
        if (((Bytes)bytes)[i] == (unsigned char)wanted) return (char *)bytes + i;
    return 0;
}

char *strchr(const char *text, int wanted) {
    for (; *text != (char)wanted; text++)
        if (!*text) return 0;
    return (char *)text;
}

char *strcpy(char *to, const char *from) {
    for (int i = 0; (to[i] = from[i]); i++) {}
    return to;
}
