// Index arithmetic, for every processor. A division by zero gives zero.
#include <cstdint>
#include <type_traits>

namespace tw {

template <typename A, typename B>
constexpr auto min(A a, B b) { return a < b ? a : b; }

template <typename A, typename B>
constexpr auto max(A a, B b) { return a < b ? b : a; }

// Zero, as a loop's start. The compiler copies the body of a loop that it knows to be short, whatever a pragma says,
// and nested loops then multiply a kernel's size.
inline int32_t start() {
    int32_t zero = 0;
    asm("" : "+r"(zero));
    return zero;
}

// Long division. The compiler's own 64-bit routines take over a kilobyte each.
[[gnu::noinline]] inline uint64_t long_divide(uint64_t a, uint64_t b) {
    if (!((a | b) >> 32)) return uint32_t(a) / uint32_t(b);
    uint64_t rest = 0;
#pragma GCC unroll 0
    for (int bit = 0; bit < 64; bit++) {
        const bool carry = rest >> 63;
        rest = rest << 1 | a >> 63;
        a <<= 1;
        if (carry || rest >= b) rest -= b, a |= 1;
    }
    return a;
}

template <typename A, typename B, typename Int = std::common_type_t<A, B>>
inline Int quotient(A a, B b) {
    using Unsigned = std::make_unsigned_t<Int>;
    const bool a_negative = Int(a) < Int(0), b_negative = Int(b) < Int(0);
    const Unsigned dividend = a_negative ? -Unsigned(a) : Unsigned(a), divisor = b_negative ? -Unsigned(b) : Unsigned(b);
    if (!divisor) return 0;
    const Unsigned size = sizeof(Int) > 4 ? long_divide(dividend, divisor) : dividend / divisor;
    return a_negative != b_negative ? -size : size;
}

template <typename A, typename B, typename Int = std::common_type_t<A, B>>
inline Int remainder(A a, B b) {
    using Unsigned = std::make_unsigned_t<Int>;
    return b ? Unsigned(a) - Unsigned(b) * Unsigned(quotient(a, b)) : 0;
}

// A run-time argument. A 64-bit one takes two words, the low one first.
template <typename Int = int32_t>
inline Int argument(int index) {
    const uint64_t low = get_common_arg_val<uint32_t>(index);
    if constexpr (sizeof(Int) > 4) return low | uint64_t(get_common_arg_val<uint32_t>(index + 1)) << 32;
    return low;
}

}  // namespace tw
