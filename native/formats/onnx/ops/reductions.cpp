#include <array>

#include "compose/statistics.h"
#include "formats/onnx/ops/common.h"

namespace hotgraph::onnx {
namespace {

Value without_axes(Builder& b, Value x, const Dims& axes) {
  Shape shape;
  for (int axis = 0; axis < x->rank(); ++axis) {
    if (std::ranges::find(axes, axis) == axes.end()) shape.push_back(x->shape[axis]);
  }
  return b.reshape(x, shape);
}

/// A type in which roots and logarithms of sums can be taken.
Value as_real(Builder& b, Value x) { return is_float(x->dtype) ? widened(b, x) : b.cast(x, DType::F64); }

template <Reduction kKind>
Value plain(Builder& b, Value x, const Dims& axes) {
  return b.reduce(kKind, x, axes);
}

Value sum_of_magnitudes(Builder& b, Value x, const Dims& axes) {
  return b.reduce(Reduction::Sum, b.map(ScalarOp::Abs, {x}), axes);
}

Value sum_of_squares(Builder& b, Value x, const Dims& axes) {
  x = widened(b, x);
  return b.reduce(Reduction::Sum, b.mul(x, x), axes);
}

Value length(Builder& b, Value x, const Dims& axes) {
  return b.map(ScalarOp::Sqrt, {sum_of_squares(b, as_real(b, x), axes)});
}

Value log_sum(Builder& b, Value x, const Dims& axes) {
  return b.map(ScalarOp::Log, {b.reduce(Reduction::Sum, as_real(b, x), axes)});
}

Value log_sum_exp(Builder& b, Value x, const Dims& axes) { return compose::log_sum_exp(b, as_real(b, x), axes); }

template <Value (*kFormula)(Builder&, Value, const Dims&)>
Value reduction(Builder& b, const Call& c) {
  Value x = c[0];
  const std::vector<int64_t> listed = c.integers("axes", 1);
  const Dims axes = listed.empty() && c.node.flag("noop_with_empty_axes") ? Dims() : axes_or_all(listed, x->rank());
  Value result = b.cast(kFormula(b, x, axes), x->dtype);
  return c.node.flag("keepdims", true) ? result : without_axes(b, result, axes);
}

template <Reduction kKind>
Value best_index(Builder& b, const Call& c) {
  Value x = c[0];
  const int axis = normalize_axis(c.node.integer("axis", 0), x->rank());
  Value index = c.node.flag("select_last_index")
                    ? b.sub(static_cast<double>(x->shape[axis] - 1), b.reduce(kKind, flipped(b, x, axis), {axis}))
                    : b.reduce(kKind, x, {axis});
  return c.node.flag("keepdims", true) ? index : without_axes(b, index, {axis});
}

Value lp_normalization(Builder& b, const Call& c) {
  Value x = widened(b, c[0]);
  const Dims axes{normalize_axis(c.node.integer("axis", -1), x->rank())};
  const int64_t order = c.node.integer("p", 2);
  if (order != 1 && order != 2) fail<ModelError>("p must be 1 or 2, not ", order);
  Value norm = order == 1 ? sum_of_magnitudes(b, x, axes) : length(b, x, axes);
  return b.cast(b.where(b.map(ScalarOp::Equal, norm, 0), norm, b.div(x, norm)), c[0]->dtype);
}

// ---- Softmax and its relatives

Value softmax(Builder& b, Value x, int axis) { return b.softmax(x, axis); }

Value hardmax(Builder& b, Value x, int axis) {
  if (x->count() == 0) return x;
  Value positions = along_axis(b, b.iota(x->shape[axis]), axis, x->rank());
  return b.map(ScalarOp::Equal, {positions, b.reduce(Reduction::ArgMax, x, {axis})});
}

/// Before opset 13, all the axes from `axis` on make one row.
template <Value (*kFormula)(Builder&, Value, int)>
Value over_rows(Builder& b, const Call& c) {
  Value x = c[0];
  const bool joins_axes = c.opset < 13;
  const int axis = normalize_axis(c.node.integer("axis", joins_axes ? 1 : -1), x->rank());
  Value rows = joins_axes ? b.reshape(x, x->shape.sub(0, axis) + Shape{extent_of(x, axis, x->rank())}) : x;
  return b.reshape(b.cast(kFormula(b, rows, axis), x->dtype), x->shape);
}

template <Value (*kFormula)(Builder&, Value, const Dims&)>
constexpr Operator reduction_row(std::string_view name) {
  return {.name = name, .lower = reduction<kFormula>, .inputs = {1, 2}, .by_value = {1}};
}

constexpr auto kOperators = std::to_array<Operator>({
    reduction_row<plain<Reduction::Sum>>("ReduceSum"),
    reduction_row<plain<Reduction::Mean>>("ReduceMean"),
    reduction_row<plain<Reduction::Product>>("ReduceProd"),
    reduction_row<plain<Reduction::Max>>("ReduceMax"),
    reduction_row<plain<Reduction::Min>>("ReduceMin"),
    reduction_row<sum_of_magnitudes>("ReduceL1"),
    reduction_row<length>("ReduceL2"),
    reduction_row<sum_of_squares>("ReduceSumSquare"),
    reduction_row<log_sum>("ReduceLogSum"),
    reduction_row<log_sum_exp>("ReduceLogSumExp"),
    {"ArgMax", best_index<Reduction::ArgMax>},
    {"ArgMin", best_index<Reduction::ArgMin>},
    {"LpNormalization", lp_normalization},
    {"Softmax", over_rows<softmax>},
    {"LogSoftmax", over_rows<compose::log_softmax>},
    {"Hardmax", over_rows<hardmax>},
});

}  // namespace

std::span<const Operator> reduction_operators() { return kOperators; }

}  // namespace hotgraph::onnx
