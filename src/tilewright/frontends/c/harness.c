/* Linked into the user's program. It knows the extent of every allocation, and during a call of the
 * intercepted function it lets the compiler's process look them up, read them and write them. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { FIND, READ, WRITE, RETURN }; /* As in native.py. */

typedef struct {
    uintptr_t start, size;
} Extent;

typedef struct Block {
    Extent extent;
    struct Block *next;
} Block;

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t), __libc_free(void *);

extern Extent tilewright_globals[]; /* Ends at a null start. */
static Extent argument_list, argument_texts;
static int channel = -1;
static pthread_mutex_t heap_lock = PTHREAD_MUTEX_INITIALIZER, call_lock = PTHREAD_MUTEX_INITIALIZER;

#define BUCKETS 65521
static Block *heap[BUCKETS];
static _Thread_local Extent *locals;
static _Thread_local size_t depth, capacity;

static void *remember(void *start, size_t size) {
    Block *block = start ? __libc_malloc(sizeof *block) : NULL;
    if (block) {
        pthread_mutex_lock(&heap_lock);
        Block **bucket = &heap[(uintptr_t)start % BUCKETS];
        *block = (Block){{(uintptr_t)start, size}, *bucket};
        *bucket = block;
        pthread_mutex_unlock(&heap_lock);
    }
    return start;
}

static size_t forget(void *start) {
    pthread_mutex_lock(&heap_lock);
    Block **link = &heap[(uintptr_t)start % BUCKETS];
    while (*link && (*link)->extent.start != (uintptr_t)start) link = &(*link)->next;
    Block *block = *link;
    if (block) *link = block->next;
    pthread_mutex_unlock(&heap_lock);
    size_t size = block ? block->extent.size : 0;
    __libc_free(block);
    return size;
}

#define REPLACEABLE __attribute__((weak))

REPLACEABLE void *malloc(size_t size) { return remember(__libc_malloc(size), size); }
REPLACEABLE void *calloc(size_t count, size_t size) { return remember(__libc_calloc(count, size), count * size); }
REPLACEABLE void *memalign(size_t alignment, size_t size) { return remember(__libc_memalign(alignment, size), size); }
REPLACEABLE void *aligned_alloc(size_t alignment, size_t size) { return memalign(alignment, size); }
REPLACEABLE void *valloc(size_t size) { return memalign(getpagesize(), size); }

REPLACEABLE int posix_memalign(void **result, size_t alignment, size_t size) {
    if (!alignment || alignment % sizeof(void *) || alignment & (alignment - 1)) return EINVAL;
    void *start = memalign(alignment, size);
    if (start) *result = start;
    return start ? 0 : ENOMEM;
}

REPLACEABLE void *realloc(void *old, size_t size) {
    size_t old_size = forget(old);
    void *start = __libc_realloc(old, size);
    if (!start && size) remember(old, old_size);
    return remember(start, size);
}

REPLACEABLE void free(void *start) {
    forget(start);
    __libc_free(start);
}

size_t tilewright_enter(void) { return depth; }
void tilewright_leave(size_t entered) { depth = entered; }

void tilewright_restore(uintptr_t stack_pointer) {
    while (depth && locals[depth - 1].start < stack_pointer) depth--;
}

void tilewright_local(uintptr_t start, size_t size) {
    if (depth == capacity) locals = __libc_realloc(locals, (capacity = 2 * capacity + 64) * sizeof *locals);
    locals[depth++] = (Extent){start, size};
}

static int holds(Extent extent, uintptr_t address) { return address - extent.start <= extent.size; }

static Extent find_on_heap(uintptr_t address) {
    /* Most pointers are to the start of their block, so the search begins at that bucket. */
    for (size_t tried = 0; tried < BUCKETS; tried++)
        for (Block *block = heap[(address - tried) % BUCKETS]; block; block = block->next)
            if (holds(block->extent, address)) return block->extent;
    return (Extent){0, 0};
}

static Extent find(uintptr_t address) {
    /* The newest comes first: `longjmp` and exceptions leave stale entries behind. */
    for (size_t index = depth; index--;)
        if (holds(locals[index], address)) return locals[index];
    for (Extent *global = tilewright_globals; global->start; global++)
        if (holds(*global, address)) return *global;
    if (holds(argument_list, address)) return argument_list;
    if (holds(argument_texts, address)) return argument_texts;
    pthread_mutex_lock(&heap_lock);
    Extent extent = find_on_heap(address);
    pthread_mutex_unlock(&heap_lock);
    return extent;
}

/* The compiler closes the channel when it cannot run a call. */
static void stop(void) {
    fflush(NULL);
    _exit(2);
}

static void move(int sends, void *data, size_t size) {
    for (char *next = data, *end = next + size; next < end;) {
        ssize_t moved = sends ? write(channel, next, end - next) : read(channel, next, end - next);
        if (moved > 0) next += moved;
        else if (!moved || errno != EINTR) stop();
    }
}

void tilewright_call(uint64_t function, void *frame) {
    int saved_errno = errno;
    pthread_mutex_lock(&call_lock);
    uint64_t call[] = {function, (uintptr_t)frame}, request[3];
    move(1, call, sizeof call);
    do {
        move(0, request, sizeof request);
        if (request[0] == FIND) {
            Extent extent = find(request[1]);
            move(1, &extent, sizeof extent);
        } else if (request[0] == READ || request[0] == WRITE) {
            move(request[0] == READ, (void *)request[1], request[2]);
        }
    } while (request[0] != RETURN);
    pthread_mutex_unlock(&call_lock);
    errno = saved_errno;
}

__attribute__((constructor(101))) static void connect_to_compiler(int count, char **values) {
    argument_list = (Extent){(uintptr_t)values, (count + 1) * sizeof *values};
    argument_texts = (Extent){(uintptr_t)*values, strchr(values[count - 1], 0) + 1 - *values};
    channel = atoi(getenv("TILEWRIGHT_CHANNEL"));
    unsetenv("TILEWRIGHT_CHANNEL");
    fcntl(channel, F_SETFD, FD_CLOEXEC);
}
