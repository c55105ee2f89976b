// The fused strategy: one training step of many same-shaped models in two tensor-core kernels.
// It requires sm_80 and float32 parameters.
#include "embedding_update.cuh"
#include "fused_rows.cuh"
#include "fused_update.cuh"

// The grid is (row tiles, slots). In validation it runs only the forward pass.
KERNEL(BLOCK_THREADS, 2) backpropagate_rows(const __grid_constant__ Group group,
                                            const __grid_constant__ FusedNetwork network,
                                            TileLayout layout, BatchSelector selector) {
  const Batch batch = get_batch(group, selector);
  const int first_row = blockIdx.x * layout.row_capacity;
  const int row_count = min_int(batch.row_count - first_row, layout.row_capacity);
  if (row_count > 0) {
    backpropagate_tile({group, network, layout, batch, first_row, row_count}, selector);
  }
}

// The grid is (embedding tasks + weight tiles x slices, slots). The longer tasks come first.
KERNEL(UPDATE_THREADS, 3) update_tiles(const __grid_constant__ Group group,
                                       const __grid_constant__ FusedNetwork network,
                                       int step_offset) {
  const Batch batch = get_training_batch(group, step_offset);
  if (!batch.row_count) return;
  const int index = int(blockIdx.x) - (group.partial_count - group.dense_chunk_count);
  if (index >= 0) {
    update_weight_tile(group, network, batch, step_offset, index % network.tile_count,
                       index / network.tile_count);
  } else if (HAS_EMBEDDING) {
    wait_for_previous_kernel();
    run_embedding_task(group, batch, network.embedding, blockIdx.x, step_offset);
  }
}
