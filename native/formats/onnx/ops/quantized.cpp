#include "formats/onnx/ops/quantized.h"

#include <array>
#include <cmath>

#include "formats/onnx/narrow_types.h"
#include "formats/onnx/ops/windows.h"

namespace hotgraph::onnx {
namespace {

/// Calls `apply(x, scale, zero)` with the inputs shaped so that the parameters broadcast to x, and undoes that shaping.
template <class Apply>
Value at_granularity(Builder& b, const Call& c, Value x, Apply apply) {
  Value scale = c[1], zero = c.optional(2);
  if (zero && zero->count() != scale->count()) {
    fail<InputError>("the zero point ", zero->type(), " does not have the shape of the scale ", scale->type());
  }
  const auto with_shape = [&](Value data, const Shape& shape) {
    return apply(data, b.reshape(scale, shape), zero ? b.reshape(zero, shape) : nullptr);
  };
  if (scale->count() == 1) return with_shape(x, {});

  const int axis = normalize_axis(c.node.integer("axis", 1), x->rank());
  const int64_t extent = x->shape[axis], block = bounded(c.node.integer("block_size", 0), 0, "block_size");
  const Shape expected = block == 0 ? Shape{extent} : with_extent(x->shape, axis, ceil_div(extent, block));
  if (scale->shape != expected) {
    fail<InputError>("the scale is ", scale->type(), ", but axis ", axis, " of ", x->type(), " needs ", expected);
  }
  if (block == 0) return with_shape(x, with_extent(Shape::filled(x->rank(), 1), axis, extent));

  const int64_t size = std::min(block, extent);
  Value whole = padded(b, x, axis, 0, expected[axis] * size - extent);
  Shape blocks = expected;
  blocks.insert(axis + 1, 1);
  Value result = with_shape(b.reshape(whole, with_extent(blocks, axis + 1, size)), blocks);
  return b.slice(b.reshape(result, whole->shape), axis, 0, extent);
}

/// The nearest value of a narrow float type, with ties to even.
Value rounded_to(Builder& b, Value x, const NarrowType& type, bool saturate) {
  const bool saturates = saturate || type.overflow == NarrowType::Overflow::Saturates;
  x = saturates ? clamp(b, x, type.least, type.most) : clamp(b, x, 2 * type.least, 2 * type.most);
  // Veltkamp's splitting leaves the leading bits.
  Value spread = b.mul(x, std::ldexp(1, std::numeric_limits<float>::digits - 1 - type.mantissa_bits) + 1);
  Value normal = b.sub(spread, b.sub(spread, x));
  const double least_normal = std::ldexp(1, 1 - type.bias), step = std::ldexp(least_normal, -type.mantissa_bits);
  Value subnormal = b.mul(b.map(ScalarOp::Round, {b.div(x, step)}), step);
  Value y = b.where(b.map(ScalarOp::Less, b.map(ScalarOp::Abs, {x}), least_normal), subnormal, normal);
  if (saturates) return y;
  Value beyond = b.mul(y, type.overflow == NarrowType::Overflow::ToInfinity ? kInfinity : std::nan(""));
  return b.where(b.map(ScalarOp::Less, type.most, b.map(ScalarOp::Abs, {y})), beyond, y);
}

/// The type that an attribute names, where 0 names none.
DType type_or(const NodeProto& node, std::string_view attribute, DType fallback) {
  return node.integer(attribute, 0) != 0 ? type_attribute(node, attribute) : fallback;
}

Value dynamic_quantize_linear(Builder& b, const Call& c) {
  const Quantized y = compose::quantize_dynamically(b, c[0]);
  c.give(1, y.scale);
  c.give(2, y.zero);
  return y.codes;
}

Value matmul_integer(Builder& b, const Call& c) {
  return compose::integer_matmul(b, {c[0], per_row(b, c.optional(2))}, {c[1], c.optional(3)}, nullptr, nullptr);
}

Value conv_integer(Builder& b, const Call& c) {
  return compose::integer_conv(b, {c[0], c.optional(2)}, {c[1], c.optional(3)},
                               window_over(c[0], c.node, kernel_size(c[0], c[1])), groups_of(c.node), nullptr, nullptr);
}

/// Both QLinear products have their scales at 1, 4 and 6.
Value result_scale(Builder& b, const Call& c) {
  return b.div(b.mul(per_row(b, scale_at(b, c, 1)), scale_at(b, c, 4)), per_row(b, scale_at(b, c, 6)));
}

Value qlinear_matmul(Builder& b, const Call& c) {
  Value y = compose::integer_matmul(b, {c[0], per_row(b, c[2])}, {c[3], c[5]}, nullptr, result_scale(b, c));
  return requantized(b, y, per_row(b, c[7]), c[7]->dtype);
}

Value qlinear_conv(Builder& b, const Call& c) { return linear_conv(b, c, c[0]); }

constexpr auto kOperators = std::to_array<Operator>({
    {.name = "QuantizeLinear", .lower = quantize_linear, .inputs = {2, 3}, .lacking = lacking_in_quantize_linear},
    {"DequantizeLinear", dequantize_linear, {2, 3}},
    {.name = "DynamicQuantizeLinear", .lower = dynamic_quantize_linear, .most_outputs = 3},
    {"MatMulInteger", matmul_integer, {2, 4}},
    {.name = "ConvInteger", .lower = conv_integer, .inputs = {2, 4}, .lacking = lacking_in_window},
    {"QLinearMatMul", qlinear_matmul, {8}},
    {.name = "QLinearConv", .lower = qlinear_conv, .inputs = {8, 9}, .lacking = lacking_in_window},
});

}  // namespace

Value quantize_linear(Builder& b, const Call& c) {
  const int64_t written = c.node.integer("output_dtype", 0);
  const NarrowType* narrow = narrow_type(written != 0 ? written : c.node.integer(kNarrowInput, 0));
  const DType dtype =
      narrow ? narrow->carrier : type_or(c.node, "output_dtype", c.optional(2) ? c[2]->dtype : DType::U8);
  if (c.optional(2) && c[2]->dtype != dtype) fail<ModelError>("the zero point does not have the type of the result");
  const DType precision = type_or(c.node, "precision", DType::F32);

  return at_granularity(b, c, c[0], [&](Value x, Value scale, Value zero) {
    const auto narrowed = [&](Value value) { return widened(b, b.cast(value, precision)); };
    Value scaled = b.cast(narrowed(b.div(narrowed(x), narrowed(scale))), DType::F32);
    if (!narrow) return requantized(b, scaled, zero, dtype);
    if (is_integer(dtype)) {
      return compose::to_codes(b, scaled, zero, dtype, {std::lround(narrow->least), std::lround(narrow->most)});
    }
    if (zero) scaled = b.add(scaled, b.cast(zero, DType::F32));
    return b.cast(rounded_to(b, scaled, *narrow, c.node.flag("saturate", true)), dtype);
  });
}

Value dequantize_linear(Builder& b, const Call& c) {
  const DType dtype = type_or(c.node, "output_dtype", c[1]->dtype);
  if (!is_float(dtype)) fail<InputError>("the scale must be a float, not ", c[1]->type());
  const NarrowType* narrow = narrow_type(c.node.integer(kNarrowInput, 0));
  return b.cast(at_granularity(b, c, c[0],
                               [&](Value x, Value scale, Value zero) {
                                 // The bounds change no code. They tell the passes how few bits can hold a weight.
                                 if (narrow && is_integer(x->dtype) && x->is<op::Const>())
                                   x = compose::derived_from(b, x,
                                                             [&] { return clamp(b, x, narrow->least, narrow->most); });
                                 return compose::dequantize(b, {{x, zero}, scale});
                               }),
                dtype);
}

std::string lacking_in_quantize_linear(const NodeProto& node) {
  const int64_t code = node.integer("output_dtype", 0);
  return code == 0 || narrow_type(code) ? "" : unless_known_type(node, "output_dtype");
}

Value linear_conv(Builder& b, const Call& c, Value x) {
  for (const size_t index : {1, 6, 7}) {
    if (c[index]->count() != 1) fail<InputError>("input ", index, " must have one element, but is ", c[index]->type());
  }
  Value y = compose::integer_conv(b, {x, c[2]}, {c[3], c[5]}, window_over(x, c.node, kernel_size(x, c[3])),
                                  groups_of(c.node), c.optional(8), result_scale(b, c));
  return requantized(b, y, c[7], c[7]->dtype);
}

Value scale_at(Builder& b, const Call& c, size_t index) {
  Value scale = c[index];
  if (!is_float(scale->dtype)) fail<InputError>("input ", index, " must be a float scale, but is ", scale->type());
  return b.cast(scale->count() == 1 ? b.reshape(scale, {}) : scale, DType::F32);
}

Value requantized(Builder& b, Value scaled, Value zero, DType dtype) {
  if (zero && zero->count() == 1) zero = b.reshape(zero, {});
  if (zero) dtype = zero->dtype;
  return compose::to_codes(b, scaled, zero, dtype, compose::range_of(dtype));
}

Value per_row(Builder& b, Value parameter) {
  if (!parameter || parameter->rank() != 1) return parameter;
  return b.reshape(parameter, parameter->count() == 1 ? Shape{} : Shape{parameter->count(), 1});
}

std::span<const Operator> quantized_operators() { return kOperators; }

}  // namespace hotgraph::onnx
