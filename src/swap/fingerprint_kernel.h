/* The kernel that fingerprints pieces, and the layout of its memory. It is PTX, so that building
 * needs no toolkit.
 *
 * A piece is divided into tiles, and a warp hashes one. Each of its lanes takes every 32nd pair of
 * 64-bit words, and sums (a + key_a) * (b + key_b) modulo 2^128, which is NH. It hashes the two
 * halves of that sum in the same way, with a key of its own, and the fingerprint is the sum of
 * those products. For a random key, each level maps two different inputs of one length to the same
 * value with a probability of at most 2^-64, so the whole does with at most 2^-63. */
#ifndef VRL_SWAP_FINGERPRINT_KERNEL_H
#define VRL_SWAP_FINGERPRINT_KERNEL_H

#include <stdint.h>

/* The PTX has these numbers too. */
#define TILE_LANES 32
#define LANE_PAIRS 512
#define TILE_BYTES (UINT64_C(16) * TILE_LANES * LANE_PAIRS)
#define PIECE_TILES 256
#define BLOCK_TILES 8
#define MAX_KERNEL_TASKS 2048

typedef struct fingerprint_key {
    uint64_t of_pair[LANE_PAIRS][2];
    uint64_t of_lane[PIECE_TILES * TILE_LANES][2];
} fingerprint_key;

/* One for each row of the grid. The results must be zero at the launch. */
typedef struct kernel_task {
    uint64_t address;
    uint64_t tiles;
    uint64_t limbs[4]; /* the sums of each 32 bits, so that atomic adds lose no carry */
    uint64_t nonzero_tiles;
    uint64_t done_tiles;
} kernel_task;

_Static_assert(sizeof(fingerprint_key) == 139264 && sizeof(kernel_task) == 64, "as in the PTX");

#define KERNEL_NAME "vramlet_fingerprint"
#define KERNEL_KEY_NAME "key"
#define KERNEL_TASKS_NAME "tasks"

/* clang-format off */
#define KERNEL_PTX \
    ".version 6.0\n" \
    ".target sm_50\n" \
    ".address_size 64\n" \
    ".visible .global .align 16 .b8 key[139264];\n" \
    ".visible .global .align 16 .b8 tasks[131072];\n" \
    ".visible .entry vramlet_fingerprint() {\n" \
    "  .reg .pred p;\n" \
    "  .reg .u32 thread, lane, tile, row, step, w0, w1, w2, w3, x0, x1, x2, x3;\n" \
    "  .reg .u64 task, at, tiles, t, keys, k, a, b, ka, kb, lo, hi, bits;\n" \
    "  mov.u32 thread, %tid.x;\n" \
    "  mov.u32 tile, %ctaid.x;\n" \
    "  mov.u32 row, %ctaid.y;\n" \
    "  mad.lo.u32 thread, tile, 256, thread;\n" \
    "  shr.u32 tile, thread, 5;\n" \
    "  and.b32 lane, thread, 31;\n" \
    "  mov.u64 task, tasks;\n" \
    "  mad.wide.u32 task, row, 64, task;\n" \
    "  ld.global.v2.u64 {at, tiles}, [task];\n" \
    "  cvt.u64.u32 t, tile;\n" \
    "  setp.ge.u64 p, t, tiles;\n" \
    "  @p ret;\n" \
    "  mad.wide.u32 at, tile, 262144, at;\n" \
    "  mad.wide.u32 at, lane, 16, at;\n" \
    "  mov.u64 keys, key;\n" \
    "  mov.u64 k, keys;\n" \
    "  mov.u64 lo, 0;\n" \
    "  mov.u64 hi, 0;\n" \
    "  mov.u64 bits, 0;\n" \
    "  mov.u32 step, 512;\n" \
    "NEXT_PAIR:\n" \
    "  ld.global.v2.u64 {a, b}, [at];\n" \
    "  ld.global.v2.u64 {ka, kb}, [k];\n" \
    "  or.b64 bits, bits, a;\n" \
    "  or.b64 bits, bits, b;\n" \
    "  add.u64 a, a, ka;\n" \
    "  add.u64 b, b, kb;\n" \
    "  mad.lo.cc.u64 lo, a, b, lo;\n" \
    "  madc.hi.u64 hi, a, b, hi;\n" \
    "  add.u64 at, at, 512;\n" \
    "  add.u64 k, k, 16;\n" \
    "  sub.u32 step, step, 1;\n" \
    "  setp.ne.u32 p, step, 0;\n" \
    "  @p bra NEXT_PAIR;\n" \
    "  mad.wide.u32 k, thread, 16, keys;\n" \
    "  ld.global.v2.u64 {ka, kb}, [k+8192];\n" \
    "  add.u64 a, lo, ka;\n" \
    "  add.u64 b, hi, kb;\n" \
    "  mul.lo.u64 lo, a, b;\n" \
    "  mul.hi.u64 hi, a, b;\n" \
    "  mov.b64 {w0, w1}, lo;\n" \
    "  mov.b64 {w2, w3}, hi;\n" \
    "  mov.u32 step, 16;\n" \
    "ADD_LANES:\n" \
    "  shfl.sync.bfly.b32 x0, w0, step, 31, -1;\n" \
    "  shfl.sync.bfly.b32 x1, w1, step, 31, -1;\n" \
    "  shfl.sync.bfly.b32 x2, w2, step, 31, -1;\n" \
    "  shfl.sync.bfly.b32 x3, w3, step, 31, -1;\n" \
    "  add.cc.u32 w0, w0, x0;\n" \
    "  addc.cc.u32 w1, w1, x1;\n" \
    "  addc.cc.u32 w2, w2, x2;\n" \
    "  addc.u32 w3, w3, x3;\n" \
    "  shr.u32 step, step, 1;\n" \
    "  setp.ne.u32 p, step, 0;\n" \
    "  @p bra ADD_LANES;\n" \
    "  setp.ne.u64 p, bits, 0;\n" \
    "  vote.sync.any.pred p, p, -1;\n" \
    "  selp.u64 bits, 1, 0, p;\n" \
    "  setp.ne.u32 p, lane, 0;\n" \
    "  @p ret;\n" \
    "  cvt.u64.u32 t, w0;\n" \
    "  red.global.add.u64 [task+16], t;\n" \
    "  cvt.u64.u32 t, w1;\n" \
    "  red.global.add.u64 [task+24], t;\n" \
    "  cvt.u64.u32 t, w2;\n" \
    "  red.global.add.u64 [task+32], t;\n" \
    "  cvt.u64.u32 t, w3;\n" \
    "  red.global.add.u64 [task+40], t;\n" \
    "  red.global.add.u64 [task+48], bits;\n" \
    "  red.global.add.u64 [task+56], 1;\n" \
    "  ret;\n" \
    "}\n"
/* clang-format on */

#endif
