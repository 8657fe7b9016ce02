#include "formats/onnx/ops/moving_slice.h"

#include "formats/onnx/ops/common.h"

namespace hotgraph::onnx {
namespace {

/// The axes that are sliced, and their steps.
std::pair<Dims, Dims> directions(const Call& c) {
  const int64_t count = c[1]->count();
  const Dims axes = c.optional(3) ? distinct_axes(c.integers(3), c[0]->rank())
                                  : Dims::axes(static_cast<int>(std::min<int64_t>(count, c[0]->rank())));
  Dims steps = c.optional(4) ? Dims(c.integers(4)) : Dims::filled(axes.size(), 1);
  if (axes.size() != count || c[2]->count() != count || steps.size() != count) {
    fail<InputError>("starts, ends, axes and steps differ in length");
  }
  for (int64_t& step : steps) {
    if (step == 0) fail<InputError>("a step cannot be 0");
    step = std::clamp(step, -kMaxElements, kMaxElements);
  }
  return {axes, steps};
}

Value bounds(Builder& b, const Call& c) {
  const auto [axes, steps] = directions(c);
  std::vector<Value> firsts, counts;
  for (int i = 0; i < axes.size(); ++i) {
    const auto extent = static_cast<double>(c[0]->shape[axes[i]]), stride = static_cast<double>(std::abs(steps[i]));
    const double shift = steps[i] > 0 ? 0 : -1;
    const auto position = [&](Value list, double low) {
      Value written = b.cast(b.slice(b.reshape(list, {list->count()}), 0, i, 1), DType::I64);
      return clamp(b, b.where(b.map(ScalarOp::Less, written, 0), b.add(written, extent), written), low, extent + shift);
    };
    Value first = firsts.emplace_back(position(c[1], 0)), end = position(c[2], shift);
    Value span = b.map(ScalarOp::Max, steps[i] > 0 ? b.sub(end, first) : b.sub(first, end), 0);
    counts.push_back(b.div(b.add(span, stride - 1), stride));
  }
  c.give(1, b.concat(std::move(counts), 0));
  return b.concat(std::move(firsts), 0);
}

Value moving_slice(Builder& b, const Call& c) {
  const auto [axes, steps] = directions(c);
  const std::vector<int64_t> counts = c.integers(2);
  Value x = c[0];
  for (int i = 0; i < axes.size(); ++i) {
    if (steps[i] == 1 && counts[i] == x->shape[axes[i]]) continue;
    Value positions = b.add(b.mul(b.iota(counts[i]), static_cast<double>(steps[i])), b.slice(c[1], 0, i, 1));
    x = b.gather(x, positions, axes[i]);
  }
  return x;
}

}  // namespace

constexpr Operator kSliceBounds{
    .name = "bounds", .lower = bounds, .most_outputs = 2, .by_value = {3, 4}, .by_shape = {0}};
constexpr Operator kMovingSlice{.name = "moving slice", .lower = moving_slice, .by_value = {2, 3, 4}};

}  // namespace hotgraph::onnx
