// The order in which the fused strategy stores a weight matrix.
//
// Both dimensions are padded to TILE_WIDTH. The matrix is a C-ordered grid of 16 x 16 blocks, and a
// block is a swizzled grid of 2 x 2 submatrices, each one Vec4. A warp then reads a block with two
// coalesced, conflict-free loads, whether it needs the matrix or its transpose.
#include "common.cuh"

constexpr int TILE_WIDTH = 32;
constexpr int WEIGHT_BLOCK_SIZE = 256;

DEVICE int get_weight_offset(int input, int output, int output_width) {
  const int block = input / 16 * (round_up(output_width, TILE_WIDTH) / 16) + output / 16;
  const int line = input / 2 % 2 * 4 + output / 4 % 4;
  const int vector = (output / 2 % 2 * 4 + input / 4 % 4) ^ line;
  return block * WEIGHT_BLOCK_SIZE + line * 32 + vector * 4 + input % 2 * 2 + output % 2;
}
