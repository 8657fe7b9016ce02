// Products of dequantized tensors become products of their codes, so that weights stay as small as they are stored.
// A weight's dequantization has been folded by now, and is read from its recipe. These rules come before all others,
// which would respell what they look for.

#include "compose/quantized.h"

#include <cmath>
#include <ranges>

#include "compose/basics.h"
#include "passes/phases.h"
#include "passes/rewrite.h"

namespace hotgraph::passes {
namespace {

using compose::Quantized;

/// A folded weight as the op that it was folded from. Any other node is itself.
Value unfolded(Builder& b, Value node) {
  const auto* leaf = node->as<op::Const>();
  const auto recipe = leaf != nullptr ? leaf->value->recipe() : nullptr;
  if (!recipe) return node;
  std::vector<Value> inputs;
  for (const ConstantPtr& operand : recipe->operands) inputs.push_back(operand ? b.constant(operand) : nullptr);
  return b.graph().add(recipe->op, std::move(inputs), node->type());
}

Value bytes_behind(Builder& b, Value node) {
  node = unfolded(b, node);
  if (!is(node, ScalarOp::Cast)) return nullptr;
  Value codes = node->inputs[0];
  return codes->dtype == DType::U8 || codes->dtype == DType::I8 ? codes : nullptr;
}

bool is_per_tensor(const Quantized& x) { return x.scale->count() == 1 && (!x.zero || x.zero->count() == 1); }

/// Passes the scale and the zero point through `change`.
template <class Change>
Quantized with_parameters(Value codes, const Quantized& x, Change change) {
  return {{codes, x.zero ? change(x.zero) : nullptr}, change(x.scale)};
}

Value with_rank(Builder& b, Value x, int rank) { return b.reshape(x, Shape::filled(rank - x->rank(), 1) + x->shape); }

Quantized permuted(Builder& b, const Quantized& x, const Dims& order) {
  return with_parameters(b.permute(x.codes, order), x,
                         [&](Value p) { return b.permute(with_rank(b, p, order.size()), order); });
}

/// What a value is compose::dequantize() of, perhaps narrowed to 16 bits and seen through a few views.
std::optional<Quantized> as_quantized(Builder& b, Value node, int views = 4) {
  node = unfolded(b, node);
  if (node->is<op::Permute, op::Reshape>() && views > 0) {
    const auto x = as_quantized(b, node->inputs[0], views - 1);
    if (!x) return std::nullopt;
    if (const auto* permute = node->as<op::Permute>()) return permuted(b, *x, permute->order);
    if (!is_per_tensor(*x)) return std::nullopt;
    return with_parameters(b.reshape(x->codes, node->shape), *x, [&](Value p) { return b.reshape(p, {}); });
  }
  if (is(node, ScalarOp::Cast) && is_half(node->dtype)) node = unfolded(b, node->inputs[0]);
  if (!is(node, ScalarOp::Mul) || node->dtype != DType::F32) return std::nullopt;
  Value centred = unfolded(b, node->inputs[0]);
  const bool has_zero = is(centred, ScalarOp::Sub);
  Value codes = bytes_behind(b, has_zero ? centred->inputs[0] : centred);
  Value zero = has_zero ? bytes_behind(b, centred->inputs[1]) : nullptr;
  if (!codes || codes->shape != node->shape || (has_zero && (!zero || zero->dtype != codes->dtype)))
    return std::nullopt;
  return Quantized{{codes, zero}, node->inputs[1]};
}

/// The same for a weight, with parameters of its rank.
std::optional<Quantized> as_quantized_weight(Builder& b, Value node) {
  const auto w = is_weight(node) ? as_quantized(b, node) : std::nullopt;
  return w ? std::optional(permuted(b, *w, Dims::axes(node->rank()))) : std::nullopt;
}

/// Whether no parameter varies along the axes [first, last).
bool is_constant_along(const Quantized& w, int first, int last) {
  return compose::extent_of(w.scale, first, last) == 1 && (!w.zero || compose::extent_of(w.zero, first, last) == 1);
}

Value multiply_integers(Builder& b, Value node) {
  const auto* conv = node->as<op::Conv>();
  if (!conv && !(node->is<op::MatMul>() && node->inputs[op::kWeight]->rank() == 2)) return nullptr;
  const auto w = as_quantized_weight(b, node->inputs[op::kWeight]);
  if (!w || !(conv ? is_constant_along(*w, 1, w->codes->rank()) : is_constant_along(*w, 0, 1))) return nullptr;
  const auto x = as_quantized(b, node->inputs[op::kData]);
  if (!x || !is_per_tensor(*x)) return nullptr;
  Value scale = b.mul(b.reshape(x->scale, {}), w->scale);
  return b.cast(conv ? compose::integer_conv(b, *x, *w, conv->window, conv->groups, nullptr, scale)
                     : compose::integer_matmul(b, *x, *w, nullptr, scale),
                node->dtype);
}

/// The Cast and the Mul that follow MatMulInteger and ConvInteger.
Value absorb_scale(Builder& b, Value node) {
  if (!is(node, ScalarOp::Mul) || node->dtype != DType::F32) return nullptr;
  return either_order(node, [&](Value real, Value factors) -> Value {
    if (!is(real, ScalarOp::Cast) || real->uses != 1 || real->shape != node->shape) return nullptr;
    Value sums = real->inputs[0];
    if (!sums->is<op::IntegerProduct>() || sums->dtype != DType::I32 || sums->uses != 1) return nullptr;
    const int axis = is_convolution(*sums) ? 1 : sums->rank() - 1;
    std::vector<Value> inputs = sums->inputs;
    Value& scale = inputs[op::IntegerProduct::kScale];
    scale = factors->count() == 1 ? b.broadcast(b.reshape(factors, {}), {sums->shape[axis]})
                                  : as_vector_along(b, factors, sums->shape, axis);
    return scale != nullptr ? b.emit(sums->op, inputs) : nullptr;
  });
}

/// The Calibrate of which `x` is this element, or null.
Value calibration_behind(Value x, int64_t element) {
  if (x->is<op::Reshape>()) x = x->inputs[0];
  const auto* slice = x->as<op::Slice>();
  const bool fits =
      slice != nullptr && slice->start == element && slice->count == 1 && x->inputs[0]->is<op::Calibrate>();
  return fits ? x->inputs[0] : nullptr;
}

/// After dynamic quantization, this saves the two small steps that make a product's zero point and scale.
Value read_calibration(Builder& b, Value node) {
  using op::IntegerProduct;
  if (!node->is<IntegerProduct>() || node->dtype != DType::F32) return nullptr;
  Value zero = node->inputs[IntegerProduct::kDataZero], scale = node->inputs[IntegerProduct::kScale];
  Value calibration = is(zero, ScalarOp::Cast) ? calibration_behind(zero->inputs[0], 1) : nullptr;
  const Shape columns = scale->shape;
  while (scale->is<op::Reshape, op::Broadcast>()) scale = scale->inputs[0];
  if (calibration == nullptr || !is(scale, ScalarOp::Mul)) return nullptr;
  return either_order(scale, [&](Value x_scale, Value w_scale) -> Value {
    if (calibration_behind(x_scale, 0) != calibration || !is_weight(w_scale)) return nullptr;
    if (w_scale->count() != 1 && w_scale->count() != columns[0]) return nullptr;
    std::vector<Value> inputs = node->inputs;
    inputs[IntegerProduct::kDataZero] = calibration;
    inputs[IntegerProduct::kScale] =
        b.folded([&] { return b.broadcast(b.reshape(w_scale, {w_scale->count()}), columns); });
    return b.emit(node->op, std::move(inputs));
  });
}

/// A weight [K, N] as [N, blocks, block], if it is quantized by columns or in blocks along K.
std::optional<Quantized> as_blocks(Builder& b, Value weight) {
  const int64_t depth = weight->shape[0], columns = weight->shape[1];
  if (auto w = as_quantized_weight(b, weight); w && is_constant_along(*w, 0, 1)) {
    // The kernels take a block at a time, and the scales then add a thirtieth to the codes.
    const int64_t block = std::min<int64_t>(128, round_up(depth, 16)), blocks = ceil_div(depth, block);
    Value codes = compose::padded(b, b.swap_axes(w->codes, 0, 1), 1, 0, blocks * block - depth);
    return with_parameters(b.reshape(codes, {columns, blocks, block}), *w,
                           [&](Value p) { return b.reshape(p, {p->count(), 1, 1}); });
  }
  // DequantizeLinear has split the axis, joined it again, and perhaps cut off the end of the last block.
  Value node = unfolded(b, weight);
  const bool transposed = node->is<op::Permute>();
  if (transposed) node = unfolded(b, node->inputs[0]);
  if (is(node, ScalarOp::Cast) && is_half(node->dtype)) node = unfolded(b, node->inputs[0]);
  if (const auto* slice = node->as<op::Slice>(); slice && slice->start == 0 && slice->step == 1)
    node = unfolded(b, node->inputs[0]);
  if (!node->is<op::Reshape>() || node->inputs[0]->rank() != 3 || node->shape[transposed ? 0 : 1] != columns)
    return std::nullopt;
  const auto split = as_quantized_weight(b, node->inputs[0]);
  if (!split) return std::nullopt;
  const Quantized w = transposed ? *split : permuted(b, *split, {2, 0, 1});
  const Shape& shape = w.codes->shape;
  const bool fits = shape[0] == columns && shape[2] % 16 == 0 && shape[1] == ceil_div(depth, shape[2]);
  return fits && is_constant_along(w, 2, 3) ? std::optional(w) : std::nullopt;
}

/// DequantizeLinear bounds the codes of a type of under 8 bits, at both ends, by that type's range.
std::optional<compose::CodeRange> stated_range(Builder& b, Value codes) {
  codes = unfolded(b, codes);
  while (is_view(codes->op)) codes = unfolded(b, codes->inputs[0]);
  Value raised = is(codes, ScalarOp::Min) ? unfolded(b, codes->inputs[0]) : codes;
  if (raised == codes || !is(raised, ScalarOp::Max)) return std::nullopt;
  const auto least = uniform_value(raised->inputs[1]), most = uniform_value(codes->inputs[1]);
  if (!least || !most || *least > *most) return std::nullopt;
  return compose::CodeRange{static_cast<int64_t>(*least), static_cast<int64_t>(*most)};
}

Value multiply_by_blocks(Builder& b, Value node) {
  if (!node->is<op::MatMul>() || node->dtype == DType::F64 || node->inputs[op::kData]->is<op::Const>()) return nullptr;
  Value weight = node->inputs[op::kWeight];
  if (!is_weight(weight) || weight->rank() != 2) return nullptr;
  return b.folded([&]() -> Value {
    const auto w = as_blocks(b, weight);
    if (!w) return nullptr;
    const Shape shape = w->codes->shape;
    const auto [least, most] = stated_range(b, w->codes).value_or(compose::range_of(w->codes->dtype));
    const op::BlockProduct product{.bits = most - least < 4 ? 2 : (most - least < 16 ? 4 : 8), .block = shape[2]};
    const auto per_block = [&](Value p) { return b.reshape(b.broadcast(p, {shape[0], shape[1], 1}), shape.sub(0, 2)); };
    const auto shift = static_cast<double>(least);
    Value codes = b.reshape(b.cast(b.sub(w->codes, shift), DType::U8), {shape[0], shape[1] * shape[2]});
    Value zeros = nullptr;
    if (w->zero || -least != 1 << (product.bits - 1)) {
      zeros = per_block(b.sub(w->zero ? b.cast(w->zero, DType::F32) : b.scalar(0, DType::F32), shift));
    }
    return b.emit(product, {node->inputs[op::kData], compose::packed_codes(b, codes, product.bits), nullptr, nullptr,
                            per_block(w->scale), zeros});
  });
}

Value gather_codes(Builder& b, Value node) {
  const auto table = node->is<op::Gather>() ? as_quantized_weight(b, node->inputs[0]) : std::nullopt;
  if (!table || !is_per_tensor(*table)) return nullptr;
  Value codes = b.emit(node->op, {table->codes, node->inputs[1]});
  return b.cast(compose::dequantize(b, with_parameters(codes, *table, [&](Value p) { return b.reshape(p, {}); })),
                node->dtype);
}

bool is_positive(Value number) {
  const double value = uniform_value(number).value_or(0);
  return value > 0 && std::isnormal(static_cast<float>(value)) && number->count() == 1;
}

/// The largest value has the largest code. Every window must hold one.
Value pool_codes(Builder& b, Value node) {
  const auto* pool = node->as<op::Pool>();
  if (pool == nullptr || pool->kind != op::Pool::Kind::Max || node->dtype != DType::F32) return nullptr;
  const op::Window& window = pool->window;
  for (int axis = 0; axis < window.size.size(); ++axis) {
    const int64_t padding = std::max(window.pad_before[axis], window.pad_after[axis]);
    if (window.dilations[axis] != 1 || padding >= window.size[axis]) return nullptr;
  }
  auto x = node->inputs[0]->is<op::Map>() ? as_quantized(b, node->inputs[0]) : std::nullopt;
  if (!x || !is_per_tensor(*x) || !is_positive(x->scale)) return nullptr;
  x->codes = b.pool(x->codes, *pool);
  return compose::dequantize(b, *x);
}

// ---- Activations

/// What a node rounds to bytes with one zero point: a tensor, and the one positive number, or null, that divides it.
struct Rounded {
  Value tensor, divisor, zero;
};

std::optional<Rounded> as_rounded(Value node) {
  if (!compose::rounds_to_bytes(*node)) return std::nullopt;
  Rounded rounded{node->inputs[0], nullptr, node->inputs.size() > 1 ? node->inputs[1] : nullptr};
  if (Value x = rounded.tensor; is(x, ScalarOp::Div) && x->uses == 1 && is_positive(x->inputs[1])) {
    rounded = {x->inputs[0], x->inputs[1], rounded.zero};
  }
  const bool fits = rounded.tensor->shape == node->shape && rounded.tensor->uses == 1 &&
                    (!rounded.zero || rounded.zero->count() == 1);
  return fits ? std::optional(rounded) : std::nullopt;
}

Value round_in_product(Builder& b, Value node) {
  using op::Activation;
  const auto rounded = as_rounded(node);
  if (!rounded || !rounded->tensor->is<op::IntegerProduct>()) return nullptr;
  op::IntegerProduct product = *rounded->tensor->as<op::IntegerProduct>();
  op::Epilogue& epilogue = product.epilogue;
  std::vector<Value> inputs = rounded->tensor->inputs;
  const Activation activation = epilogue.activation;
  if (inputs[op::kResidual] ||
      (activation != Activation::None && activation != Activation::Relu && activation != Activation::Clamp)) {
    return nullptr;
  }
  if (Value divisor = rounded->divisor) {
    for (float* number : {&epilogue.scale, &epilogue.low, &epilogue.high})
      *number /= static_cast<float>(*uniform_value(divisor));
    Value& bias = inputs[op::kBias];
    if (!std::isnormal(epilogue.scale) || (bias && !(is_weight(bias) && is_weight(divisor)))) return nullptr;
    if (bias) bias = b.div(bias, b.reshape(divisor, {}));
  }
  inputs.push_back(rounded->zero ? b.reshape(rounded->zero, {}) : b.scalar(0, DType::U8));
  return b.emit(product, std::move(inputs));
}

/// A vector of one repeated value has become a broadcast, which each run would have to spell out.
Value spell_out_vectors(Builder& b, Value node) {
  if (!node->is<op::IntegerProduct>()) return nullptr;
  std::vector<Value> inputs = node->inputs;
  for (size_t i = op::kBias; i < inputs.size(); ++i) {
    Value& vector = inputs[i];
    if (vector && vector->rank() == 1 && vector->is<op::Broadcast>() && uniform_value(vector)) {
      vector = b.folded([&] { return b.broadcast(b.scalar(*uniform_value(vector), vector->dtype), vector->shape); });
    }
  }
  return inputs != node->inputs ? b.emit(node->op, std::move(inputs)) : nullptr;
}

Value round_before_joining(Builder& b, Value node) {
  const auto rounded = as_rounded(node);
  if (!rounded || !rounded->tensor->is<op::Concat>()) return nullptr;
  std::vector<Value> parts = rounded->tensor->inputs;
  for (Value& part : parts) {
    if (rounded->divisor) part = b.div(part, rounded->divisor);
    part = compose::to_codes(b, part, rounded->zero, DType::U8, compose::range_of(DType::U8));
  }
  return b.emit(rounded->tensor->op, std::move(parts));
}

bool applies_number(Value node, ScalarOp op) {
  return is(node, op) && node->inputs[1]->is<op::Const>() && node->inputs[1]->rank() == 0;
}

/// For uint8 that is dequantized with one scale, perhaps behind views: the same values from nodes of their own, with
/// the views on the codes.
Value dequantized_again(Builder& b, Value node) {
  Value last = storage_of(node);
  if (last->dtype != DType::F32) return nullptr;
  Value centred = applies_number(last, ScalarOp::Mul) ? last->inputs[0] : last;
  Value cast = applies_number(centred, ScalarOp::Sub) ? centred->inputs[0] : centred;
  if (!is(cast, ScalarOp::Cast) || cast->inputs[0]->dtype != DType::U8) return nullptr;
  std::vector<Value> views;
  for (; node != last; node = node->inputs[0]) views.push_back(node);
  Value x = cast->inputs[0];
  for (Value view : views | std::views::reverse) x = b.emit(view->op, {x});
  x = b.cast(x, DType::F32);
  if (centred != cast) x = b.sub(x, centred->inputs[1]);
  return last != centred ? b.mul(x, last->inputs[1]) : x;
}

/// A Map dequantizes for itself, since reading codes costs less than storing and reading floats.
Value dequantize_privately(Builder& b, Value node) {
  if (!node->is<op::Map>() || node->index < 0) return nullptr;
  if (applies_number(node, ScalarOp::Sub) || applies_number(node, ScalarOp::Mul)) return nullptr;
  std::vector<Value> inputs = node->inputs;
  for (Value& input : inputs) {
    if (Value own = input->shape == node->shape ? dequantized_again(b, input) : nullptr) input = own;
  }
  return inputs != node->inputs ? b.emit(node->op, std::move(inputs)) : nullptr;
}

}  // namespace

void keep_weights_quantized(Builder& b) {
  rewrite(b, {multiply_integers, absorb_scale, read_calibration, multiply_by_blocks, gather_codes, pool_codes});
}

void keep_activations_quantized(Builder& b, const Target& target) {
  if (std::ranges::none_of(b.graph().order(), &Node::is<op::IntegerProduct>)) return;
  rewrite(b, {spell_out_vectors, round_before_joining});
  rewrite(b, {dequantize_privately});
  if (target.rounds_products) rewrite(b, {round_in_product});
}

}  // namespace hotgraph::passes
