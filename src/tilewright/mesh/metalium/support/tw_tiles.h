// Tiles in L1, as a data-movement processor sees them. A tile is 64 *rows of faces* of 16 elements each.
#include <cstdint>

namespace tw {

constexpr int32_t TILE = 32, FACE = 16;

// A transfer is safe on every chip if both its ends agree modulo this many bytes (noc_parameters.h).
constexpr uint32_t LINE = 64;

template <typename T>
inline volatile tt_l1_ptr T& at(uint32_t address) { return *reinterpret_cast<volatile tt_l1_ptr T*>(address); }

constexpr uint32_t face_row(uint32_t row, uint32_t column) { return (row / FACE * 2 + column / FACE) * FACE + row % FACE; }

// Where a row of a face lies. Only a block format has an exponent, which its 16 elements share.
struct Row {
    uint32_t data, exponent;
};

// The exponents of a tile come before its data.
template <uint32_t Bits, uint32_t ExponentBytes = 0>
struct Geometry {
    static constexpr bool is_block = ExponentBytes > 0;
    static constexpr uint32_t row_bytes = FACE * Bits / 8, tile_bytes = ExponentBytes + 64 * row_bytes;
    static constexpr Row row(uint32_t tile, uint32_t index) { return {tile + ExponentBytes + index * row_bytes, tile + index}; }
};

template <typename Element, typename Word>
struct Plain : Geometry<8 * sizeof(Word)> {
    using Value = Element;

    static Value get(Row row, uint32_t column) {
        const Word word = at<Word>(row.data + column * sizeof(Word));
        if constexpr (sizeof(Word) == 2) return widen<bf16>(word);
        else return bitcast<Value>(word);
    }

    // Set the elements from `first` to below `last`.
    static void put(Row row, uint32_t first, uint32_t last, Value value) {
        Word word;
        if constexpr (sizeof(Word) == 2) word = narrow<bf16>(value);
        else word = bitcast<Word>(value);
        for (uint32_t column = first; column < last; column++) at<Word>(row.data + column * sizeof(Word)) = word;
    }
};

// An element is a sign and a magnitude, whose top bit has the weight of the row's exponent.
template <uint32_t Bits>
struct Shared : Geometry<Bits, 64> {
    using Value = float;
    static constexpr uint32_t sign = 1 << (Bits - 1), per_byte = 8 / Bits;

    [[gnu::noinline]] static float get(Row row, uint32_t column) {
        const uint32_t code = at<uint8_t>(row.data + column / per_byte) >> (column % per_byte * Bits);
        const int16_t exponent = at<uint8_t>(row.exponent) - f32.bias() - (Bits - 2);
        return value_of<float>({code & (sign - 1), exponent, (code & sign) != 0});
    }

    [[gnu::noinline]] static void put_all(Row row, const float (&values)[FACE]) {
        uint32_t shared = 0, byte = 0;
#pragma GCC unroll 0
        for (const float value : values) shared = max(shared, bitcast<uint32_t>(value) >> 23 & 0xff);
        at<uint8_t>(row.exponent) = shared;
#pragma GCC unroll 0
        for (uint32_t column = 0; column < FACE; column++) {
            const uint32_t bits = bitcast<uint32_t>(values[column]), exponent = bits >> 23 & 0xff;
            const uint32_t dropped = min(25 - Bits + shared - exponent, 31u), whole = (bits & 0x7fffff) | 0x800000;
            const uint32_t rounded = (whole + (1 << (dropped - 1))) >> dropped;  // Ties away, as the packer does.
            const uint32_t size = exponent ? min(rounded, sign - 1) : 0, place = column % per_byte * Bits;
            byte = (place ? byte : 0) | (size | (size && bits >> 31 ? sign : 0)) << place;
            at<uint8_t>(row.data + column / per_byte) = byte;
        }
    }

