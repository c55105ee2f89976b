// How the kernels of the cuBLAS strategy divide a matrix among their blocks.
//
// Every kernel writes zeros to the rows beyond the batch, so that a product of fixed size is right
// for a short batch.
#include "job.cuh"

// A block takes WARP_SIZE columns of one slice of the rows. blockIdx.x counts columns first.
struct Strip {
  int column, slice, first_row, stop_row;
};

DEVICE Strip get_strip(const Matrix& matrix) {
  const int strip_count = ceil_div(matrix.width, WARP_SIZE), slice = blockIdx.x / strip_count;
  const int slice_rows = ceil_div(matrix.row_count, gridDim.x / strip_count);
  const int column = blockIdx.x % strip_count * WARP_SIZE + get_lane_index();
  const int stop_row = min_int((slice + 1) * slice_rows, matrix.row_count);
  return {column, slice, slice * slice_rows + get_warp_index(),
          column < matrix.width ? stop_row : 0};
}

// Sets each of this thread's elements of `result` to `compute(row, first, second)`, which receives
// the same element of two matrices. `result` may be one of them, or have no values.
template <class Compute>
DEVICE void map_strip(const Batch& batch, const Matrix& first, const Matrix& second,
                      const Matrix& result, Compute compute) {
  const Strip strip = get_strip(first);
  for_each_loaded(
      strip.first_row, BLOCK_WARPS, strip.stop_row,
      [&](int row) {
        return Vec2{get_row(first, row)[strip.column], get_row(second, row)[strip.column]};
      },
      [&](int row, Vec2 values) {
        const Real value = row < batch.row_count ? compute(row, values[0], values[1]) : 0;
        if (result.values) get_row(result, row)[strip.column] = value;
      });
}

// Sums `term` over the block's rows, and stores it as one slice of a vector's gradient.
DEVICE void store_column_sums(const Group& group, const Matrix& matrix, int parameter_index,
                              Real term, Real* scratch) {
  const Strip strip = get_strip(matrix);
  const Real sum = sum_over_block<BLOCK_WARPS, WARP_SIZE>(term, scratch);
  if (get_warp_index() == 0 && strip.column < matrix.width) {
    get_gradient_slice(group, group.parameters[parameter_index], strip.slice)[strip.column] = sum;
  }
}

DEVICE Real* get_parameter(const Group& group, const Batch& batch, int parameter_index) {
  return get_parameters(group, batch) + group.parameters[parameter_index].offset;
}

// The index of this warp in its slot, for the kernels that give each row a warp.
DEVICE int get_global_warp_index() { return blockIdx.x * BLOCK_WARPS + get_warp_index(); }
