// Moves the elementwise work that follows a MatMul or a Conv into its weights or its epilogue. A BatchNorm arrives as
// a product and a sum with one value for each channel, so it folds away here too.

#include <array>
#include <cmath>
#include <limits>

#include "passes/pattern.h"
#include "passes/phases.h"
#include "passes/rewrite.h"
#include "passes/shuffles.h"

namespace hotgraph::passes {
namespace {

using op::Activation;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

bool is_foldable(Value x) { return is_weight(x) && x->dtype == DType::F32; }

/// A copy of a product or a convolution, and of any Permute after it, to be changed and emitted in place of its only
/// reader.
struct Heavy {
  Op op;
  std::vector<Value> inputs;
  Dims order;
  int channel_axis;  ///< As the reader sees it.

  static std::optional<Heavy> read_by(Value reader, Value x, int reads = 1) {
    const auto* permute = x->as<op::Permute>();
    Value heavy = permute != nullptr ? x->inputs[0] : x;
    const bool fits = heavy->is<op::MatMul, op::Conv, op::IntegerProduct, op::BlockProduct>() &&
                      (heavy == x || heavy->uses == 1) && x->uses == reads && x->type() == reader->type() &&
                      is_float(x->dtype) && x->dtype != DType::F64;
    if (!fits) return std::nullopt;
    const Dims order = permute != nullptr ? permute->order : Dims::axes(x->rank());
    return Heavy{heavy->op, heavy->inputs, order,
                 static_cast<int>(inverse_order(order)[is_convolution(*heavy) ? 1 : -1])};
  }

