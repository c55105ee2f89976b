// The first layer's two products, directly from CSR rows with sorted column indices.
#include "elementwise.cuh"

// A range of the matrix's stored values.
struct EntryRange {
  long long first, stop;
};

DEVICE EntryRange get_row_entries(const Batch& batch, int row) {
  if (row >= batch.row_count) return {0, 0};
  const long long* offsets = batch.get_dataset().row_offsets + batch.get_row_index(row);
  return {offsets[0], offsets[1]};
}

// The first entry whose column index is at least `column`.
DEVICE long long find_lower_bound(const int* column_indices, EntryRange range, long long column) {
  while (range.first < range.stop) {
    const long long middle = (range.first + range.stop) / 2;
    if (column_indices[middle] < column) {
      range.first = middle + 1;
    } else {
      range.stop = middle;
    }
  }
  return range.first;
}

// A warp computes WARP_SIZE outputs of one row.
KERNEL(BLOCK_THREADS, 1) multiply_sparse(Group group, BatchSelector selector, int weights_index,
                                         Matrix products) {
  const int strip_count = ceil_div(products.width, WARP_SIZE);
  const int row = get_global_warp_index() / strip_count;
  const int unit = get_global_warp_index() % strip_count * WARP_SIZE + get_lane_index();
  if (row >= products.row_count || unit >= products.width) return;
  const Batch batch = get_batch(group, selector);
  const Dataset& dataset = batch.get_dataset();
  const Real* const weights = get_parameter(group, batch, weights_index) + unit;
  const EntryRange range = get_row_entries(batch, row);
  Real sum = 0;
  _Pragma("unroll 4") for (long long i = range.first; i < range.stop; i++) {
    sum += dataset.features[i] * weights[1ll * dataset.column_indices[i] * products.width];
  }
  get_row(products, row)[unit] = sum;
}

// A warp owns the weights of `warp_inputs` inputs, and scans the batch in order. Atomics would
// avoid the searches, but their rounding would vary between runs.
KERNEL(BLOCK_THREADS, 1) sum_sparse_gradient(Group group, BatchSelector selector, int weights_index,
                                             int input_count, int warp_inputs, Matrix deltas) {
  const Batch batch = get_batch(group, selector);
  const long long first = 1ll * get_global_warp_index() * warp_inputs;
  const long long stop = first + warp_inputs < input_count ? first + warp_inputs : input_count;
  if (first >= stop || !batch.row_count) return;
  Real* const gradient = get_gradient_slice(group, group.parameters[weights_index], 0);
  const int width = deltas.width, lane = get_lane_index();
  for (long long input = first; input < stop; input++) {
    for (int unit = lane; unit < width; unit += WARP_SIZE) gradient[input * width + unit] = 0;
  }
  const Dataset& dataset = batch.get_dataset();
  for (int first_row = 0; first_row < batch.row_count; first_row += WARP_SIZE) {
    // Each lane searches one row.
    const EntryRange entries = get_row_entries(batch, first_row + lane);
    const EntryRange owned = {find_lower_bound(dataset.column_indices, entries, first),
                              find_lower_bound(dataset.column_indices, entries, stop)};
    for (int source = 0; source < min_int(WARP_SIZE, batch.row_count - first_row); source++) {
      const EntryRange range = {shuffle_from(owned.first, source),
                                shuffle_from(owned.stop, source)};
      const Real* const row_deltas = get_row(deltas, first_row + source);
      for (long long i = range.first; i < range.stop; i++) {
        Real* const sums = gradient + 1ll * dataset.column_indices[i] * width;
        const Real value = dataset.features[i];
        for (int unit = lane; unit < width; unit += WARP_SIZE) {
          sums[unit] += value * row_deltas[unit];
        }
      }
    }
  }
}
