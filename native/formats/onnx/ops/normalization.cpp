#include <array>

#include "compose/statistics.h"
#include "formats/onnx/ops/common.h"

namespace hotgraph::onnx {
namespace {

float epsilon_of(const Call& c) { return c.node.real("epsilon", 1e-5F); }

/// Normalizes the axes from `axis` on as one row, and applies the gain and the bias.
Value normalize_rows(Builder& b, const Call& c, int axis, bool centre) {
  Value x = c[0];
  const Shape row = x->shape.sub(axis, x->rank());
  const int64_t width = element_count(row);
  Value rows = b.reshape(x, x->shape.sub(0, axis) + Shape{width});
  const op::Norm norm{centre, epsilon_of(c)};

  const auto same_for_all_rows = [&](Value parameter) {
    return !parameter || extent_of(parameter, 0, std::max(parameter->rank() - row.size(), 0)) == 1;
  };
  if (same_for_all_rows(c[1]) && same_for_all_rows(c.optional(2))) {
    const auto vector = [&](int index) -> Value {
      if (!c.optional(index)) return nullptr;
      return b.reshape(b.broadcast(c[index], Shape::filled(axis, 1) + row), {width});
    };
    return b.reshape(b.norm(rows, vector(1), vector(2), norm), x->shape);
  }
  Value scaled = b.mul(b.reshape(b.norm(rows, nullptr, nullptr, norm), x->shape), b.cast(c[1], x->dtype));
  return c.optional(2) ? b.add(scaled, c[2]) : scaled;
}

Value layer_normalization(Builder& b, const Call& c) {
  const int axis = normalize_axis(c.node.integer("axis", -1), c[0]->rank());
  if (c.output_count() > 1) {
    const DType stash = c.node.has("stash_type") ? type_attribute(c.node, "stash_type") : DType::F32;
    Value x = widened(b, c[0]);
    const Dims axes = Dims::axes(x->rank()).sub(axis, x->rank());
    Value mean = b.reduce(Reduction::Mean, x, axes);
    Value deviation = b.map(ScalarOp::Sqrt, {b.add(compose::variance_about(b, x, mean, axes), epsilon_of(c))});
    c.give(1, b.cast(mean, stash));
    c.give(2, b.cast(b.div(1, deviation), stash));
  }
  return normalize_rows(b, c, axis, true);
}

Value rms_normalization(Builder& b, const Call& c) {
  return b.cast(normalize_rows(b, c, normalize_axis(c.node.integer("axis", -1), c[0]->rank()), false), c[1]->dtype);
}

Value batch_normalization(Builder& b, const Call& c) {
  Value x = c[0]->rank() == 1 ? b.reshape(c[0], {c[0]->count(), 1}) : c[0];
  require_rank(x, 2);
  const auto parameter = [&](int index) {
    return b.cast(per_channel(b, c[index], x), x->dtype == DType::F64 ? DType::F64 : DType::F32);
  };
  const auto scale_for = [&](Value variance) {
    return b.div(parameter(1), b.map(ScalarOp::Sqrt, {b.add(variance, epsilon_of(c))}));
  };
  // Before opset 14, asking for the statistics is what asks for training.
  if (c.opset < 14 ? c.node.has_output(1) : c.node.flag("training_mode")) {
    Dims axes = Dims::axes(x->rank()).sub(2, c.node.flag("spatial", true) ? x->rank() : 2);
    axes.insert(0, 0);
    x = widened(b, x);
    Value mean = b.reduce(Reduction::Mean, x, axes), variance = compose::variance_about(b, x, mean, axes);
    const double momentum = c.node.real("momentum", 0.9F);
    for (const auto& [index, current] : {std::pair{3, mean}, std::pair{4, variance}}) {
      Value running = b.add(b.mul(parameter(index), momentum), b.mul(current, 1 - momentum));
      c.give(index - 2, b.reshape(b.cast(running, c[index]->dtype), c[index]->shape));
      c.give(index, b.reshape(b.cast(current, c[index]->dtype), c[index]->shape));
    }
    return b.reshape(b.cast(b.add(b.mul(b.sub(x, mean), scale_for(variance)), parameter(2)), c[0]->dtype), c[0]->shape);
  }
  Value scale = c.derived_from({1, 4}, [&] { return scale_for(parameter(4)); });
  Value shift = b.sub(parameter(2), b.mul(parameter(3), scale));
  return b.reshape(b.add(b.mul(x, b.cast(scale, x->dtype)), b.cast(shift, x->dtype)), c[0]->shape);
}

/// Normalizes each group of channels of each sample. The parameters apply to x when it has `parameter_shape`.
Value normalize_groups(Builder& b, const Call& c, int64_t groups, const Shape& parameter_shape) {
  Value x = c[0];
  Value y = b.reshape(compose::normalize_groups(b, x, groups, epsilon_of(c)), parameter_shape);
  return b.reshape(b.add(b.mul(y, per_channel(b, c[1], y)), per_channel(b, c[2], y)), x->shape);
}

Value instance_normalization(Builder& b, const Call& c) {
  require_rank(c[0], 2);
  return normalize_groups(b, c, c[0]->shape[1], c[0]->shape);
}

Value group_normalization(Builder& b, const Call& c) {
  Value x = c[0];
  require_rank(x, 2);
  const int64_t groups = bounded(c.node.integer("num_groups"), 1, "num_groups");
  // Before opset 21 the parameters have one value for each group.
  const Shape by_group{x->shape[0], groups, extent_of(x, 1, x->rank()) / groups};
  return normalize_groups(b, c, groups, c.opset < 21 ? by_group : x->shape);
}

Value mean_variance_normalization(Builder& b, const Call& c) {
  Value x = widened(b, c[0]);
  constexpr std::array<int64_t, 3> kAllButChannels{0, 2, 3};
  const Dims axes = axes_or_all(c.node.has("axes") ? c.node.integers("axes") : kAllButChannels, x->rank());
  Value mean = b.reduce(Reduction::Mean, x, axes);
  Value deviation = b.map(ScalarOp::Sqrt, {compose::variance_about(b, x, mean, axes)});
  return b.cast(b.div(b.sub(x, mean), b.add(deviation, c.node.real("epsilon", 1e-9F))), c[0]->dtype);
}

Value local_response_normalization(Builder& b, const Call& c) {
  Value x = widened(b, c[0]);
  require_rank(x, 2);
  const int64_t size = bounded(c.node.integer("size"), 1, "size");
  if (x->count() == 0) return c[0];
  Value squares = b.reshape(b.mul(x, x), {x->shape[0], 1, x->shape[1], extent_of(x, 2, x->rank())});
  const op::Window window{{size, 1}, {1, 1}, {1, 1}, {(size - 1) / 2, 0}, {size / 2, 0}};
  Value mean = b.reshape(b.pool(squares, {op::Pool::Kind::Average, window, false, true}), x->shape);
  Value base = b.add(b.mul(mean, c.node.real("alpha", 1e-4F)), c.node.real("bias", 1));
  return b.cast(b.div(x, b.map(ScalarOp::Pow, base, c.node.real("beta", 0.75F))), c[0]->dtype);
}

std::string lacking_in_simplified(const NodeProto& node) { return node.has_output(1) ? "the inv_std_var output" : ""; }

constexpr auto kOperators = std::to_array<Operator>({
    {.name = "LayerNormalization", .lower = layer_normalization, .inputs = {2, 3}, .most_outputs = 3},
    {"RMSNormalization", rms_normalization, {2}},
    // ONNX Runtime's name for it, which files have in the standard domain.
    {.name = "SimplifiedLayerNormalization",
     .lower = rms_normalization,
     .inputs = {2},
     .most_outputs = 2,
     .lacking = lacking_in_simplified},
    {"BatchNormalization", batch_normalization, {5}, 5},
    {"InstanceNormalization", instance_normalization, {3}},
    {"GroupNormalization", group_normalization, {3}},
    {"MeanVarianceNormalization", mean_variance_normalization},
    {"LRN", local_response_normalization},
});

}  // namespace

std::span<const Operator> normalization_operators() { return kOperators; }

}  // namespace hotgraph::onnx
