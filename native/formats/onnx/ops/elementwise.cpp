#include <array>

#include "formats/onnx/ops/common.h"

namespace hotgraph::onnx {
namespace {

template <ScalarOp kOp>
Value unary(Builder& b, const Call& c) {
  return b.map(kOp, {c[0]});
}

/// Also the operators that take any number of inputs.
template <ScalarOp kOp>
Value binary(Builder& b, const Call& c) {
  Value result = c[0];
  for (size_t i = 1; i < c.input_count(); ++i) result = b.map(kOp, {result, c[i]});
  return result;
}

template <ScalarOp kOp>
Value swapped(Builder& b, const Call& c) {
  return b.map(kOp, {c[1], c[0]});
}

Value mean(Builder& b, const Call& c) {
  Value sum = widened(b, c[0]);
  for (size_t i = 1; i < c.input_count(); ++i) sum = b.add(sum, widened(b, c[i]));
  return b.cast(b.div(sum, static_cast<double>(c.input_count())), c[0]->dtype);
}

Value reciprocal(Builder& b, const Call& c) { return b.div(1, c[0]); }

Value modulo(Builder& b, const Call& c) {
  return b.map(c.node.flag("fmod") ? ScalarOp::Rem : ScalarOp::Mod, {c[0], c[1]});
}

bool is_exact_in(Builder& b, Value x, DType dtype) {
  if (!x->is<op::Const>() || x->count() > Constant::kSmall) return false;
  return std::ranges::all_of(b.evaluate(x).reals(), [&](double value) {
    std::array<std::byte, sizeof(double)> stored{};
    store_scalar(stored.data(), dtype, real_scalar(value));
    return load_scalar(stored.data(), dtype).real == value;
  });
}

Value power(Builder& b, const Call& c) {
  Value base = c[0], exponent = c[1];
  const DType dtype = base->dtype;
  DType common = dtype;
  if (exponent->dtype != dtype && !is_exact_in(b, exponent, dtype)) {
    if (is_float(dtype)) {
      common = dtype == DType::F64 || exponent->dtype == DType::F64 ? DType::F64 : DType::F32;
    } else {
      common = is_float(exponent->dtype) ? DType::F64 : DType::I64;
    }
  }
  return b.cast(b.map(ScalarOp::Pow, {b.cast(base, common), b.cast(exponent, common)}), dtype);
}

Value bit_shift(Builder& b, const Call& c) {
  Value x = c[0];
  if (c.node.text("direction") == "LEFT") return b.map(ScalarOp::ShiftLeft, {x, c[1]});
  if (!is_signed_integer(x->dtype)) return b.map(ScalarOp::ShiftRight, {x, c[1]});
  // A negative number must end as -1 however far it is shifted, so its complement is shifted instead.
  Value sign = b.map(ScalarOp::Neg, {b.cast(b.map(ScalarOp::Less, x, 0), x->dtype)});
  return b.map(ScalarOp::Xor, {b.map(ScalarOp::ShiftRight, {b.map(ScalarOp::Xor, {x, sign}), c[1]}), sign});
}

Value is_inf(Builder& b, const Call& c) {
  Value x = c[0];
  const bool negative = c.node.flag("detect_negative", true), positive = c.node.flag("detect_positive", true);
  if (!negative && !positive) return filled(b, 0, DType::Bool, x->shape);
  if (negative && positive) x = b.map(ScalarOp::Abs, {x});
  return b.map(ScalarOp::Equal, x, positive ? kInfinity : -kInfinity);
}

Value where(Builder& b, const Call& c) { return b.where(c[0], c[1], c[2]); }

Value clip(Builder& b, const Call& c) {
  Value x = c[0];
  const auto bound = [&](std::string_view attribute, size_t index) -> Value {
    if (c.optional(index)) return b.reshape(c[index], {});
    return c.node.has(attribute) ? b.scalar(c.node.real(attribute), x->dtype) : nullptr;
  };
  if (Value low = bound("min", 1)) x = b.map(ScalarOp::Max, {x, low});
  if (Value high = bound("max", 2)) x = b.map(ScalarOp::Min, {x, high});
  return x;
}

Value cast(Builder& b, const Call& c) { return b.cast(c[0], type_attribute(c.node, "to")); }
Value cast_like(Builder& b, const Call& c) { return b.cast(c[0], c[1]->dtype); }

// ---- Activations

Value where_negative(Builder& b, Value x, Value replacement) {
  return b.where(b.map(ScalarOp::Less, x, 0), replacement, x);
}

/// max(x, 0) + log(1 + exp(-|x|)), which cannot overflow.
Value soft_relu(Builder& b, Value x) {
  Value decay = b.map(ScalarOp::Exp, {b.map(ScalarOp::Neg, {b.map(ScalarOp::Abs, {x})})});
  return b.add(b.map(ScalarOp::Relu, {x}), b.map(ScalarOp::Log1p, {decay}));
}

Value leaky_relu(Builder& b, const Call& c) {
  const float slope = c.node.real("alpha", 0.01F);
  Value leak = b.mul(c[0], slope);
  return slope > 0 && slope <= 1 ? b.map(ScalarOp::Max, {c[0], leak}) : where_negative(b, c[0], leak);
}

Value parametric_relu(Builder& b, const Call& c) { return where_negative(b, c[0], b.mul(c[0], c[1])); }

Value thresholded_relu(Builder& b, const Call& c) {
  return b.where(b.map(ScalarOp::Less, c.node.real("alpha", 1), c[0]), c[0], b.scalar(0, c[0]->dtype));
}

Value exponential_unit(Builder& b, Value x, Value exponent, double alpha) {
  return where_negative(b, x, b.mul(b.map(ScalarOp::Expm1, {exponent}), alpha));
}

Value elu(Builder& b, const Call& c) { return exponential_unit(b, c[0], c[0], c.node.real("alpha", 1)); }

Value celu(Builder& b, const Call& c) {
  const float alpha = c.node.real("alpha", 1);
  return exponential_unit(b, c[0], b.div(c[0], alpha), alpha);
}

Value selu(Builder& b, const Call& c) {
  return b.mul(exponential_unit(b, c[0], c[0], c.node.real("alpha", 1.67326319F)), c.node.real("gamma", 1.05070102F));
}

Value hard_sigmoid(Builder& b, const Call& c) {
  return clamp(b, b.add(b.mul(c[0], c.node.real("alpha", 0.2F)), c.node.real("beta", 0.5F)), 0, 1);
}

Value hard_swish(Builder& b, const Call& c) { return b.mul(c[0], clamp(b, b.add(b.div(c[0], 6), 0.5), 0, 1)); }
Value softplus(Builder& b, const Call& c) { return soft_relu(b, c[0]); }
Value softsign(Builder& b, const Call& c) { return b.div(c[0], b.add(b.map(ScalarOp::Abs, {c[0]}), 1)); }
Value mish(Builder& b, const Call& c) { return b.mul(c[0], b.map(ScalarOp::Tanh, {soft_relu(b, c[0])})); }

// The next four were experimental until opset 10. Converters from Core ML, Keras and Caffe wrote them.

Value affine(Builder& b, const Call& c) { return b.add(b.mul(c[0], c.node.real("alpha", 1)), c.node.real("beta", 0)); }

Value scaled_tanh(Builder& b, const Call& c) {
  return b.mul(b.map(ScalarOp::Tanh, {b.mul(c[0], c.node.real("beta", 1))}), c.node.real("alpha", 1));
}

Value parametric_softplus(Builder& b, const Call& c) {
  return b.mul(soft_relu(b, b.mul(c[0], c.node.real("beta", 1))), c.node.real("alpha", 1));
}

Value image_scaler(Builder& b, const Call& c) {
  require_rank(c[0], 4, 4);
  Value scaled = b.mul(c[0], c.node.real("scale", 1));
  const std::span<const float> listed = c.node.reals("bias");
  if (listed.empty()) return scaled;
  const HostTensor bias = HostTensor::allocate({DType::F32, {std::ssize(listed)}});
  std::ranges::copy(listed, bias.as<float>());
  return b.add(scaled, per_channel(b, b.cast(b.literal(bias), scaled->dtype), scaled));
}

Value swish(Builder& b, Value x, const NodeProto& node) {
  const float alpha = node.real("alpha", 1);
  return alpha == 1 ? b.map(ScalarOp::Silu, {x}) : b.mul(x, b.map(ScalarOp::Sigmoid, {b.mul(x, alpha)}));
}

Value gelu(Builder& b, Value x, const NodeProto& node) {
  return b.map(node.text("approximate", "none") == "tanh" ? ScalarOp::GeluTanh : ScalarOp::Gelu, {x});
}

/// A second input is multiplied by the activation of the first.
template <Value (*kActivation)(Builder&, Value, const NodeProto&)>
Value gate(Builder& b, const Call& c) {
  if (!c.optional(1)) return kActivation(b, c[0], c.node);
  if (c[0]->type() != c[1]->type()) fail<InputError>("the gate ", c[0]->type(), " does not fit ", c[1]->type());
  return b.cast(b.mul(kActivation(b, widened(b, c[0]), c.node), widened(b, c[1])), c[0]->dtype);
}

Value shrink(Builder& b, const Call& c) {
  Value x = is_float(c[0]->dtype) ? c[0] : b.cast(c[0], DType::F64);
  const float threshold = c.node.real("lambd", 0.5F), bias = c.node.real("bias", 0);
  Value upper = b.where(b.map(ScalarOp::Less, threshold, x), b.sub(x, bias), b.scalar(0, x->dtype));
  return b.cast(b.where(b.map(ScalarOp::Less, x, -threshold), b.add(x, bias), upper), c[0]->dtype);
}

std::string lacking_in_cast(const NodeProto& node) { return unless_known_type(node, "to"); }
std::string lacking_in_shift(const NodeProto& node) { return unless_one_of(node, "direction", {"LEFT", "RIGHT"}); }
std::string lacking_in_gelu(const NodeProto& node) { return unless_one_of(node, "approximate", {"none", "tanh"}); }

using enum ScalarOp;

constexpr auto kOperators = std::to_array<Operator>({
    {"Abs", unary<Abs>},
    {"Acos", unary<Acos>},
    {"Acosh", unary<Acosh>},
    {"Asin", unary<Asin>},
    {"Asinh", unary<Asinh>},
    {"Atan", unary<Atan>},
    {"Atanh", unary<Atanh>},
    {"Ceil", unary<Ceil>},
    {"Cos", unary<Cos>},
    {"Cosh", unary<Cosh>},
    {"Erf", unary<Erf>},
    {"Exp", unary<Exp>},
    {"Expm1", unary<Expm1>},
    {"Floor", unary<Floor>},
    {"IsNaN", unary<IsNaN>},
    {"Log", unary<Log>},
    {"Log1p", unary<Log1p>},
    {"Neg", unary<Neg>},
    {"Not", unary<Not>},
    {"Relu", unary<Relu>},
    {"Round", unary<Round>},
    {"Sigmoid", unary<Sigmoid>},
    {"Sign", unary<Sign>},
    {"Sin", unary<Sin>},
    {"Sinh", unary<Sinh>},
    {"Sqrt", unary<Sqrt>},
    {"Tan", unary<Tan>},
    {"Tanh", unary<Tanh>},
    {"BitwiseNot", unary<Not>},
    {"Reciprocal", reciprocal},
    {"IsInf", is_inf},

    {"Add", binary<Add>, {2}},
    {"Sub", binary<Sub>, {2}},
    {"Mul", binary<Mul>, {2}},
    {"Div", binary<Div>, {2}},
    {"And", binary<And>, {2}},
    {"Or", binary<Or>, {2}},
    {"Xor", binary<Xor>, {2}},
    {"BitwiseAnd", binary<And>, {2}},
    {"BitwiseOr", binary<Or>, {2}},
    {"BitwiseXor", binary<Xor>, {2}},
    {"Equal", binary<Equal>, {2}},
    {"Less", binary<Less>, {2}},
    {"LessOrEqual", binary<LessEqual>, {2}},
    {"Greater", swapped<Less>, {2}},
    {"GreaterOrEqual", swapped<LessEqual>, {2}},
    {"Mod", modulo, {2}},
    {"Pow", power, {2}},
    {.name = "BitShift", .lower = bit_shift, .inputs = {2}, .lacking = lacking_in_shift},
    {"Max", binary<Max>, {1, kAnyNumber}},
    {"Min", binary<Min>, {1, kAnyNumber}},
    {"Sum", binary<Add>, {1, kAnyNumber}},
    {"Mean", mean, {1, kAnyNumber}},
    {"Where", where, {3}},
    {"Clip", clip, {1, 3}},

    {.name = "Cast", .lower = cast, .lacking = lacking_in_cast},
    {.name = "CastLike", .lower = cast_like, .inputs = {2}, .by_shape = {1}},

    {"Celu", celu},
    {"Elu", elu},
    {.name = "Gelu", .lower = gate<gelu>, .lacking = lacking_in_gelu},
    {.name = "GeGLU", .lower = gate<gelu>, .inputs = {2}, .lacking = lacking_in_gelu},
    {"HardSigmoid", hard_sigmoid},
    {"HardSwish", hard_swish},
    {"LeakyRelu", leaky_relu},
    {"Mish", mish},
    {"PRelu", parametric_relu, {2}},
    {"Selu", selu},
    {"Shrink", shrink},
    {"Softplus", softplus},
    {"Affine", affine},
    {"ScaledTanh", scaled_tanh},
    {"ParametricSoftplus", parametric_softplus},
    {"ImageScaler", image_scaler},
    {"Softsign", softsign},
    {"Swish", gate<swish>},
    {"SwiGLU", gate<swish>, {2}},
    {"ThresholdedRelu", thresholded_relu},
});

}  // namespace

std::span<const Operator> elementwise_operators() { return kOperators; }

}  // namespace hotgraph::onnx
