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

}  // namespace tw
