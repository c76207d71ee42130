// Single elements of blocks and tensors, for scalar code.
#include <cstdint>

namespace tw {

template <typename Format>
inline typename Format::Value get(const Block<Format>& block, uint32_t row, uint32_t column) {
    return Format::get(block.row_of(row, column), column % FACE);
}

template <typename Format>
inline void put(const Block<Format>& block, uint32_t row, uint32_t column, typename Format::Value value) {
    Format::put(block.row_of(row, column), column % FACE, column % FACE + 1, value);
}

// A memory of `Size` elements, held as a tensor whose last two dimensions are `Rows` x `Columns`.
template <typename Format, uint64_t Size, uint32_t Rows, uint32_t Columns>
struct Elements {
    static_assert(!Format::is_block);
    using Held = Format;
    using Value = typename Format::Value;
    using Offset = std::conditional_t<(Size >> 32) != 0, uint64_t, uint32_t>;

    Window<Format> window;
    uint32_t held_page = ~0u, held_index = 0;

    struct Place {
        uint32_t page, index, column;
    };

    static constexpr bool has(int64_t offset) { return uint64_t(offset) < Size; }

    static Place place(Offset offset) {
        constexpr uint32_t page_rows = (Rows + TILE - 1) / TILE, page_columns = (Columns + TILE - 1) / TILE;
        const uint32_t line = quotient(offset, Columns), column = offset - Offset(line) * Columns, row = line % Rows;
        const uint32_t page = (line / Rows * page_rows + row / TILE) * page_columns + column / TILE;
        return {page, face_row(row % TILE, column % TILE), column % FACE};
    }

    template <typename Tensor>
    [[gnu::noinline]] Value fetch(const Tensor& tensor, Offset offset) {
        const auto [page, index, column] = place(offset);
        if (page != held_page || index != held_index) window.read(tensor.address(page), index);
        held_page = page, held_index = index;
        return Format::get(window.row(index), column);
    }

    template <typename Tensor>
    [[gnu::noinline]] void deposit(const Tensor& tensor, Offset offset, Value value) const {
        const auto [page, index, column] = place(offset);
        const uint64_t target = tensor.address(page);
        Format::put(window.row(index), column, column + 1, value);
        write_row<Format>(window.row(index), target, index, {int32_t(column), int32_t(column + 1)});
        noc_async_writes_flushed();
    }
};

// The same memory, a row of a face at a time, without waiting for each.
template <typename Memory>
struct Lines {
    using Format = typename Memory::Held;
    static constexpr uint32_t WINDOWS = 8;

    // A line that DRAM cannot put straight in its place, for their alignments differ, goes through a window.
    uint32_t windows, waiting = 0, sources[WINDOWS] = {}, targets[WINDOWS] = {};

    static constexpr bool has(int64_t offset) { return Memory::has(offset); }

    template <typename Tensor>
    [[gnu::noinline]] void fetch(const Tensor& tensor, typename Memory::Offset offset, Row row) {
        const auto [page, index, column] = Memory::place(offset);
        const uint32_t within = Format::row(0, index).data;
        uint32_t target = row.data;
        if ((within ^ target) % NOC_DRAM_READ_ALIGNMENT_BYTES) {
            if (waiting == WINDOWS) finish();
            targets[waiting] = target;
            sources[waiting] = target = windows + waiting * LINE + within % LINE;
            waiting++;
        }
        noc_async_read_one_packet(tensor.address(page) + within, target, Format::row_bytes);
    }

    [[gnu::noinline]] void finish() {
        noc_async_read_barrier();
        while (waiting) {
            waiting--;
            for (uint32_t byte = 0; byte < Format::row_bytes; byte += 4) at<uint32_t>(targets[waiting] + byte) = at<uint32_t>(sources[waiting] + byte);
        }
    }

    template <typename Tensor>
    [[gnu::noinline]] void deposit(const Tensor& tensor, typename Memory::Offset offset, Row row) const {
        const auto [page, index, column] = Memory::place(offset);
        write_row<Format>(row, tensor.address(page), index, {0, FACE});
    }
};

}  // namespace tw
