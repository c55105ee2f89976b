// The product of a tile of rows in shared memory with a weight matrix or its transpose.
//
// A work item is 16 target units of ROW_GROUPS x 8 rows. Its warp streams the weights from L2. The
// terms of a sum are added in the same order for any tile size, so the result's bits do not depend
// on it.
#include "mma.cuh"
#include "weight_layout.cuh"

#if __CUDA_ARCH__ >= 1200
constexpr bool HAS_TALL_ITEMS = !HAS_EMBEDDING;  // both together would spill registers
#else
constexpr bool HAS_TALL_ITEMS = true;
#endif

// A stride of 16 modulo 32 makes the Vec4 loads free of bank conflicts.
DEVICE int get_tile_stride(int width) { return round_up(width, TILE_WIDTH) + 16; }

// Maps a column of the mma's B operand to a row of the tile, so as to halve store conflicts.
DEVICE int get_row_of_column(int column) { return column ^ (column >> 1 & 1); }

struct TileProduct {
  const Real* source;  // in shared memory, zero-padded to a multiple of MMA_DEPTH columns
  const Real* weights;
  int source_width, target_width, row_count;
};

// A thread's results: units `unit` and `unit + 1` of 2 * ROW_GROUPS rows.
template <int ROW_GROUPS>
struct WorkItem {
  static constexpr int SIZE = 4 * ROW_GROUPS;
  int first_row, unit;
  float sums[ROW_GROUPS][4];

  // Calls `body(row, first_sum, second_sum)` for each row.
  template <class Body>
  DEVICE void for_each_row(Body body) {
    UNROLL for (int i = 0; i < ROW_GROUPS; i++) {
      UNROLL for (int j = 0; j < 2; j++) {
        const int row = first_row + 8 * i + get_row_of_column(threadIdx.x % 4 * 2 + j);
        body(row, sums[i][j], sums[i][2 + j]);
      }
    }
  }
};

template <bool IS_FORWARD, int ROW_GROUPS>
DEVICE void accumulate_item(const TileProduct& product, WorkItem<ROW_GROUPS>& item) {
  // STAGE_COUNT stages of weights are in flight. The products of a stage are independent, which
  // hides the tensor cores' latency.
  constexpr int STAGE_CHUNKS = ROW_GROUPS == 1 ? 2 : 1, STAGE_COUNT = ROW_GROUPS == 2 ? 3 : 2;
  constexpr int CHUNKS_IN_FLIGHT = STAGE_COUNT * STAGE_CHUNKS;
  const int chunk_count = ceil_div(product.source_width, MMA_DEPTH), term = threadIdx.x % 4 * 4;
  const int output_width = IS_FORWARD ? product.target_width : product.source_width;
  const int chunk_stride = IS_FORWARD ? get_weight_offset(16, 0, output_width) : WEIGHT_BLOCK_SIZE;
  int offsets[2];
  UNROLL for (int i = 0; i < 2; i++) {
    offsets[i] = IS_FORWARD ? get_weight_offset(term + 2 * i, item.unit, output_width)
                            : get_weight_offset(item.unit, term + 2 * i, output_width);
  }
  Vec4 stages[STAGE_COUNT][STAGE_CHUNKS][2] = {};
  const auto load_stage = [&](int stage, int first_chunk) {
    if (first_chunk >= chunk_count) return;
    UNROLL for (int c = 0; c < STAGE_CHUNKS; c++) {
      const Real* block = product.weights + (first_chunk + c) * chunk_stride;
      UNROLL for (int i = 0; i < 2; i++) stages[stage][c][i] = as_vector<4>(block + offsets[i]);
    }
  };
  UNROLL for (int stage = 0; stage < STAGE_COUNT; stage++) load_stage(stage, stage * STAGE_CHUNKS);

  const int stride = get_tile_stride(product.source_width);
  const Real* source =
      product.source + (item.first_row + get_row_of_column(get_lane_index() / 4)) * stride + term;
  NO_UNROLL for (int first_chunk = 0; first_chunk < chunk_count; first_chunk += CHUNKS_IN_FLIGHT) {
    UNROLL for (int stage = 0; stage < STAGE_COUNT; stage++) {
      const int stage_chunk = first_chunk + stage * STAGE_CHUNKS;
      if (stage_chunk >= chunk_count) break;
      UNROLL for (int c = 0; c < STAGE_CHUNKS; c++) {
        constexpr int NEXT_TERM = IS_FORWARD ? 2 : 1, NEXT_UNIT = 3 - NEXT_TERM;
        const Vec4 a = stages[stage][c][0], b = stages[stage][c][1];
        const Fragment upper = create_fragment(a[0], a[NEXT_TERM], b[0], b[NEXT_TERM]);
        const Fragment lower = create_fragment(a[NEXT_UNIT], a[3], b[NEXT_UNIT], b[3]);
        if (c == STAGE_CHUNKS - 1) load_stage(stage, stage_chunk + CHUNKS_IN_FLIGHT);
        UNROLL for (int i = 0; i < ROW_GROUPS; i++) {
          Vec4 x = {};
          if (c == 0 || stage_chunk + c < chunk_count) {
            x = as_vector<4>(source + 8 * i * stride + (stage_chunk + c) * MMA_DEPTH);
          }
          multiply_add(item.sums[i], upper, lower, create_fragment(x[0], x[1], x[2], x[3]));
        }
      }
    }
  }
}

template <int ROW_GROUPS, class Body>
DEVICE void for_each_item_of_height(const TileProduct& product, Body body) {
  const int unit_tile_count = ceil_div(product.target_width, 16);
  int unit_tile = get_warp_index(), first_row = 0;
  NO_UNROLL for (;; unit_tile += BLOCK_WARPS) {
    NO_UNROLL for (; unit_tile >= unit_tile_count; unit_tile -= unit_tile_count) {
      first_row += 8 * ROW_GROUPS;
    }
    if (first_row >= product.row_count) return;
    WorkItem<ROW_GROUPS> item = {first_row, 16 * unit_tile + get_lane_index() / 4 * 2, {}};
    body(item);
  }
}

// Calls `body(item)` for this warp's work items, which are the tallest that occupy every warp. The
// tile's capacity must be a power of two.
template <class Body>
DEVICE void for_each_item(const TileProduct& product, Body body) {
  const auto occupies_all_warps = [&](int height) {
    const int item_count = ceil_div(product.target_width, 16) * ceil_div(product.row_count, height);
    return 2 * product.row_count > height && item_count >= BLOCK_WARPS;
  };
  if (HAS_TALL_ITEMS && occupies_all_warps(32)) {
    for_each_item_of_height<4>(product, body);
  } else if (occupies_all_warps(16)) {
    for_each_item_of_height<2>(product, body);
  } else {
    for_each_item_of_height<1>(product, body);
  }
}
