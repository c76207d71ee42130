// Transfers over the network: between a core and a tensor, and between cores.
#include <cstdint>

namespace tw {

// Where the networks are shared, each barrier has both to wait for.
[[gnu::noinline]] inline void shared_read_barrier() {
    noc_async_read_barrier(0);
    noc_async_read_barrier(1);
}

[[gnu::noinline]] inline void shared_write_barrier() {
    noc_async_write_barrier(0);
    noc_async_write_barrier(1);
    noc_async_atomic_barrier();
}

inline void read_barrier() {
    if constexpr (noc_mode == DM_DYNAMIC_NOC) return shared_read_barrier();
    noc_async_read_barrier();
}

inline void write_barrier() {
    if constexpr (noc_mode == DM_DYNAMIC_NOC) return shared_write_barrier();
    noc_async_write_barrier();
    noc_async_atomic_barrier();
}

// Which network carries a page. A bit of `banks` is set for each DRAM bank that the other processor's network serves.
struct Direct {
    constexpr uint8_t network(uint32_t) const { return noc_index; }
};

struct Crossing {
    uint32_t banks;

    uint8_t network(uint32_t page) const { return noc_index ^ (banks >> page % NUM_DRAM_BANKS & 1); }
};

// The same for a matrix of pages that is `Width` wide, in shards of `Rows` by `Columns`.
template <uint32_t Width, uint32_t Rows, uint32_t Columns>
struct ShardCrossing {
    uint32_t banks;

    uint8_t network(uint32_t page) const {
        const uint32_t shard = page / Width / Rows * ((Width + Columns - 1) / Columns) + page % Width / Columns;
        return noc_index ^ (banks >> shard & 1);
    }
};

// Kept out of line for code that is slow anyway: the vendor's calls are large, and all inlined.
[[gnu::noinline]] inline void read_line(uint64_t source, uint32_t target) {
    noc_async_read_one_packet(source, target, LINE);
    noc_async_read_barrier();
}

[[gnu::noinline]] inline void write_bytes(uint32_t source, uint64_t target, uint32_t size) {
    noc_async_write_one_packet(source, target, size);
}

// Two lines of L1 that mirror the parts of a page in which one row of a face lies.
template <typename Format>
struct Window {
    uint32_t address;

    Row row(uint32_t index) const { return {address + Format::row(0, index).data % LINE, address + LINE + index}; }

    void read(uint64_t page, uint32_t index) const {
        read_line(page + Format::row(0, index).data / LINE * LINE, address);
        if constexpr (Format::is_block) read_line(page, address + LINE);
    }
};

// Write a span of a row of a face to its page. A block format's row goes whole.
template <typename Format>
inline void write_row(Row row, uint64_t page, uint32_t index, Span span) {
    const Row target = Format::row(0, index);
    if constexpr (Format::is_block) {
        write_bytes(row.exponent, page + target.exponent, 1);
        write_bytes(row.data, page + target.data, Format::row_bytes);
    } else {
        constexpr uint32_t width = Format::row_bytes / FACE;
        write_bytes(row.data + span.first * width, page + target.data + span.first * width, (span.last - span.first) * width);
    }
}

// Elements that share an exponent cannot be written apart, so merge the span with the row that the page has.
// Only L1 can receive that row: the start of the tile makes room for it, and is put back afterwards.
template <typename Format>
[[gnu::noinline]] void merge_row(uint32_t tile, uint64_t page, uint32_t index, Span span) {
    constexpr uint32_t words = 2 * LINE / 4;
    const Window<Format> window{tile};
    float values[FACE];
    uint32_t saved[words];
    noc_async_write_barrier();
#pragma GCC unroll 0
    for (int32_t column = 0; column < FACE; column++) values[column] = Format::get(Format::row(tile, index), column);
#pragma GCC unroll 0
    for (uint32_t word = 0; word < words; word++) saved[word] = at<uint32_t>(tile + 4 * word);
    window.read(page, index);
#pragma GCC unroll 0
    for (int32_t column = 0; column < FACE; column++)
        if (column < span.first || column >= span.last) values[column] = Format::get(window.row(index), column);
    Format::put_all(window.row(index), values);
    write_row<Format>(window.row(index), page, index, span);
    noc_async_write_barrier();
#pragma GCC unroll 0
    for (uint32_t word = 0; word < words; word++) at<uint32_t>(tile + 4 * word) = saved[word];
}

// Zero a block from the first row that a region leaves out, by copying from the zeros that the firmware keeps in L1.
template <typename Format, typename Region>
[[gnu::noinline]] void clear_rows(const Block<Format>& block, const Region& region) {
    const uint64_t zeros = get_noc_addr(MEM_ZEROS_BASE);
    constexpr int32_t most = MEM_ZEROS_SIZE / Format::row_bytes;
    const int32_t end = region.rows * TILE;
    for (int32_t row = region.height(), rows; row < end; row += rows) {
        rows = most - row % most;
#pragma GCC unroll 0
        for (int32_t column = 0; column < region.columns * TILE; column += FACE)
            noc_async_read_one_packet(zeros, block.row_of(row, column).data, rows * Format::row_bytes);
    }
    noc_async_read_barrier();
}

// A tensor, as a matrix of pages that is `width` wide.
template <typename Accessor>
struct Pages {
    Accessor accessor;
    int32_t width;

