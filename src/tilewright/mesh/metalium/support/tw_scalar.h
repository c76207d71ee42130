// The primitives, for scalar code. Integers wrap. The C library's functions would not fit a kernel, so these
// are small ones of our own: exact, or right to a few units in the last place.
#include <cstdint>

namespace tw::scalar {

template <typename T>
constexpr bool is_float = std::is_floating_point_v<T>;

template <typename T>
constexpr auto to_unsigned(T a) {
    if constexpr (std::is_same_v<T, bool>) return a;
    else return std::make_unsigned_t<T>(a);
}

// The unsigned type that holds a float's bits, or in which an integer's arithmetic wraps.
template <typename T>
using Word = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

template <typename T>
using Arithmetic = std::conditional_t<is_float<T>, T, Word<T>>;

template <typename F>
constexpr Encoding encoding = sizeof(F) == 8 ? f64 : f32;

template <typename F>
constexpr Word<F> SIGN = encoding<F>.sign();

template <typename F>
constexpr F INFINITE = __builtin_inff();

template <typename F>
constexpr F NOT_A_NUMBER = __builtin_nanf("");

template <typename T>
constexpr bool is_nan(T a) {
    if constexpr (is_float<T>) return (bitcast<Word<T>>(a) & ~SIGN<T>) > encoding<T>.overflow();
    return false;
}

template <typename F>
constexpr bool is_negative(F a) { return bitcast<Word<F>>(a) & SIGN<F>; }

template <typename T> T neg(T a) { return -Arithmetic<T>(a); }
template <typename T> T add(T a, T b) { return Arithmetic<T>(a) + Arithmetic<T>(b); }
template <typename T> T sub(T a, T b) { return Arithmetic<T>(a) - Arithmetic<T>(b); }
template <typename T> T mul(T a, T b) { return Arithmetic<T>(a) * Arithmetic<T>(b); }
template <typename T> T min(T a, T b) { return is_nan(a) || b < a ? b : a; }
template <typename T> T max(T a, T b) { return is_nan(a) || a < b ? b : a; }
template <typename T> T minimum(T a, T b) { return is_nan(b) || b < a ? b : a; }
template <typename T> T maximum(T a, T b) { return is_nan(b) || a < b ? b : a; }

template <typename T>
T abs(T a) {
    if constexpr (is_float<T>) return bitcast<T>(bitcast<Word<T>>(a) & ~SIGN<T>);
    else return a < T(0) ? neg(a) : a;
}

template <typename T>
T div(T a, T b) {
    if constexpr (is_float<T>) return a / b;
    else return quotient(+a, +b);
}

template <typename T>
T shl(T a, T b) { return to_unsigned(b) < 8 * sizeof(T) ? Word<T>(a) << b : 0; }

template <typename T>
T shr(T a, T b) { return to_unsigned(b) < 8 * sizeof(T) ? a >> b : -(a < T(0)); }

template <typename T>
T mulhi(T a, T b) {
    if constexpr (sizeof(T) < 8) return uint64_t(a) * b >> (8 * sizeof(T));
    else {
        const uint64_t a0 = uint32_t(a), a1 = a >> 32, b0 = uint32_t(b), b1 = b >> 32;
        const uint64_t middle = a1 * b0 + (a0 * b0 >> 32);
        return a1 * b1 + (middle >> 32) + ((a0 * b1 + uint32_t(middle)) >> 32);
    }
}

template <typename F>
[[gnu::noinline]] F trunc(F a) {
    const Word<F> bits = bitcast<Word<F>>(a);
    constexpr int digits = encoding<F>.mantissa_bits;
    const int exponent = int((bits & ~SIGN<F>) >> digits) - encoding<F>.bias();
    if (exponent >= digits) return a;
    return bitcast<F>(bits & (exponent < 0 ? SIGN<F> : ~Word<F>(0) << (digits - exponent)));
}

template <typename F> F floor(F a) { return a < trunc(a) ? trunc(a) + F(-1) : trunc(a); }
template <typename F> F ceil(F a) { return -floor(-a); }

// A finite float that is not zero, with the leading one of its magnitude where a normal float has it.
template <typename F>
[[gnu::noinline]] Number normalized(F a) {
    Number number = number_of(a);
    while (!(number.magnitude >> encoding<F>.mantissa_bits)) number.magnitude <<= 1, number.exponent--;
    return number;
}

template <typename F>
[[gnu::noinline]] F scale(F a, int exponent) {
    Number number = number_of(a);
    number.exponent += exponent;
    return value_of<F>(number);
}

template <typename T>
[[gnu::noinline]] T rem(T a, T b) {
    if constexpr (!is_float<T>) return remainder(+a, +b);
    else {
        if (!(abs(a) < INFINITE<T> && T(0) < abs(b))) return NOT_A_NUMBER<T>;
        if (abs(a) < abs(b)) return a;
        Number rest = normalized(a);
        const Number divisor = normalized(b);
        for (;; rest.magnitude <<= 1, rest.exponent--) {
            if (rest.magnitude >= divisor.magnitude) rest.magnitude -= divisor.magnitude;
            if (rest.exponent == divisor.exponent) return value_of<T>(rest);
        }
    }
}

// Digit by digit, to two bits more than the type holds and a third that says whether any more would follow.
template <typename F>
[[gnu::noinline]] F sqrt(F a) {
    if (a < F(0)) return NOT_A_NUMBER<F>;
    if (!(F(0) < a && a < INFINITE<F>)) return a;
    constexpr int digits = encoding<F>.mantissa_bits;
    const Number number = normalized(a);
    const int exponent = number.exponent + digits;
    Word<F> rest = number.magnitude << (2 + (exponent & 1)), root = 0;
#pragma GCC unroll 0
    for (Word<F> bit = Word<F>(4) << digits; bit; bit >>= 1, rest <<= 1)
        if (rest >= 2 * root + bit) rest -= 2 * root + bit, root += bit;
    return value_of<F>({2 * root + (rest != 0), int16_t((exponent >> 1) - digits - 3), false});
}

template <typename F> F rsqrt(F a) { return F(1) / sqrt(a); }

// The coefficients `1 / k!`, or `1 / k` if not `Factorial`, for as many terms as the type needs.
template <typename F, bool Factorial>
struct Series {
    static constexpr int size = sizeof(F) == 8 ? (Factorial ? 18 : 22) : 11;
    F terms[size] = {1};