    [[gnu::noinline]] static void put(Row row, uint32_t first, uint32_t last, float value) {
        float values[FACE];
#pragma GCC unroll 0
        for (uint32_t column = 0; column < FACE; column++)
            values[column] = first <= column && column < last ? value : get(row, column);
        put_all(row, values);
    }
};

using Fp32 = Plain<float, uint32_t>;
using Int32 = Plain<int32_t, uint32_t>;
using Bf16 = Plain<float, uint16_t>;
using Bfp8 = Shared<8>;
using Bfp4 = Shared<4>;

// A block of tiles in a slot: its tile (r, c) is tile `base + r * row_pitch + c * column_pitch`.
template <typename Format>
struct Block {
    uint32_t slot;
    int32_t base, row_pitch, column_pitch;

    uint32_t tile(int32_t r, int32_t c) const { return slot + (base + r * row_pitch + c * column_pitch) * Format::tile_bytes; }

    Row row_of(uint32_t row, uint32_t column) const {
        return Format::row(tile(row / TILE, column / TILE), face_row(row % TILE, column % TILE));
    }
};

// The elements with `row_step * row + column_step * column < bound`.
template <typename Int>
struct Edge {
    Int row_step, column_step, bound;
};

struct Span {
    int32_t first, last;
};

enum class Cover { outside, cut, inside };

// The elements of a block of `rows` x `columns` tiles that are inside every edge.
template <int Edges = 0, typename Int = int32_t>
struct Region {
    int32_t rows, columns;
    Edge<Int> edges[Edges ? Edges : 1] = {};

    Cover cover(int32_t r, int32_t c) const {
        Cover cover = Cover::inside;
        for (int index = 0; index < Edges; index++) {
            const auto [down, across, bound] = edges[index];
            const Int corner = (down * r + across * c) * TILE;
            if (corner + (min(down, 0) + min(across, 0)) * (TILE - 1) >= bound) return Cover::outside;
            if (corner + (max(down, 0) + max(across, 0)) * (TILE - 1) >= bound) cover = Cover::cut;
        }
        return cover;
    }

    // How many rows it has, if each edge is level with a step of 1, or takes all or nothing.
    int32_t height() const {
        Int height = rows * TILE;
        for (int index = 0; index < Edges; index++)
            if (edges[index].row_step || edges[index].bound <= 0) height = min(height, max(edges[index].bound, Int(0)));
        return height;
    }

    // Which of the 16 elements from (row, column) on are in the region. They are always one run.
    Span span(int32_t row, int32_t column) const {
        int32_t first = 0, last = FACE;
        for (int index = 0; index < Edges; index++) {
            const auto [down, across, bound] = edges[index];
            const Int start = down * row + across * column;
            if (start + min(across, 0) * (FACE - 1) >= bound) return {0, 0};
            while (first < last && start + across * first >= bound) first++;
            while (first < last && start + across * (last - 1) >= bound) last--;
        }
        return {first, last};
    }

    // Call `visit(index, span)` for each row of a face of tile (r, c).
    template <typename Visit>
    void each_row(int32_t r, int32_t c, Visit visit) const {
#pragma GCC unroll 0
        for (int32_t index = 0; index < 64; index++)
            visit(index, span(r * TILE + index / 32 * FACE + index % FACE, c * TILE + index / FACE % 2 * FACE));
    }
};

// Set the elements of a block that are not in the region.
template <typename Format, typename Region>
[[gnu::noinline]] void pad(const Block<Format>& block, const Region& region, typename Format::Value value) {
    for (int32_t r = 0; r < region.rows; r++)
        for (int32_t c = 0; c < region.columns; c++) {
            if (region.cover(r, c) == Cover::inside) continue;
            region.each_row(r, c, [&](int32_t index, Span span) {
                const Row row = Format::row(block.tile(r, c), index);
                if (span.first == span.last) return Format::put(row, 0, FACE, value);
                if (span.first > 0) Format::put(row, 0, span.first, value);
                if (span.last < FACE) Format::put(row, span.last, FACE, value);
            });
        }
}

}  // namespace tw