  op::Epilogue& epilogue() {
    if (auto* conv = std::get_if<op::Conv>(&op)) return conv->epilogue;
    if (auto* product = std::get_if<op::IntegerProduct>(&op)) return product->epilogue;
    if (auto* product = std::get_if<op::BlockProduct>(&op)) return product->epilogue;
    return std::get<op::MatMul>(op).epilogue;
  }
  Value& bias() { return inputs[op::kBias]; }
  bool has_residual() const { return inputs[op::kResidual] != nullptr; }
  /// Nothing follows the bias, and any bias can be changed without work at run time and without 16-bit rounding.
  bool is_affine() {
    return epilogue().activation == Activation::None && !has_residual() && (bias() == nullptr || is_foldable(bias()));
  }
  /// `operand` with one value for each of the weight's outputs, if it varies along the channels alone.
  Value for_each_output(Builder& b, Value operand, const Shape& shape) const {
    Value vector = as_vector_along(b, operand, shape, channel_axis);
    const auto* conv = std::get_if<op::Conv>(&op);
    if (vector == nullptr || conv == nullptr || conv->shuffle == 1) return vector;
    const int64_t pixels = conv->shuffle * conv->shuffle;
    const auto tile = [&] {
      return b.reshape(b.broadcast(vector, {pixels, vector->count()}), {pixels * vector->count()});
    };
    return is_weight(vector) ? b.folded(tile) : tile();
  }
  Value emit(Builder& b) const { return b.permute(b.emit(op, inputs), order); }
};

/// Tries `absorb(heavy, other operand)` on a commutative node.
template <class Absorb>
Value absorb_operand(Value node, ScalarOp op, Absorb absorb) {
  if (!is(node, op)) return nullptr;
  return either_order(node, [&](Value x, Value operand) -> Value {
    auto heavy = Heavy::read_by(node, x);
    return heavy ? absorb(*heavy, operand) : nullptr;
  });
}

/// Also keeps the positions that rotary embeddings multiply this way out of 16-bit floats.
Value outer_product_as_map(Builder& b, Value node) {
  const bool fits = node->is<op::MatMul>() && node->index >= 0 && node->inputs[op::kData]->shape[-1] == 1 &&
                    node->as<op::MatMul>()->epilogue.scale == 1;
  return fits ? b.mul(node->inputs[op::kData], node->inputs[op::kWeight]) : nullptr;
}

/// Regrouping the rows before the product instead of after it brings the product next to its reader.
Value reshape_rows_first(Builder& b, Value node) {
  if (!node->is<op::Reshape>() || node->rank() < 2) return nullptr;
  Value product = node->inputs[0];
  if (!product->is<op::MatMul>() || product->uses != 1 || product->inputs[op::kWeight]->rank() != 2 ||
      product->shape[-1] != node->shape[-1]) {
    return nullptr;
  }
  std::vector<Value> inputs = product->inputs;
  Shape rows = node->shape;
  rows[-1] = inputs[op::kData]->shape[-1];
  inputs[op::kData] = b.reshape(inputs[op::kData], rows);
  if (inputs[op::kResidual] != nullptr) inputs[op::kResidual] = b.reshape(inputs[op::kResidual], node->shape);
  return b.emit(product->op, std::move(inputs));
}

Value absorb_factor(Builder& b, Value node) {
  const auto scaled = as_scaled(node);
  auto heavy = scaled ? Heavy::read_by(node, scaled->tensor) : std::nullopt;
  if (!heavy || !heavy->is_affine()) return nullptr;
  heavy->epilogue().scale *= static_cast<float>(scaled->factor);
  if (!std::isnormal(heavy->epilogue().scale)) return nullptr;
  if (heavy->bias() != nullptr) {
    Value number = node->inputs[node->inputs[0] == scaled->tensor ? 1 : 0];
    if (!is_weight(number) || number->count() != 1) return nullptr;
    heavy->bias() = b.map(operation_of(node), {heavy->bias(), b.reshape(number, {})});
  }
  return heavy->emit(b);
}

Value fold_channel_factors(Builder& b, Value node) {
  return absorb_operand(node, ScalarOp::Mul, [&](Heavy& heavy, Value operand) -> Value {
    Value& weight = heavy.inputs[op::kWeight];
    if (!heavy.is_affine() || !is_foldable(weight) || !is_weight(operand)) return nullptr;
    Value factors = heavy.for_each_output(b, operand, node->shape);
    if (factors == nullptr) return nullptr;
    const int trailing_axes = holds<op::Conv>(heavy.op) ? weight->rank() - 1 : 0;
    weight = b.mul(weight, b.reshape(factors, factors->shape + Dims::filled(trailing_axes, 1)));
    if (heavy.bias() != nullptr) heavy.bias() = b.mul(heavy.bias(), factors);
    return heavy.emit(b);
  });
}

Value absorb_bias(Builder& b, Value node) {
  return absorb_operand(node, ScalarOp::Add, [&](Heavy& heavy, Value operand) -> Value {
    if (!heavy.is_affine() || (heavy.bias() != nullptr && !is_weight(operand))) return nullptr;
    Value bias = heavy.for_each_output(b, operand, node->shape);
    if (bias == nullptr) return nullptr;
    heavy.bias() = heavy.bias() != nullptr ? b.add(heavy.bias(), bias) : bias;
    return heavy.emit(b);
  });
}

Value absorb_residual(Builder& b, Value node) {
  return absorb_operand(node, ScalarOp::Add, [&](Heavy& heavy, Value operand) -> Value {
    if (heavy.has_residual() || operand->count() != node->count() || operand->is<op::Broadcast>()) return nullptr;
    heavy.inputs[op::kResidual] = b.permute(b.reshape(operand, node->shape), inverse_order(heavy.order));
    heavy.epilogue().residual_last = heavy.epilogue().activation != Activation::None;
    return heavy.emit(b);
  });
}

Value absorb_activation(Builder& b, Value node) {
  const Activation activation = activation_of(node);
  auto heavy = activation != Activation::None ? Heavy::read_by(node, node->inputs[0]) : std::nullopt;
  if (!heavy || heavy->epilogue().activation != Activation::None) return nullptr;
  heavy->epilogue().activation = activation;
  return heavy->emit(b);
}

/// How often a formula reads x, not counting the parts of it that something else reads too.
int own_reads(Value formula, Value x) {
  int reads = 0;
  for (Value input : formula->inputs) {
    reads += input == x ? 1 : (input->is<op::Map>() && input->uses == 1 ? own_reads(input, x) : 0);
  }
  return reads;
}

/// For an activation that is a formula of x, and no single operation.
Value absorb_formula(Builder& b, Value node, Value x, Activation activation, double slope = 0) {
  auto heavy = Heavy::read_by(node, x, own_reads(node, x));
  if (!heavy || heavy->epilogue().activation != Activation::None) return nullptr;
  heavy->epilogue().activation = activation;
  heavy->epilogue().low = static_cast<float>(slope);
  return heavy->emit(b);
}

Value absorb_hard_swish(Builder& b, Value node) {
  static const auto kSpellings = [] {
    const Pattern x = Pattern::symbol(0);
    const auto up_to = [](double high, Pattern y) {
      return Pattern::apply(ScalarOp::Min, {Pattern::apply(ScalarOp::Max, {std::move(y), 0}), high});
    };
    return std::array{x * up_to(1, x * (1.0 / 6) + 0.5), x * up_to(6, x + 3) * (1.0 / 6)};
  }();
  for (const Pattern& spelling : kSpellings) {
    if (const auto match = spelling.match(node))
      return absorb_formula(b, node, match->symbols[0], Activation::HardSwish);
  }
  return nullptr;
}

Value absorb_leak(Builder& b, Value node) {
  static const auto kSpellings = [] {
    const Pattern x = Pattern::symbol(0), leak = Pattern::symbol(1);
    const auto less = [](Pattern low, Pattern high) {
      return Pattern::apply(ScalarOp::Less, {std::move(low), std::move(high)});
    };
    return std::array{Pattern::apply(ScalarOp::Max, {x, leak}), Pattern::apply(ScalarOp::Where, {less(x, 0), leak, x}),
                      Pattern::apply(ScalarOp::Where, {less(0, x), x, leak})};
  }();
  for (const Pattern& spelling : kSpellings) {
    const auto match = spelling.match(node);
    const auto leak = match ? as_scaled(match->symbols[1]) : std::nullopt;
    if (leak && leak->tensor == match->symbols[0] && leak->factor > 0 && leak->factor <= 1) {
      return absorb_formula(b, node, leak->tensor, Activation::LeakyRelu, leak->factor);
    }
  }
  return nullptr;
}

Value absorb_bound(Builder& b, Value node) {
  const bool from_below = is(node, ScalarOp::Max);
  return absorb_operand(node, from_below ? ScalarOp::Max : ScalarOp::Min, [&](Heavy& heavy, Value operand) -> Value {
    const auto bound = static_cast<float>(uniform_value(operand).value_or(NAN));
    op::Epilogue& epilogue = heavy.epilogue();
    if (std::isnan(bound) || epilogue.residual_last) return nullptr;
    if (epilogue.activation == Activation::None || epilogue.activation == Activation::Relu) {
      epilogue.low = epilogue.activation == Activation::Relu ? 0 : -kInfinity;
      epilogue.high = kInfinity;
      epilogue.activation = Activation::Clamp;
    }
    if (epilogue.activation != Activation::Clamp) return nullptr;
    for (float* end : {&epilogue.low, &epilogue.high})
      *end = from_below ? std::max(*end, bound) : std::min(*end, bound);
    return heavy.emit(b);
  });
}

}  // namespace

void fuse_epilogues(Builder& b) {
  rewrite(b, {outer_product_as_map, reshape_rows_first, absorb_shuffle, absorb_unshuffle, absorb_factor,
              fold_channel_factors, absorb_bias, absorb_residual, absorb_activation, absorb_hard_swish, absorb_leak,
              absorb_bound});
}

}  // namespace hotgraph::passes