    constexpr Series() {
        long double divisor = 1;
        for (int k = 1; k < size; k++) terms[k] = 1 / (divisor = Factorial ? divisor * k : k);
    }
};

// The sum of `coefficient(first + step * k) * x^k`.
template <bool Factorial, typename F>
[[gnu::noinline]] F series(F x, int first, int step) {
    static constexpr Series<F, Factorial> table;
    F sum = 0;
#pragma GCC unroll 0
    for (int k = table.size - 1 - (table.size - 1 - first) % step; k >= first; k -= step) sum = sum * x + table.terms[k];
    return sum;
}

// The high part of ln 2 is so short that its product with an exponent is exact.
constexpr long double LN2 = 0.693147180559945309417232121458L, LN2_HIGH = 2839.0L / 4096, LOG2E = 1 / LN2;
constexpr long double HALF_PI = 1.570796326794896619231321691640L, ROOT_PI = 1.772453850905516027298167483341L;

// The nearest integer, for an exponent: far outside a float's range any will do.
template <typename F>
[[gnu::noinline]] int nearest(F a) {
    return tw::max(tw::min(convert<int32_t>(a + (is_negative(a) ? F(-0.5) : F(0.5))), 1200), -1200);
}

template <typename F>
[[gnu::noinline]] F exp(F a) {
    if (!(abs(a) < F(800))) return a < F(0) ? F(0) : a + INFINITE<F>;
    const int exponent = nearest(a * F(LOG2E));
    const F whole = convert<F>(-exponent);
    return scale(series<true>(a + whole * F(LN2_HIGH) + whole * F(LN2 - LN2_HIGH), 0, 1), exponent);
}

// 2^(high + low), where the sum would lose digits.
template <typename F>
[[gnu::noinline]] F exp2(F high, F low = 0) {
    const F sum = high + low;
    if (!(abs(sum) < F(1150))) return sum < F(0) ? F(0) : sum + INFINITE<F>;
    const int exponent = nearest(sum);
    return scale(series<true>((high + convert<F>(-exponent) + low) * F(LN2), 0, 1), exponent);
}

// log(a) = exponent * ln 2 + rest.
template <typename F>
struct Logarithm {
    F exponent, rest;
};

template <typename F>
[[gnu::noinline]] Logarithm<F> logarithm(F a) {
    if (!(F(0) < a && a < INFINITE<F>)) return {0, a < F(0) ? NOT_A_NUMBER<F> : a < F(1) ? -INFINITE<F> : a};
    const Number number = normalized(a);
    constexpr int digits = encoding<F>.mantissa_bits;
    const int exponent = number.exponent + digits + (number.magnitude >> (digits - 7) > 180);  // 181 / 128 is root 2.
    const F mantissa = scale(a, -exponent), ratio = (mantissa + F(-1)) / (mantissa + F(1));
    return {convert<F>(exponent), (ratio + ratio) * series<false>(ratio * ratio, 1, 2)};
}

template <typename F>
F log(F a) {
    const auto [exponent, rest] = logarithm(a);
    return exponent * F(LN2_HIGH) + (exponent * F(LN2 - LN2_HIGH) + rest);
}

template <typename F>
F log2(F a) {
    const auto [exponent, rest] = logarithm(a);
    return exponent + rest * F(LOG2E);
}

template <typename T>
[[gnu::noinline]] T repeated_product(T base, Word<T> count) {
    T product = 1;
    for (; count; count >>= 1, base = mul(base, base))
        if (count & 1) product = mul(product, base);
    return product;
}

template <typename T>
[[gnu::noinline]] T pow(T a, T b) {
    if constexpr (!is_float<T>) return b < T(0) && abs(a) != 1 ? 0 : repeated_product(a, b);
    else {
        const bool whole = trunc(b) == b, odd = whole && trunc(b * T(0.5)) != b * T(0.5);
        if (whole && !(b < T(0)) && b < T(17)) return repeated_product(a, nearest(b));
        if (a < T(0) && !whole && -INFINITE<T> < a) return NOT_A_NUMBER<T>;
        const auto [exponent, rest] = logarithm(abs(a));
        // The upper half of the digits of b, whose product with the exponent is exact.
        const T upper = abs(b) < T(4096) ? bitcast<T>(bitcast<Word<T>>(b) & ~Word<T>(0xfff)) : T(0);
        const T size = abs(a) == T(1)  ? T(1)
                       : upper == T(0) ? exp2(b * (exponent + rest * T(LOG2E)))
                                       : exp2(upper * exponent, (b + -upper) * exponent + b * rest * T(LOG2E));
        return odd && is_negative(a) ? -size : size;
    }
}

// The bits of 2 / pi, after 96 zeros. The table is cut to what the type's largest value needs.
template <typename F>
inline uint32_t two_over_pi(uint32_t bit) {
    static constexpr uint32_t narrow[] = {
        0, 0, 0, 0xa2f9836e, 0x4e441529, 0xfc2757d1, 0xf534ddc0, 0xdb629599, 0x3c439041, 0xfe5163ab, 0xdebbc561,
    };
    static constexpr uint32_t wide[] = {
        0, 0, 0, 0xa2f9836e, 0x4e441529, 0xfc2757d1, 0xf534ddc0, 0xdb629599, 0x3c439041, 0xfe5163ab, 0xdebbc561,
        0xb7246e3a, 0x424dd2e0, 0x06492eea, 0x09d1921c, 0xfe1deb1c, 0xb129a73e, 0xe88235f5, 0x2ebb4484, 0xe99c7026,
        0xb45f7e41, 0x3991d639, 0x835339f4, 0x9c845f8b, 0xbdf9283b, 0x1ff897ff, 0xde05980f, 0xef2f118b, 0x5a0a6d1f,
        0x6d367ecf, 0x27cb09b7, 0x4f463f66, 0x9e5fea2d, 0x7527bac7, 0xebe5f17b, 0x3d0739f7, 0x8a5292ea, 0x6bfb5fb1,
    };
    const uint32_t* words = (sizeof(F) == 8 ? wide : narrow) + bit / 32;
    return words[0] << bit % 32 | words[1] >> 1 >> (31 - bit % 32);
}

// sin(a + quarters * pi / 2) for a that is not negative. The reduction is Payne and Hanek's (1983): of the product
// with 2 / pi, only the two bits before the point and the 126 after it are computed.
template <typename F>
[[gnu::noinline]] F sine(F a, uint32_t quarters) {
    if (!(a < INFINITE<F>)) return NOT_A_NUMBER<F>;
    if (F(0.75) < a) {
        const Number number = normalized(a);
        uint64_t window[2] = {};
#pragma GCC unroll 0
        for (int word = 0; word < 4; word++)
            window[word / 2] = window[word / 2] << 32 | two_over_pi<F>(96 + number.exponent - 2 + 32 * word);
        const uint64_t turns = number.magnitude * window[0] + mulhi(number.magnitude, window[1]);
        quarters += (turns + (uint64_t(1) << 61)) >> 62;
        a = convert<F>(int64_t(turns << 2)) * F(HALF_PI / 0x1p64L);
    }
    const F value = quarters & 1 ? series<true>(-a * a, 0, 2) : a * series<true>(-a * a, 1, 2);
    return quarters & 2 ? -value : value;
}

template <typename F> F sin(F a) { return is_negative(a) ? -sine(-a, 0) : sine(a, 0); }
template <typename F> F cos(F a) { return sine(abs(a), 1); }

template <typename F>
[[gnu::noinline]] F tanh(F a) {
    const F twice = abs(a + a), grown = twice < F(0.5) ? twice * series<true>(twice, 1, 1) : exp(twice) + F(-1);
    const F size = F(40) < twice ? F(1) : grown / (grown + F(2));
    return is_negative(a) ? -size : size;
}

// Halving the angle twice leaves its tangent below 0.2.
template <typename F>
[[gnu::noinline]] F atan(F a) {
    const bool steep = F(1) < abs(a);
    F slope = steep ? F(1) / abs(a) : abs(a);
#pragma GCC unroll 0
    for (int halving = 0; halving < 2; halving++) slope = slope / (F(1) + sqrt(F(1) + slope * slope));
    const F angle = F(4) * slope * series<false>(-slope * slope, 1, 2), size = steep ? F(HALF_PI) + -angle : angle;
    return is_negative(a) ? -size : size;
}

// Abramowitz and Stegun's series 7.1.6 near zero, and their continued fraction 7.1.14 beyond.
template <typename F>
[[gnu::noinline]] F erf(F a) {
    const F size = abs(a), square = size * size, weight = exp(-square) * F(1 / ROOT_PI);
    const bool near = size < F(2);
    F sum = near ? F(1) : size;
#pragma GCC unroll 0
    for (int k = sizeof(F) == 8 ? 60 : 20; k > 0; k--) {
        const F term = convert<F>(k);
        sum = near ? F(1) + sum * square / (term + F(0.5)) : size + F(0.5) * term / sum;
    }
    const F value = near ? (size + size) * weight * sum : F(1) + -weight / sum;
    return is_negative(a) ? -value : value;
}

}  // namespace tw::scalar
