// LayerNorm, RMSNorm and GroupNorm that exporters spell out, and the gain, bias and activation that follow a norm.

#include <bit>

#include "base/strides.h"
#include "passes/pattern.h"
#include "passes/phases.h"
#include "passes/rewrite.h"

namespace hotgraph::passes {
namespace {

constexpr size_t kGain = 1;
constexpr size_t kBias = 2;

/// A norm over one axis, or over all the axes from some axis on.
Value norm_over(Builder& b, Value x, uint32_t axes, const op::Norm& attributes) {
  const int first = std::countr_zero(axes);
  if (std::has_single_bit(axes)) {
    return b.move_axis(b.norm(b.move_axis(x, first, -1), nullptr, nullptr, attributes), -1, first);
  }
  if (std::popcount(axes) != x->rank() - first) return nullptr;
  const Shape rows = x->shape.sub(0, first) + Shape{element_count(x->shape.sub(first, x->rank()))};
  return b.reshape(b.norm(b.reshape(x, rows), nullptr, nullptr, attributes), x->shape);
}

Value recognise_norm(Builder& b, Value node) {
  static const Pattern kX = Pattern::symbol(0);
  static const Pattern kScaled = kX / Pattern::apply(ScalarOp::Sqrt, {mean(kX * kX) + Pattern::symbol(1)});
  static const Pattern kCentred = kX - mean(kX);

  const auto scaled = node->dtype != DType::F64 ? kScaled.match(node) : std::nullopt;
  if (!scaled || scaled->symbols[0]->shape != node->shape) return nullptr;
  const auto epsilon = uniform_value(scaled->symbols[1]);
  if (!epsilon) return nullptr;
  const auto centred = kCentred.match(scaled->symbols[0]);
  const bool centre = centred && centred->axes == scaled->axes;
  return norm_over(b, (centre ? centred : scaled)->symbols[0], scaled->axes, {centre, static_cast<float>(*epsilon)});
}

/// A guess at what the layout phase will choose, from the few nodes before this one.
bool lies_channels_last(Value x, int steps_left = 6) {
  if (x->is<op::Conv, op::Pool>()) return true;
  if (const auto* permute = x->as<op::Permute>()) return permute->order[1] == x->rank() - 1;
  const auto passes_on = [&](Value input) {
    return input->rank() > 2 && (x->is<op::Concat>() || input->shape.sub(0, 2) == x->shape.sub(0, 2)) &&
           lies_channels_last(input, steps_left - 1);
  };
  return steps_left > 0 && x->is<op::Map, op::Concat, op::Reshape, op::Broadcast, op::Slice>() &&
         std::ranges::any_of(x->inputs, passes_on);
}

/// A norm of x [N, C, spatial...] as rows [N, groups, rest], which would need a copy of channels-last data.
Value recognise_group_norm(Builder& b, Value node) {
  const bool reshapes = node->is<op::Reshape>();
  Value rows = reshapes ? node->inputs[0] : node;
  const auto* norm = rows->as<op::Norm>();
  if (norm == nullptr || norm->groups > 0 || rows->rank() != 3 || node->rank() < 3 || (reshapes && rows->uses != 1) ||
      rows->inputs[kGain] != nullptr || rows->inputs[kBias] != nullptr ||
      rows->inputs[0]->is<op::Reshape>() != reshapes) {
    return nullptr;
  }
  Value x = reshapes ? rows->inputs[0]->inputs[0] : rows->inputs[0];
  const bool fits = x->rank() >= 3 && x->shape.sub(0, 2) == node->shape.sub(0, 2) && x->shape[0] == rows->shape[0] &&
                    x->shape[1] % rows->shape[1] == 0 && x->dtype != DType::F64 && lies_channels_last(x);
  if (!fits) return nullptr;
  op::Norm grouped = *norm;
  grouped.groups = rows->shape[1];
  return b.move_axis(b.norm(b.move_axis(b.reshape(x, node->shape), 1, -1), nullptr, nullptr, grouped), -1, 1);
}

/// A copy of a Norm, and of any Permute after it, to be emitted in place of its only reader.
struct OpenNorm {
  op::Norm attributes;
  std::vector<Value> inputs;
  Dims order;

