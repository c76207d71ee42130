// Runs one launch on the Verilog twice, from the files in the working folder.
// First the simulator's host and DMA traffic is replayed at its own cycles: every value read back, and the cycle in
// which every command retires, must be the simulator's. Then the C driver runs the launch, and DRAM must end up the same.
#include <dlfcn.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <fstream>
#include <string>
#include <vector>

#include "Vtw_cgra.h"
#include "operations.h"
#define TW_BENCH
extern "C" {
#include "soc.h"
long long tw_float_model(int code, int bits, long long a, long long b) { return tw_apply(code, bits, a, b, 0); }
}

enum { CONFIGURE, PARAMETER, EXECUTE, EXECUTE_ALONE, WRITE, READ, RESULT, FAR_LOAD, FAR_STORE, RETIRE };
struct Event { long long kind, cycle, a, b, c; };

static Vtw_cgra *top;
static long long cycle, far_wait, checked;
static std::vector<long long> retirements;
static std::vector<uint64_t> dram;
static std::deque<Event> far_events;
static bool replaying = true;

static void expect(const char *what, long long found, long long expected) {
    checked++;
    if (found == expected) return;
    printf("cycle %lld: %s is %lld in the Verilog and %lld in the simulator\n", cycle, what, found, expected);
    exit(1);
}

static std::vector<uint64_t> hex(const std::string &name) {
    std::vector<uint64_t> words;
    std::ifstream file(name);
    for (uint64_t word; file >> std::hex >> word;) words.push_back(word);
    return words;
}

static void serve_dram() {
    int bytes = 1 << top->far_size;
    uint64_t value = top->far_stores ? top->far_stored : 0;
    if (replaying) {
        expect("whether DRAM is accessed", 1, !far_events.empty());
        Event event = far_events.front();
        far_events.pop_front();
        expect("a DRAM address", top->far_address, (uint32_t)event.a);
        if (top->far_stores) expect("a value stored to DRAM", tw_wrap(value, 8 * bytes), tw_wrap(event.c, 8 * bytes));
        value = event.c;
    } else if (top->far_address < 8 * dram.size()) {
        void *cell = (uint8_t *)dram.data() + top->far_address;
        memcpy(top->far_stores ? cell : &value, top->far_stores ? &value : cell, bytes);
    }
    top->far_loaded = value, top->far_done = 1, far_wait = 0;
}

// One edge of the clock. Without `run` it takes none of the array's time.
static void tick(bool run) {
    int retired = top->retired;
    top->run = run, top->clk = 0, top->eval();
    if (run && top->far_request && ++far_wait == TW_DRAM_CYCLES) serve_dram(), top->eval();
    top->clk = 1, top->eval();
    top->clear = top->configure = top->parameter_write = top->execute = top->memory_write = top->far_done = 0;
    cycle += run;
    if (top->retired != retired) retirements.push_back(cycle);
}

static void configure(const uint64_t *words, size_t count) {
    top->clear = 1, tick(false);
    for (size_t n = 0; n < count; n++)
        top->configure = 1, top->configure_address = words[n] >> 32, top->configure_data = words[n], tick(false);
}

static void parameter(int index, int64_t value) {
    top->parameter_write = 1, top->parameter_index = index, top->parameter_data = value, tick(false);
}

static void execute(int64_t inner, int64_t middle, int64_t outer, bool alone) {
    top->count0 = inner, top->count1 = middle, top->count2 = outer, top->alone = alone, top->execute = 1, tick(true);
}

static int64_t scratchpad(bool writes, int64_t place, int shift, int64_t value) {
    top->memory_address = place, top->memory_size = shift, top->memory_in = value, top->memory_write = writes;
    if (writes) tick(false);
    else top->eval();
    return tw_wrap(top->memory_out, 8 << shift);
}

static int64_t result(int unit, int context) {
    top->result_unit = unit, top->result_slot = context, top->eval();
    return tw_wrap(top->result, 8 * TW_WORD_BYTES);
}

// The registers that the driver sees.
static std::array<int64_t, TW_PARAMETERS> registers;

void tw_copy(int writes, int64_t place, void *value, int bytes) {
    int64_t word = 0;
    memcpy(&word, value, bytes);
    word = scratchpad(writes, place, __builtin_ctz(bytes), word);
    if (!writes) memcpy(value, &word, bytes);
}

