// The vendor's compute API, and what the destination registers look like to a sweep.
#include <cstdint>

#if defined(TW_TTSIM) && defined(ARCH_WORMHOLE)
// After unpacking to the destination registers, the vendor's library issues a dummy UNPACR to work round a bug in the
// silicon (TEN-3868). ttsim rejects that instruction, and has no such bug.
#include "ckernel_ops.h"
#undef TT_UNPACR
#define TT_UNPACR(...) ((void)0)
#endif

#if defined(TW_TTSIM) && defined(ARCH_BLACKHOLE) && defined(TRISC_MATH)
// ttsim rejects SFPGT and SFPLE on a constant register, though they only read it. Or each operand of a float
// comparison with itself, so that the compiler first copies it to an ordinary register.
#include "tensix_builtins.h"
#define TW_COPIED(vector, mode) ({ auto same = (vector); if ((mode) >> 4 >= 2) same = __builtin_rvtt_sfpor(same, same); same; })
#define __builtin_rvtt_sfpxcmp(a, b, mode) __builtin_rvtt_sfpxcmp(TW_COPIED(a, mode), TW_COPIED(b, mode), mode)
#endif

#define INP_FLOAT32 1  // The vendor's erf is otherwise only as accurate as bf16.

#include "api/compute/common.h"
#include "api/compute/compute_kernel_hw_startup.h"
#include "api/compute/eltwise_binary.h"
#include "api/compute/matmul.h"
#include "api/compute/tile_move_copy.h"
#include "api/compute/transpose.h"
#ifdef TRISC_MATH
#include "llk_math_eltwise_unary_sfpu_macros.h"
#endif

namespace tw {

// A sub-block of `Tiles` destination tiles, from tile `First` on.
template <uint32_t First, uint32_t Tiles>
struct Register {
    constexpr uint32_t operator[](uint32_t tile) const { return First + tile; }
};

// The vendor's calls are always inlined, at up to 400 bytes each. A kernel shares one copy of these.
#define TW_SHARED [[gnu::noinline, gnu::noclone]] inline

TW_SHARED void setup_copy(uint32_t buffer) {
    reconfig_data_format(buffer, buffer);
    copy_init(buffer);
}

TW_SHARED void setup_transpose(uint32_t buffer) {
    reconfig_data_format(buffer, buffer);
    transpose_init(buffer);
}

// For sub-blocks of `Height` x `Width` tiles, where the rows of `Lhs` are `Pitch` tiles apart.
template <uint32_t Lhs, uint32_t Rhs, bool Transpose, uint32_t Width, uint32_t Height, uint32_t Pitch>
TW_SHARED void setup_matmul() {
    reconfig_data_format<SrcOrder::Reverse>(Lhs, Rhs);
    matmul_block_init(Lhs, Rhs, Transpose, Width, Height, Pitch);
}

// An element-wise operation of the matrix unit, on tiles `i` and `j` of two buffers.
#define TW_PAIR(name)                                                                         \
    TW_SHARED void setup_##name##_pair(uint32_t a, uint32_t b) {                              \
        reconfig_data_format(a, b);                                                           \
        name##_init(a, b);                                                                    \
    }                                                                                         \
    TW_SHARED void name##_pair(uint32_t a, uint32_t b, uint32_t i, uint32_t j, uint32_t to) { \
        name##_tiles(a, b, i, j, to);                                                         \
    }
TW_PAIR(add)
TW_PAIR(sub)
TW_PAIR(mul)

TW_SHARED void setup_vector() { MATH(SFPU_UNARY_INIT(unused)); }

TW_SHARED void setup_pack(uint32_t buffer, bool accumulate) {
    pack_reconfig_data_format(buffer);
    pack_reconfig_l1_acc(accumulate);
}

TW_SHARED void copy(uint32_t buffer, uint32_t tile, uint32_t target) { copy_tile(buffer, tile, target); }
TW_SHARED void transpose(uint32_t buffer, uint32_t tile, uint32_t target) { transpose_tile(buffer, tile, target); }
TW_SHARED void pack(uint32_t source, uint32_t buffer, uint32_t tile) { pack_tile<true>(source, buffer, tile); }

// A section takes the destination registers, hands them to the packer, and has the packer clear them.
TW_SHARED void acquire() { tile_regs_acquire(); }

TW_SHARED void hand_over() {
    tile_regs_commit();
    tile_regs_wait();
}

TW_SHARED void release() { tile_regs_release(); }

#ifdef TW_WOLFPINE
// wolfpine's packer cannot add to L1. There, a product starts from the tile that it would have been added to.
TW_SHARED void reload(uint32_t buffer, uint32_t tile, uint32_t target) {
    pack_reconfig_l1_acc(0);
    PACK((tensix_sync(), mailbox_write(ThreadId::UnpackThreadId, get_local_cb_interface(buffer).fifo_wr_ptr)));
    UNPACK(auto& front = get_local_cb_interface(buffer).fifo_rd_ptr; const uint32_t saved = front);
    UNPACK(front = mailbox_read(ThreadId::PackThreadId));
    setup_copy(buffer);
    copy(buffer, tile, target);
    UNPACK(front = saved);
}
#endif

// Let the unpacker wait until all that was packed is in L1.
TW_SHARED void fence(uint32_t buffer, uint32_t tiles) {
    cb_reserve_back(buffer, tiles);
    cb_push_back(buffer, tiles);
    cb_wait_front(buffer, tiles);
    cb_pop_front(buffer, tiles);
}

}  // namespace tw
