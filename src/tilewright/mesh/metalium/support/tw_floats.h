// Conversions between floating-point types and integers, in integer arithmetic. They round to nearest, ties to even.
#include <cstdint>

namespace tw {

template <typename To, typename From>
constexpr To bitcast(From value) { return __builtin_bit_cast(To, value); }

struct Encoding {
    uint8_t exponent_bits, mantissa_bits;
    bool has_infinity = true;

    constexpr int bias() const { return (1 << (exponent_bits - 1)) - 1; }
    constexpr uint64_t sign() const { return uint64_t(1) << (exponent_bits + mantissa_bits); }
    // The least magnitude that is not finite: infinity, or NaN in a type without one.
    constexpr uint64_t overflow() const { return sign() - (has_infinity ? uint64_t(1) << mantissa_bits : 1); }
};

constexpr Encoding f64{11, 52}, f32{8, 23}, f16{5, 10}, bf16{8, 7}, f8e5m2{5, 2}, f8e4m3{4, 3, false};

// The value `magnitude * 2^exponent`, with a sign.
struct Number {
    uint64_t magnitude;
    int16_t exponent;
    bool negative, nan = false;
};

constexpr int16_t INFINITE_EXPONENT = 4096;

[[gnu::noinline]] inline Number decode(Encoding type, uint64_t bits) {
    const bool negative = bits & type.sign();
    const uint64_t size = bits & (type.sign() - 1), one = uint64_t(1) << type.mantissa_bits;
    if (size >= type.overflow()) return {1, INFINITE_EXPONENT, negative, size > type.overflow() || !type.has_infinity};
    const int field = size >> type.mantissa_bits;
    const int16_t exponent = (field ? field : 1) - type.bias() - type.mantissa_bits;
    return {(size & (one - 1)) | (field ? one : 0), exponent, negative};
}

[[gnu::noinline]] inline uint64_t encode(Encoding type, Number number) {
    const uint64_t sign = number.negative ? type.sign() : 0;
    if (number.nan) return sign | type.overflow() | uint64_t(1) << (type.mantissa_bits - 1);
    if (!number.magnitude) return sign;
    const int zeros = __builtin_clzll(number.magnitude);
    const uint64_t top = number.magnitude << zeros;
    const int field = number.exponent + 63 - zeros + type.bias();
    if (field >> type.exponent_bits > 0) return sign | type.overflow();
    const int dropped = 63 - type.mantissa_bits + (field < 1 ? 1 - field : 0);
    if (dropped > 64) return sign;
    // Adding the leading one raises the exponent field by one, and so does a carry out of the mantissa.
    uint64_t size = (uint64_t(field < 1 ? 0 : field - 1) << type.mantissa_bits) + (top >> 1 >> (dropped - 1));
    size += (top << (64 - dropped) | (size & 1)) > uint64_t(1) << 63;
    return sign | (size < type.overflow() ? size : type.overflow());
}

template <typename T>
inline Number number_of(T value) {
    if constexpr (std::is_same_v<T, float>) return decode(f32, bitcast<uint32_t>(value));
    else if constexpr (std::is_same_v<T, double>) return decode(f64, bitcast<uint64_t>(value));
    else if constexpr (std::is_unsigned_v<T>) return {value, 0, false};
    else return {value < 0 ? -uint64_t(value) : uint64_t(value), 0, value < 0};
}

// A float is rounded. An integer is truncated, saturates, and is zero for a NaN.
template <typename T>
inline T value_of(Number number) {
    if constexpr (std::is_same_v<T, float>) return bitcast<float>(uint32_t(encode(f32, number)));
    else if constexpr (std::is_same_v<T, double>) return bitcast<double>(encode(f64, number));
    else {
        if (number.nan || !number.magnitude || number.exponent < -63) return 0;
        const uint64_t most = ~uint64_t(0) >> (64 - 8 * sizeof(T) + std::is_signed_v<T>);
        const uint64_t limit = !number.negative ? most : std::is_signed_v<T> ? most + 1 : 0;
        const uint64_t size = number.exponent > __builtin_clzll(number.magnitude) ? limit
                              : number.exponent < 0 ? min(number.magnitude >> -number.exponent, limit)
                                                    : min(number.magnitude << number.exponent, limit);
        return number.negative ? -size : size;
    }
}

// Out of line, because the compiler gives every `Number` that a function passes its own place on a small stack.
template <typename To, typename From>
[[gnu::noinline]] To through_number(From value) { return value_of<To>(number_of(value)); }

template <typename To, typename From>
inline To convert(From value) {
    if constexpr (std::is_same_v<To, From>) return value;
    else if constexpr (std::is_same_v<To, bool>) return value != From(0);
    else if constexpr (std::is_same_v<From, bool>) return value ? To(1) : To(0);
    else if constexpr (std::is_integral_v<To> && std::is_integral_v<From>) return To(value);
    else return through_number<To>(value);
}

// A float narrower than 32 bits is held in a `float`. These pass between that and its own bits.
template <const Encoding& Type>
[[gnu::noinline]] float widen(uint16_t bits) { return value_of<float>(decode(Type, bits)); }

template <const Encoding& Type>
[[gnu::noinline]] uint16_t narrow(float value) { return encode(Type, number_of(value)); }

template <>
inline float widen<bf16>(uint16_t bits) { return bitcast<float>(uint32_t(bits) << 16); }

template <>
inline uint16_t narrow<bf16>(float value) {
    const uint32_t bits = bitcast<uint32_t>(value);
    if (bits << 1 > 0xff000000) return bits >> 16 | (bits & 0x7f0000 ? 0 : 0x40);
    return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

template <const Encoding& Type>
inline float round_to(float value) { return widen<Type>(narrow<Type>(value)); }

}  // namespace tw