    uint64_t address(int32_t page, uint8_t network = noc_index) const { return accessor.get_noc_addr(page, 0, network); }
};

template <typename Layout>
inline auto pages(Layout layout, uint32_t address, int32_t width) {
    return Pages<decltype(TensorAccessor(layout, address))>{TensorAccessor(layout, address), width};
}

// Unless `Burst` is 0, it waits for each so many pages before it asks for more.
template <int32_t Burst, typename Tensor, typename Format, typename Region, typename Route>
[[gnu::noinline]] void read(const Tensor& tensor, int32_t first, const Block<Format>& block, const Region& region, Route route) {
    int32_t asked = 0;
    for (int32_t r = 0; r < region.rows; r++)
        for (int32_t c = 0; c < region.columns; c++) {
            if (region.cover(r, c) == Cover::outside) continue;
            const int32_t page = first + r * tensor.width + c;
            if (Burst && asked++ == Burst) {
                read_barrier();
                asked = 1;
            }
            const uint8_t network = route.network(page);
            noc_async_read<Format::tile_bytes>(tensor.address(page, network), block.tile(r, c), Format::tile_bytes, network);
        }
}

template <typename Tensor, typename Format, typename Region, typename Route>
[[gnu::noinline]] void write(const Tensor& tensor, int32_t first, const Block<Format>& block, const Region& region, Route route) {
    for (int32_t r = 0; r < region.rows; r++)
        for (int32_t c = 0; c < region.columns; c++) {
            const Cover cover = region.cover(r, c);
            if (cover == Cover::outside) continue;
            const uint32_t tile = block.tile(r, c);
            const int32_t page = first + r * tensor.width + c;
            const uint8_t network = cover == Cover::inside ? route.network(page) : noc_index;
            const uint64_t target = tensor.address(page, network);
            if (cover == Cover::inside) {
                noc_async_write<Format::tile_bytes>(tile, target, Format::tile_bytes, network);
                continue;
            }
            region.each_row(r, c, [&](int32_t index, Span span) {
                if (span.first == span.last) return;
                if constexpr (Format::is_block)
                    if (span.last - span.first < FACE) return merge_row<Format>(tile, target, index, span);
                write_row<Format>(Format::row(tile, index), target, index, span);
            });
        }
}

inline volatile tt_l1_ptr uint32_t* semaphore(uint32_t id) { return &at<uint32_t>(get_semaphore(id)); }

// wolfpine delivers a multicast to its sender whichever call made it, so there the sender must count itself.
#ifdef TW_WOLFPINE
constexpr bool LOOPBACK = true;
#else
constexpr bool LOOPBACK = false;
#endif

struct Cores {
    int32_t x, y, width, height;
};

// The network's coordinates of each column and each row of cores, which differ from card to card.
// They are the run-time arguments from `Columns` on and from `Rows` on.
template <int Columns, int Rows>
struct Mesh {
    static uint64_t address(int32_t x, int32_t y, uint32_t local) { return get_noc_addr(argument(Columns + x), argument(Rows + y), local); }

    // Network 1 runs the other way, and takes the high corner first.
    static uint64_t address(const Cores& cores, uint32_t local) {
        const uint32_t left = argument(Columns + cores.x), right = argument(Columns + cores.x + cores.width - 1);
        const uint32_t top = argument(Rows + cores.y), bottom = argument(Rows + cores.y + cores.height - 1);
        return noc_index == 0 ? get_noc_multicast_addr(left, top, right, bottom, local)
                              : get_noc_multicast_addr(right, bottom, left, top, local);
    }

    [[gnu::noinline]] static void multicast(uint32_t buffer, uint32_t bytes, const Cores& cores) {
        const uint32_t slot = get_write_ptr(buffer), others = cores.width * cores.height - 1;
        if constexpr (LOOPBACK) noc_async_write_multicast_loopback_src(slot, address(cores, slot), bytes, others + 1);
        else noc_async_write_multicast(slot, address(cores, slot), bytes, others);
    }

    [[gnu::noinline]] static void relay(uint32_t source, uint32_t target, uint32_t bytes, const Cores& cores) {
        noc_async_write_multicast_loopback_src(get_read_ptr(source), address(cores, get_write_ptr(target)), bytes, cores.width * cores.height);
    }

    [[gnu::noinline]] static void multicast_semaphore(uint32_t id, const Cores& cores) {
        const uint32_t local = get_semaphore(id), others = cores.width * cores.height - 1;
#ifdef ARCH_BLACKHOLE
        noc_async_writes_flushed();  // Data and semaphores leave by different queues, which do not keep order.
#endif
        if constexpr (LOOPBACK) noc_semaphore_set_multicast_loopback_src(local, address(cores, local), others + 1);
        else noc_semaphore_set_multicast(local, address(cores, local), others);
        noc_async_writes_flushed();  // The value is read as it leaves, and the next statement may change it.
    }

    [[gnu::noinline]] static void signal(uint32_t id, int32_t x, int32_t y) { noc_semaphore_inc(address(x, y, get_semaphore(id)), 1); }

    [[gnu::noinline]] static void send(uint32_t source, uint32_t bytes, uint32_t target, uint32_t offset, int32_t x, int32_t y) {
        const auto& buffer = get_local_cb_interface(target);
        noc_async_write(get_read_ptr(source), address(x, y, buffer.fifo_limit - buffer.fifo_size + offset), bytes);
    }
};

}  // namespace tw
