/* What each operation computes. A value is held in 64 bits, sign-extended from its width; a float is its bits. */
#pragma once
#include <math.h>
#include <stdint.h>
#include <string.h>

#include "fabric.h"

static inline int64_t tw_wrap(uint64_t value, int bits) { return (int64_t)(value << (64 - bits)) >> (64 - bits); }

static inline double tw_real(int64_t word, int bits) {
    int32_t low = (int32_t)word;
    float narrow;
    double wide;
    memcpy(&narrow, &low, 4), memcpy(&wide, &word, 8);
    return bits == 32 ? narrow : wide;
}

static inline int64_t tw_word(double wide, int bits) {
    float narrow = (float)wide;
    int32_t low;
    int64_t word;
    memcpy(&low, &narrow, 4), memcpy(&word, &wide, 8);
    return bits == 32 ? low : word;
}

#define TW_CALL(name, ...) tw_word(bits == 32 ? name##f(__VA_ARGS__) : name(__VA_ARGS__), bits)

static inline __attribute__((always_inline)) int64_t tw_apply(int code, int bits, int64_t a, int64_t b, int64_t p) {
    uint64_t ua = (uint64_t)a << (64 - bits) >> (64 - bits), ub = (uint64_t)b << (64 - bits) >> (64 - bits);
    double x = tw_real(a, bits), y = tw_real(b, bits);
    int inside = b >= 0 && b < bits;
    switch (code) {
    case TW_PASS: return tw_wrap(ua, bits);
    case TW_SELECT: return p & 1 ? a : b;
    case TW_ADD: return tw_wrap(ua + ub, bits);
    case TW_SUB: return tw_wrap(ua - ub, bits);
    case TW_MUL: return tw_wrap(ua * ub, bits);
    case TW_AND: return a & b;
    case TW_OR: return a | b;
    case TW_XOR: return a ^ b;
    case TW_SHL: return inside ? tw_wrap(ua << b, bits) : 0;
    case TW_SHR: return a >> (inside ? b : 63);
    case TW_USHR: return inside ? tw_wrap(ua >> b, bits) : 0;
    case TW_EQ: return a == b;
    case TW_LT: return a < b;
    case TW_ULT: return ua < ub;
    case TW_MIN: return a < b ? a : b;
    case TW_MAX: return a < b ? b : a;
    case TW_UMIN: return ua < ub ? a : b;
    case TW_UMAX: return ua < ub ? b : a;
    case TW_DIV: return b == 0 ? 0 : b == -1 ? tw_wrap(-ua, bits) : a / b;
    case TW_REM: return b == 0 || b == -1 ? 0 : a % b;
    case TW_UDIV: return ub ? tw_wrap(ua / ub, bits) : 0;
    case TW_UREM: return ub ? tw_wrap(ua % ub, bits) : 0;
    case TW_FADD: return tw_word(x + y, bits);
    case TW_FSUB: return tw_word(x - y, bits);
    case TW_FMUL: return tw_word(x * y, bits);
    case TW_FDIV: return tw_word(x / y, bits);
    case TW_FEQ: return x == y;
    case TW_FLT: return x < y;
    case TW_FLE: return x <= y;
    case TW_FMIN: return y != y || x <= y ? a : b;
    case TW_FMAX: return y != y || x >= y ? a : b;
    case TW_ITOF: return tw_word(bits == 32 ? (float)a : (double)a, bits);
    case TW_UTOF: return tw_word(bits == 32 ? (float)(uint64_t)a : (double)(uint64_t)a, bits);
    case TW_FTOU:
        if (x >= 0x1p63 && x < 0x1p64) return (int64_t)(uint64_t)x;
        /* falls through */
    case TW_FTOI: return fabs(x) < 0x1p63 ? (int64_t)x : INT64_MIN;
    case TW_FCAST: return tw_word(tw_real(a, 96 - bits), bits);
    case TW_FSQRT: return TW_CALL(sqrt, x);
    case TW_FFLOOR: return TW_CALL(floor, x);
    case TW_FCEIL: return TW_CALL(ceil, x);
    case TW_FTRUNC: return TW_CALL(trunc, x);
    case TW_FREM: return TW_CALL(fmod, x, y);
    case TW_FPOW: return TW_CALL(pow, x, y);
    case TW_FEXP: return TW_CALL(exp, x);
    case TW_FEXP2: return TW_CALL(exp2, x);
    case TW_FLOG: return TW_CALL(log, x);
    case TW_FLOG2: return TW_CALL(log2, x);
    case TW_FSIN: return TW_CALL(sin, x);
    case TW_FCOS: return TW_CALL(cos, x);
    case TW_FTANH: return TW_CALL(tanh, x);
    case TW_FATAN: return TW_CALL(atan, x);
    case TW_FERF: return TW_CALL(erf, x);
    }
    return 0;
}
