// The loss, its gradient and the prediction of one row, for all strategies.
//
// LANES adjacent threads share a row. Each accesses only its own pairs of outputs, so no barrier is
// needed. All lanes of a warp must make each call; a group without a row passes a width of 0.
#include "job.cuh"

RECORD RowInfo {
  int index;  // in the dataset's arrays
  int label;
  Real weight;
};

DEVICE RowInfo get_row_info(const Batch& batch, int row) {
  const Dataset& dataset = batch.get_dataset();
  const int index = batch.get_row_index(row);
  return {index, dataset.labels ? __ldg(dataset.labels + index) : -1,
          dataset.sample_weights ? __ldg(dataset.sample_weights + index) : 1};
}

// Calls `body(unit, value, partner_value)` for this lane's units.
template <int LANES, class Body>
DEVICE void for_each_output(const Real* values, int width, Body body) {
  NO_UNROLL for (int unit = threadIdx.x % LANES * 2; unit < width; unit += 2 * LANES) {
    const Real first = values[unit], second = unit + 1 < width ? values[unit + 1] : 0;
    body(unit, first, second);
    if (unit + 1 < width) body(unit + 1, second, first);
  }
}

struct Maximum {
  Real value;
  int unit;  // the first that has the value; -1 in an empty row
};

template <int LANES>
DEVICE Maximum find_maximum(const Real* values, int width) {
  Maximum best = {0, -1};
  for_each_output<LANES>(values, width, [&](int unit, Real value, Real) {
    if (best.unit < 0 || value > best.value) best = {value, unit};
  });
  UNROLL for (int distance = LANES / 2; distance; distance /= 2) {
    const Maximum other = {shuffle_xor(best.value, distance), shuffle_xor(best.unit, distance)};
    const bool is_better =
        other.value > best.value || (other.value == best.value && other.unit < best.unit);
    if (best.unit < 0 || (other.unit >= 0 && is_better)) best = other;
  }
  return best;
}

// Writes the prediction or the scores of row `row` of the batch. In training, it also calls
// `store_gradient(unit, gradient)`, which may overwrite `logits[unit]`.
template <int LANES, class StoreGradient>
DEVICE void finish_row(const Group& group, const Batch& batch, const BatchSelector& selector,
                       int row, const RowInfo& info, const Real* logits, int width,
                       Real gradient_scale, StoreGradient store_gradient) {
  const Job& job = *batch.job;
  const int loss = group.loss;
  const Real* const all_targets = batch.get_dataset().targets;
  const Real* const targets = all_targets + static_cast<long long>(info.index) * width;
  const bool is_multiclass = is_softmax_loss(loss) || (is_sigmoid_loss(loss) && !all_targets);
  Maximum maximum = {0, -1};
  if (is_multiclass) maximum = find_maximum<LANES>(logits, width);
  Real log_sum = 0;
  if (is_softmax_loss(loss)) {
    for_each_output<LANES>(logits, width,
                           [&](int, Real logit, Real) { log_sum += exp(logit - maximum.value); });
    log_sum = log(sum_over_lanes<LANES>(log_sum));
  }
  const auto get_z = [&](Real logit) {
    return is_softmax_loss(loss) ? logit - maximum.value - log_sum : logit;
  };
  const auto get_constant = [&](int unit) {
    return has_loss_constants(loss) ? group.loss_constants[unit % group.loss_constant_count] : 0;
  };

  const long long position = batch.first_position + row;
  if (Real* const predictions = job.predictions) {
    const bool writes_logits = job.writes_logits;
    for_each_output<LANES>(logits, width, [&](int unit, Real logit, Real partner) {
      predictions[position * width + unit] =
          writes_logits ? logit : compute_output(loss, get_z(logit), get_constant(unit), partner);
    });
    return;
  }

  const Real max_term = job.max_loss_term;
  Real loss_sum = 0;
  int wrong_count = 0;
  for_each_output<LANES>(logits, width, [&](int unit, Real logit, Real partner) {
    const Real target = all_targets ? __ldg(targets + unit) : Real(unit == info.label);
    const Real z = get_z(logit), constant = get_constant(unit);
    const Real term = compute_loss(loss, z, target, constant, partner);
    loss_sum += batch.is_training && term > max_term ? max_term : term;
    wrong_count += (logit > 0) != (target > Real(0.5));
    if (!batch.is_training) return;
    store_gradient(unit, compute_loss_gradient(loss, z, target, constant, partner) *
                             (info.weight * gradient_scale));
  });
  loss_sum = sum_over_lanes<LANES>(loss_sum);
  bool is_correct = false;
  if (is_multiclass) {
    const int label = all_targets ? find_maximum<LANES>(targets, width).unit : info.label;
    is_correct = maximum.unit == label;
  } else if (is_sigmoid_loss(loss)) {
    is_correct = sum_over_lanes<LANES>(wrong_count) == 0;
  }
  if (width && threadIdx.x % LANES == 0) {
    Real* const scores = batch.is_training
                             ? get_step_scores(group, selector.step_offset) + ROW_SCORE_SIZE * row
                             : job.validation_scores + ROW_SCORE_SIZE * position;
    as_vector<ROW_SCORE_SIZE>(scores) = {loss_sum * info.weight, is_correct ? info.weight : 0};
  }
}
