// Routines for the vector unit, in SFPI. Its 32 lanes hold the even or the odd columns of four rows of a face, so
// vector `8 * face + 2 * group + parity` of a tile has rows `4 * group` to `4 * group + 3` of that face.
// Every routine takes and gives raw bits. The compiler records repeated instructions in the replay buffer, where a
// matmul or a transposition keeps its own. Fills, moves and spreads may run between those, so they repeat nothing.
#include <cstdint>

#ifdef TRISC_MATH
namespace tw {

using Lanes = sfpi::vUInt;
constexpr int VECTORS = 32;  // In a tile.
constexpr uint32_t SIGN_BIT = 0x80000000, ONE_BITS = 0x3f800000, INFINITY_BITS = 0x7f800000;

sfpi_inline sfpi::vFloat real(Lanes a) { return sfpi::as<sfpi::vFloat>(a); }
sfpi_inline sfpi::vInt whole(Lanes a) { return sfpi::as<sfpi::vInt>(a); }
sfpi_inline Lanes magnitude(Lanes a) { return sfpi::as<Lanes>(sfpi::setsgn(real(a), 0)); }
template <typename Vector>
sfpi_inline Lanes bits(Vector a) { return sfpi::as<Lanes>(a); }

// `then` where the top bit of `test` is set, and `otherwise` elsewhere.
sfpi_inline Lanes if_top(Lanes test, Lanes then, Lanes otherwise) {
    v_if (whole(test) < 0) { otherwise = then; }
    v_endif;
    return otherwise;
}

// These give their answer in the top bit.
sfpi_inline Lanes nonzero(Lanes a) { return a | (Lanes(0) - a); }
sfpi_inline Lanes is_nan(Lanes a) { return Lanes(INFINITY_BITS) - magnitude(a); }
sfpi_inline Lanes below(Lanes a, Lanes b) { return if_top(a ^ b, b, a - b); }
sfpi_inline Lanes less(Lanes a, Lanes b) { return if_top(a ^ b, a, a - b); }
sfpi_inline Lanes truth(Lanes test) { return if_top(test, ONE_BITS, 0); }

// Round a float's mantissa to nearest, ties to even, clearing its lowest bits. A NaN stays one.
template <unsigned Dropped>
sfpi_inline Lanes round_off(Lanes a) {
    const Lanes rounded = a + (a << (31 - Dropped) >> 31) + ((1u << (Dropped - 1)) - 1);
    return if_top(is_nan(a), 0x7fc00000, rounded >> Dropped << Dropped);
}

sfpi_inline Lanes same(Lanes a) { return a; }
sfpi_inline Lanes select(Lanes condition, Lanes a, Lanes b) { return if_top(Lanes(0) - magnitude(condition), a, b); }
sfpi_inline Lanes bit_and(Lanes a, Lanes b) { return a & b; }
sfpi_inline Lanes bit_or(Lanes a, Lanes b) { return a | b; }
sfpi_inline Lanes bit_xor(Lanes a, Lanes b) { return a ^ b; }

namespace i32 {

sfpi_inline Lanes neg(Lanes a) { return Lanes(0) - a; }
sfpi_inline Lanes abs(Lanes a) { return if_top(a, neg(a), a); }
sfpi_inline Lanes add(Lanes a, Lanes b) { return a + b; }
sfpi_inline Lanes sub(Lanes a, Lanes b) { return a - b; }
sfpi_inline Lanes min(Lanes a, Lanes b) { return if_top(less(a, b), a, b); }
sfpi_inline Lanes max(Lanes a, Lanes b) { return if_top(less(a, b), b, a); }
sfpi_inline Lanes minimum(Lanes a, Lanes b) { return min(a, b); }
sfpi_inline Lanes maximum(Lanes a, Lanes b) { return max(a, b); }
sfpi_inline Lanes umin(Lanes a, Lanes b) { return if_top(below(a, b), a, b); }
sfpi_inline Lanes umax(Lanes a, Lanes b) { return if_top(below(a, b), b, a); }
sfpi_inline Lanes shl(Lanes a, Lanes b) { return if_top(neg(b >> 5), 0, sfpi::shft(a, whole(b))); }
sfpi_inline Lanes ushr(Lanes a, Lanes b) { return if_top(neg(b >> 5), 0, sfpi::shft(a, whole(neg(b)))); }
sfpi_inline Lanes shr(Lanes a, Lanes b) { return ushr(a ^ neg(a >> 31), b) ^ neg(a >> 31); }
sfpi_inline Lanes eq(Lanes a, Lanes b) { return truth(~nonzero(a ^ b)); }
sfpi_inline Lanes ne(Lanes a, Lanes b) { return truth(nonzero(a ^ b)); }
sfpi_inline Lanes lt(Lanes a, Lanes b) { return truth(less(a, b)); }
sfpi_inline Lanes le(Lanes a, Lanes b) { return truth(~less(b, a)); }
sfpi_inline Lanes gt(Lanes a, Lanes b) { return lt(b, a); }
sfpi_inline Lanes ge(Lanes a, Lanes b) { return le(b, a); }
sfpi_inline Lanes ult(Lanes a, Lanes b) { return truth(below(a, b)); }
sfpi_inline Lanes ule(Lanes a, Lanes b) { return truth(~below(b, a)); }
sfpi_inline Lanes ugt(Lanes a, Lanes b) { return ult(b, a); }
sfpi_inline Lanes uge(Lanes a, Lanes b) { return ule(b, a); }

// Long multiplication, a bit at a time, keeping only the high word.
sfpi_inline Lanes umulhi(Lanes a, Lanes b) {
    Lanes high = 0;
#pragma GCC unroll 0
    for (int bit = 0; bit < 32; bit++) {
        const Lanes term = a & neg(b & 1);
        high = (high >> 1) + (term >> 1) + (high & term & 1);
        b = b >> 1;
    }
    return high;
}

// The hardware converts 31 bits. A larger value is halved first, keeping its last bit for the rounding.
sfpi_inline Lanes ucast(Lanes a) {
    const auto fitted = sfpi::as<sfpi::vSMag>(if_top(a, a >> 1 | (a & 1), a));
    return bits(sfpi::convert<sfpi::vFloat>(fitted, sfpi::RoundMode::Nearest)) + (a >> 31 << 23);
}

sfpi_inline Lanes cast(Lanes a) { return ucast(abs(a)) | (a >> 31 << 31); }

}  // namespace i32

namespace f32 {

sfpi_inline Lanes neg(Lanes a) { return a ^ SIGN_BIT; }
sfpi_inline Lanes abs(Lanes a) { return magnitude(a); }
sfpi_inline Lanes add(Lanes a, Lanes b) { return bits(real(a) + real(b)); }
sfpi_inline Lanes sub(Lanes a, Lanes b) { return bits(real(a) - real(b)); }
sfpi_inline Lanes mul(Lanes a, Lanes b) { return bits(real(a) * real(b)); }

// The hardware orders floats by sign and magnitude, so a NaN counts as beyond the infinity of its sign.
sfpi_inline Lanes min(Lanes a, Lanes b) { return bits(sfpi::min(real(a), real(b))); }
sfpi_inline Lanes max(Lanes a, Lanes b) { return bits(sfpi::max(real(a), real(b))); }
sfpi_inline Lanes unordered(Lanes a, Lanes b) { return is_nan(a) | is_nan(b); }
sfpi_inline Lanes minimum(Lanes a, Lanes b) { return if_top(unordered(a, b), 0x7fc00000, min(a, b)); }
sfpi_inline Lanes maximum(Lanes a, Lanes b) { return if_top(unordered(a, b), 0x7fc00000, max(a, b)); }

// Integers in the order of the floats, with both zeros at 0. Subtracting the floats would fail on infinities.
sfpi_inline Lanes rank(Lanes a) { return if_top(a, Lanes(SIGN_BIT) - a, a); }
sfpi_inline Lanes differ(Lanes a, Lanes b) { return nonzero(rank(a) ^ rank(b)) | is_nan(a); }
sfpi_inline Lanes eq(Lanes a, Lanes b) { return truth(~differ(a, b)); }
sfpi_inline Lanes ne(Lanes a, Lanes b) { return truth(differ(a, b)); }
sfpi_inline Lanes lt(Lanes a, Lanes b) { return truth(~unordered(a, b) & less(rank(a), rank(b))); }
sfpi_inline Lanes le(Lanes a, Lanes b) { return truth(~(unordered(a, b) | less(rank(b), rank(a)))); }
sfpi_inline Lanes gt(Lanes a, Lanes b) { return lt(b, a); }
sfpi_inline Lanes ge(Lanes a, Lanes b) { return le(b, a); }

// The whole part of a float's magnitude, or `most` if that needs more than `Digits` bits.
template <int Digits>
sfpi_inline Lanes whole_part(Lanes a, Lanes most) {
    const sfpi::vInt exponent = sfpi::exexp(real(a));
    const Lanes shifted = sfpi::shft(bits(sfpi::exman(real(a), sfpi::MantissaMode::WithUnitBit)), exponent - 23);
    return if_top(bits(exponent - Digits), if_top(bits(exponent), 0, shifted), most);
}

sfpi_inline Lanes cast(Lanes a) {
    const Lanes size = whole_part<31>(a, (a >> 31) + (SIGN_BIT - 1));
    return if_top(a, i32::neg(size), size);
}

sfpi_inline Lanes cast_to_unsigned(Lanes a) { return if_top(a, 0, whole_part<32>(a, ~0u)); }
sfpi_inline Lanes round_bf16(Lanes a) { return round_off<16>(a); }

// Below 2^-14, fp16 has steps of 2^-24, which is the step of an fp32 near one half.
sfpi_inline Lanes round_fp16(Lanes a) {
    const Lanes size = magnitude(a), half = 0x3f000000;
    Lanes rounded = if_top(size - 0x38800000, sub(add(size, half), half), round_off<13>(size));
    rounded = if_top(Lanes(0x477fe000) - rounded, max(rounded, INFINITY_BITS), rounded);
    return bits(sfpi::copysgn(real(rounded), real(a)));
}

}  // namespace f32

sfpi_inline Lanes load(int vector) {
    if constexpr (DST_ACCUM_MODE) return sfpi::dst_reg[vector];
    else return bits(sfpi::vFloat(sfpi::dst_reg[vector]));
}

sfpi_inline void store(int vector, Lanes value) {
    if constexpr (DST_ACCUM_MODE) sfpi::dst_reg[vector] = value;
    else sfpi::dst_reg[vector] = real(value);
}

// A store into 16-bit registers truncates, so a value that was computed is rounded first.
sfpi_inline Lanes settle(Lanes value) { return DST_ACCUM_MODE ? value : round_off<16>(value); }

// An operand is a register, or the bits of a constant.
template <uint32_t First, uint32_t Tiles>
sfpi_inline Register<First, Tiles> prepare(Register<First, Tiles> operand) { return operand; }
sfpi_inline Lanes prepare(uint32_t constant) { return constant; }

template <uint32_t First, uint32_t Tiles>
sfpi_inline Lanes current(Register<First, Tiles>) { return load(First * VECTORS); }
sfpi_inline Lanes current(Lanes constant) { return constant; }

template <auto Routine, uint32_t First, uint32_t Tiles, typename... Operands>
sfpi_inline void each_vector(Register<First, Tiles>, Operands... operands) {
#pragma GCC unroll 0
    for (uint32_t vector = 0; vector < Tiles * VECTORS; vector++) {
        store(First * VECTORS, settle(Routine(current(operands)...)));
        sfpi::dst_reg++;
    }
}

template <auto Routine, typename Result, typename... Operands>
TW_SHARED void map(Result result, Operands... operands) {
    _llk_math_eltwise_sfpu_start_(0);
    each_vector<Routine>(result, prepare(operands)...);
    _llk_math_eltwise_sfpu_done_();
}

// The even and odd columns of a tile's top faces are its vectors 0, 1, 8 and 9. Run `Step` at each of those.
template <auto Step>
sfpi_inline void each_strip_down(uint32_t tile) {
    _llk_math_eltwise_sfpu_start_(tile);
#pragma GCC unroll 0
    for (int vector = 0; vector < 10; vector++) {
        if (vector % 8 < 2) Step();
        sfpi::dst_reg++;
    }
    _llk_math_eltwise_sfpu_done_();
}

// Each four rows of a tile start at an even vector of a left face. Run `Step` at each of those.
template <auto Step>
sfpi_inline void each_strip_across(uint32_t tile) {
    _llk_math_eltwise_sfpu_start_(tile);
#pragma GCC unroll 0
    for (int group = 0; group < 12; group++) {
        if (group / 4 != 1) Step();
        sfpi::dst_reg += 2;
    }
    _llk_math_eltwise_sfpu_done_();
}

// Combine each eight lanes, leaving the result in all of them.
template <auto Routine>
sfpi_inline Lanes across_lanes(Lanes total) {
    Lanes turned = total;
#pragma GCC unroll 0
    for (int turn = 1; turn < 8; turn++) {
        turned = Lanes(sfpi::subvec_shflror1(turned));
        total = Routine(total, turned);
    }
    return total;
}

sfpi_inline void spread_strip_down() {
    Lanes first = load(0), second = first, third = first, fourth = first;
    sfpi::subvec_transp(first, second, third, fourth);
    store(0, first), store(2, first), store(4, first), store(6, first);
    store(16, first), store(18, first), store(20, first), store(22, first);
}

sfpi_inline void spread_strip_across() {
    const Lanes column = bits(sfpi::vInt(sfpi::vConstTileId)) & 14;
    const Lanes first = across_lanes<bit_or>(if_top(column - 1, load(0), 0));
    store(0, first), store(1, first), store(8, first), store(9, first);
}

template <auto Routine>
sfpi_inline Lanes four(int vector, int near, int far) {
    const Lanes pair = Routine(load(vector), load(vector + near));
    return Routine(pair, Routine(load(vector + far), load(vector + far + near)));
}

template <auto Routine>
sfpi_inline void collapse_strip_down() {
    Lanes first = Routine(four<Routine>(0, 2, 4), four<Routine>(16, 2, 4)), second = first, third = first, fourth = first;
    sfpi::subvec_transp(first, second, third, fourth);
    store(0, settle(Routine(Routine(first, second), Routine(third, fourth))));
}

template <auto Routine>
sfpi_inline void collapse_strip_across() { store(0, settle(across_lanes<Routine>(four<Routine>(0, 1, 8)))); }

// Set to `value` the elements of a tile with `Down * row + Across * column >= room`. Each step is -1, 0 or 1.
template <int Down, int Across>
TW_SHARED void mask(uint32_t tile, int64_t room, uint32_t value) {
    if (room > 31 * ((Down > 0) + (Across > 0))) return;
    const int32_t limit = room < -62 ? -62 : int32_t(room);
    _llk_math_eltwise_sfpu_start_(tile);
    const Lanes lane = bits(sfpi::vInt(sfpi::vConstTileId)), row = lane >> 4, column = lane & 14, other = settle(value);
    Lanes place = Down > 0 ? row : Down < 0 ? i32::neg(row) : Lanes(0);
    if constexpr (Across != 0) place = Across > 0 ? place + column : place - column;
#pragma GCC unroll 0
    for (int vector = 0; vector < VECTORS; vector++) {
        const int32_t first = Down * ((vector & 16) + 2 * (vector & 6)) + Across * (2 * (vector & 8) + (vector & 1));
        // With no step the test is the same in every lane, which the vendor's compiler crashes on.
        if constexpr (Down == 0 && Across == 0) store(0, other);
        else store(0, if_top(place + Lanes(uint32_t(first - limit)), load(0), other));
        sfpi::dst_reg++;
    }
    _llk_math_eltwise_sfpu_done_();
}

TW_SHARED void spread_down(uint32_t tile) { each_strip_down<spread_strip_down>(tile); }
TW_SHARED void spread_across(uint32_t tile) { each_strip_across<spread_strip_across>(tile); }

template <auto Routine>
TW_SHARED void collapse_down(uint32_t tile) { each_strip_down<collapse_strip_down<Routine>>(tile); }

template <auto Routine>
TW_SHARED void collapse_across(uint32_t tile) { each_strip_across<collapse_strip_across<Routine>>(tile); }

}  // namespace tw
#endif