static void transfer(const int64_t *r) {
    for (int64_t row = 0; row < r[TW_DMA_ROWS]; row++)
        for (int64_t column = 0, bytes; column < r[TW_DMA_WIDTH]; column += bytes) {
            int64_t far = r[TW_DMA_FIRST] + row * r[TW_DMA_PITCH] + column, near = r[TW_DMA_ORIGIN] + row * r[TW_DMA_ROOM] + column;
            bytes = (far | near | r[TW_DMA_WIDTH] | r[TW_DMA_LIMIT]) % 4 ? 1 : 4;
            if (far >= 0 && far < r[TW_DMA_LIMIT])
                tw_copy(!r[TW_DMA_OUT], tw_place(r[TW_DMA_BANK], r[TW_DMA_BANKS], near), (uint8_t *)r[TW_DMA_ADDRESS] + far, bytes);
        }
}

void tw_set(int name, int64_t value) {
    while ((name >= TW_PARAMETERS || name == TW_ALONE) && top->pending == TW_QUEUE) tick(true);
    if (name >= TW_PARAMETERS) return parameter(name - TW_PARAMETERS, value);
    registers[name] = value;
    if (name == TW_DMA_OUT) transfer(registers.data());
    if (name == TW_WORDS_COUNT) configure((const uint64_t *)registers[TW_WORDS_ADDRESS], value);
    if (name == TW_ALONE) execute(registers[TW_COUNT0], registers[TW_COUNT1], registers[TW_COUNT2], value);
}

int64_t tw_get(int name) {
    if (name == TW_RESULT) return result(registers[TW_RESULT_PLACE] >> 8, registers[TW_RESULT_PLACE] & 255);
    return tick(true), name == TW_ARRAY_PENDING ? top->pending : 0;
}

static void replay() {
    std::vector<Event> host;
    std::vector<long long> expected;
    std::ifstream file("events.txt");
    for (Event e; file >> e.kind >> e.cycle >> e.a >> e.b >> e.c;) {
        if (e.kind == RETIRE) expected.push_back(e.cycle);
        else if (e.kind >= FAR_LOAD) far_events.push_back(e);
        else host.push_back(e);
    }
    for (const Event &e : host) {
        while (cycle < e.cycle) tick(true);
        if (e.kind == CONFIGURE) {
            auto words = hex("configuration" + std::to_string(e.a) + ".hex");
            configure(words.data(), words.size());
        }
        if (e.kind == PARAMETER) parameter(e.a, e.b);
        if (e.kind == EXECUTE || e.kind == EXECUTE_ALONE) execute(e.a, e.b, e.c, e.kind == EXECUTE_ALONE);
        if (e.kind == WRITE) scratchpad(true, e.a, e.b, e.c);
        if (e.kind == READ) expect("a value in the scratchpad", scratchpad(false, e.a, e.b, 0), e.c);
        if (e.kind == RESULT) expect("a result", result(e.a, e.b), e.c);
    }
    while (!expected.empty() && cycle < expected.back()) tick(true);
    long long values = checked;
    expect("the number of commands retired", retirements.size(), expected.size());
    for (size_t n = 0; n < expected.size(); n++) expect("a command's last cycle", retirements[n], expected[n]);
    printf("replay: %lld values agree, and %zu commands retire in the simulator's cycles, the last in %lld\n", values,
           retirements.size(), retirements.empty() ? 0 : retirements.back());
}

static void drive() {
    void *library = dlopen("./driver.so", RTLD_NOW);
    if (!library) puts(dlerror()), exit(1);
    std::vector<int64_t> arguments;
    std::ifstream file("arguments.txt");
    for (int64_t argument; file >> argument;) arguments.push_back(argument);
    replaying = false, dram = hex("dram_before.hex");
    auto kernel = (decltype(&tw_kernel))dlsym(library, "tw_kernel");
    expect("the driver's status", kernel((uint8_t *)dram.data(), arguments.data()), 0);
    auto after = hex("dram_after.hex");
    for (size_t n = 0; n < after.size(); n++) expect("a word of DRAM", dram[n], after[n]);
    printf("driver: all %zu bytes of DRAM agree\n", 8 * after.size());
}

int main() {
    for (auto test : {replay, drive}) {
        top = new Vtw_cgra;
        top->rst = 1, tick(false), top->rst = 0;
        test();
    }
}