  static std::optional<OpenNorm> behind(Value x) {
    const auto* permute = x->as<op::Permute>();
    Value norm = permute != nullptr ? x->inputs[0] : x;
    if (!norm->is<op::Norm>() || norm->uses != 1 || x->uses != 1) return std::nullopt;
    return OpenNorm{*norm->as<op::Norm>(), norm->inputs, permute != nullptr ? permute->order : Dims::axes(x->rank())};
  }

  /// An operand of its reader as a gain or a bias: a vector, or far fewer rows than x has, as in a modulation.
  Value as_affine(Builder& b, Value operand) const {
    constexpr int64_t kLeastSharing = 8;
    const Shape shape = inputs[0]->shape.permuted(order);
    const auto axis = static_cast<int>(inverse_order(order)[-1]);
    if (Value vector = as_vector_along(b, operand, shape, axis)) return vector;
    const Shape full = Shape::filled(shape.size() - operand->rank(), 1) + operand->shape;
    const bool fits = attributes.groups == 0 && axis == shape.size() - 1 && full[axis] == shape[axis] &&
                      operand->count() * kLeastSharing <= element_count(shape);
    return fits ? b.permute(b.reshape(operand, full), inverse_order(order)) : nullptr;
  }

  Value emit(Builder& b) const { return b.permute(b.emit(attributes, inputs), order); }
};

/// A Norm works in float32 anyway, so casts of 16-bit floats to that and back add nothing.
Value drop_casts(Builder& b, Value node) {
  auto norm = is(node, ScalarOp::Cast) && is_half(node->dtype) ? OpenNorm::behind(node->inputs[0]) : std::nullopt;
  if (!norm) return nullptr;
  Value& x = norm->inputs[0];
  const auto* permute = x->as<op::Permute>();
  Value cast = permute != nullptr ? x->inputs[0] : x;
  if (!is(cast, ScalarOp::Cast) || cast->dtype != DType::F32 || cast->inputs[0]->dtype != node->dtype) return nullptr;
  x = permute != nullptr ? b.permute(cast->inputs[0], permute->order) : cast->inputs[0];
  return norm->emit(b);
}

Value absorb_gain_or_bias(Builder& b, Value node) {
  const ScalarOp op = operation_of(node);
  if (op != ScalarOp::Mul && op != ScalarOp::Add) return nullptr;
  return either_order(node, [&](Value x, Value operand) -> Value {
    auto norm = x->shape == node->shape ? OpenNorm::behind(x) : std::nullopt;
    Value affine = norm && norm->attributes.activation == op::Activation::None ? norm->as_affine(b, operand) : nullptr;
    if (affine == nullptr) return nullptr;
    const DType wide = node->dtype == DType::F64 ? DType::F64 : DType::F32;
    const auto combined = [&](Value before) {
      return before != nullptr ? b.map(op, {b.cast(before, wide), b.cast(affine, wide)}) : affine;
    };
    if (op == ScalarOp::Mul) norm->inputs[kGain] = combined(norm->inputs[kGain]);
    if (Value& bias = norm->inputs[kBias]; bias != nullptr || op == ScalarOp::Add) bias = combined(bias);
    return norm->emit(b);
  });
}

Value absorb_activation(Builder& b, Value node) {
  const op::Activation activation = activation_of(node);
  auto norm = activation != op::Activation::None ? OpenNorm::behind(node->inputs[0]) : std::nullopt;
  if (!norm || norm->attributes.activation != op::Activation::None) return nullptr;
  norm->attributes.activation = activation;
  return norm->emit(b);
}

}  // namespace

void recognise_norms(Builder& b) {
  rewrite(b, {recognise_norm, recognise_group_norm, drop_casts, absorb_gain_or_bias, absorb_activation});
}

}  // namespace hotgraph::passes
