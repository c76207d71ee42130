/* How the host reaches the fabric: registers at TW_BASE, and the scratchpad after them.
   A command is queued by the write to its last register, which holds the host up while the queue is full.
   With TW_BENCH, the test bench stands in for the bus. */
#pragma once
#include <stdint.h>
#include <string.h>

#include "fabric.h"

enum tw_register {
    TW_DMA_ADDRESS, TW_DMA_LIMIT, TW_DMA_FIRST, TW_DMA_ROWS, TW_DMA_WIDTH, TW_DMA_PITCH,
    TW_DMA_BANK, TW_DMA_BANKS, TW_DMA_ORIGIN, TW_DMA_ROOM, TW_DMA_OUT,
    TW_WORDS_ADDRESS, TW_WORDS_COUNT,
    TW_COUNT0, TW_COUNT1, TW_COUNT2, TW_ALONE,
    TW_ARRAY_PENDING, TW_DMA_PENDING, TW_RESULT_PLACE, TW_RESULT,
    TW_PARAMETERS = 128
};

#ifdef TW_BENCH
void tw_set(int name, int64_t value);
int64_t tw_get(int name);
void tw_copy(int writes, int64_t place, void *value, int bytes);
#else
#ifndef TW_BASE
#define TW_BASE 0x60000000ul
#endif
static inline void tw_set(int name, int64_t value) { __sync_synchronize(), ((volatile int64_t *)TW_BASE)[name] = value; }
static inline int64_t tw_get(int name) {
    int64_t value = ((volatile int64_t *)TW_BASE)[name];
    return __sync_synchronize(), value;
}
static inline void tw_copy(int writes, int64_t place, void *value, int bytes) {
    void *cell = (uint8_t *)TW_BASE + 4096 + place;
    memcpy(writes ? cell : value, writes ? value : cell, bytes);
}
#endif

/* A buffer in some interleaved banks, or with no banks a memory in DRAM. `origin` and `size` count elements. */
struct tw_space { int64_t origin, size; int shift, bank, banks; };

static inline int64_t tw_place(int bank, int banks, int64_t byte) {
    int64_t word = byte / TW_WORD_BYTES;
    return (bank + word % banks) * TW_BANK_BYTES + word / banks * TW_WORD_BYTES + byte % TW_WORD_BYTES;
}

static inline int64_t tw_move(int writes, uint8_t *dram, const struct tw_space *space, int32_t element, int64_t value) {
    if (element < 0 || element >= space->size) return 0;
    int64_t byte = (space->origin + element) << space->shift;
    int bytes = 1 << space->shift;
    if (space->banks) tw_copy(writes, tw_place(space->bank, space->banks, byte), &value, bytes);
    else memcpy(writes ? (void *)(dram + byte) : &value, writes ? (void *)&value : dram + byte, bytes);
    return (int64_t)((uint64_t)value << (64 - 8 * bytes)) >> (64 - 8 * bytes);
}
#define tw_load(dram, space, element) tw_move(0, dram, space, element, 0)
#define tw_store(dram, space, element, value) tw_move(1, dram, space, element, value)

/* The engine counts in bytes, and leaves out those that lie outside the memory. */
static inline void tw_transfer(int out, uint8_t *dram, const struct tw_space *buffer, const struct tw_space *memory,
                               int64_t first, int64_t rows, int64_t width, int64_t pitch, int64_t room, int64_t at) {
    int64_t size = 1 << memory->shift;
    tw_set(TW_DMA_ADDRESS, (intptr_t)(dram + memory->origin * size)), tw_set(TW_DMA_LIMIT, memory->size * size);
    tw_set(TW_DMA_FIRST, first * size), tw_set(TW_DMA_ROWS, rows), tw_set(TW_DMA_WIDTH, width * size);
    tw_set(TW_DMA_PITCH, pitch * size), tw_set(TW_DMA_BANK, buffer->bank), tw_set(TW_DMA_BANKS, buffer->banks);
    tw_set(TW_DMA_ORIGIN, (buffer->origin + at) * size), tw_set(TW_DMA_ROOM, room * size);
    tw_set(TW_DMA_OUT, out);
}

static inline void tw_configure(const uint64_t *words, int count) {
    tw_set(TW_WORDS_ADDRESS, (intptr_t)words), tw_set(TW_WORDS_COUNT, count);
}
static inline void tw_parameter(int index, int64_t value) { tw_set(TW_PARAMETERS + index, value); }
static inline void tw_execute(int64_t inner, int64_t middle, int64_t outer, int alone) {
    tw_set(TW_COUNT0, inner), tw_set(TW_COUNT1, middle), tw_set(TW_COUNT2, outer), tw_set(TW_ALONE, alone);
}
static inline void tw_await_array(void) { while (tw_get(TW_ARRAY_PENDING)) {} }
/* The engine works in order, so this waits for all but its `later` newest commands. */
static inline void tw_await_dma(int64_t later) { while (tw_get(TW_DMA_PENDING) > later) {} }
static inline int64_t tw_result(int unit, int context) {
    return tw_set(TW_RESULT_PLACE, unit << 8 | context), tw_get(TW_RESULT);
}

int tw_kernel(uint8_t *dram, const int64_t *arguments);
