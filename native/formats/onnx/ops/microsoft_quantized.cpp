// The quantized operators of com.microsoft. All but the products dequantize, compute in float32, and quantize.

#include <array>

#include "formats/onnx/narrow_types.h"
#include "formats/onnx/ops/microsoft.h"
#include "formats/onnx/ops/quantized.h"
#include "formats/onnx/ops/windows.h"

namespace hotgraph::onnx {
namespace {

using compose::derived_from;

/// The values of the input whose scale and zero point follow it.
Value real_at(Builder& b, const Call& c, size_t index) {
  Value zero = c.optional(index + 2);
  return compose::dequantize(b, {{c[index], zero ? b.reshape(zero, {}) : nullptr}, scale_at(b, c, index + 1)});
}

/// Quantizes by the scale at `index` and the zero point after it.
Value quantized_by(Builder& b, const Call& c, size_t index, Value y, DType dtype) {
  return requantized(b, b.div(y, scale_at(b, c, index)), c.optional(index + 1), dtype);
}

/// Applies `compute` to x with its channels on axis 1.
template <class Compute>
Value channels_first(Builder& b, const Call& c, Value x, Compute compute) {
  return c.node.flag("channels_last") ? b.move_axis(compute(b.move_axis(x, -1, 1)), 1, -1) : compute(x);
}

/// An operator whose standard form has the same name without "QLinear", and the same attributes.
Value qlinear_unary(Builder& b, const Call& c) {
  const std::string_view name = c.node.op_type.substr(std::string_view("QLinear").size());
  Value y = channels_first(b, c, real_at(b, c, 0), [&](Value x) { return as_standard(b, c, name, {x}); });
  return quantized_by(b, c, 3, y, c[0]->dtype);
}

template <ScalarOp kOp>
Value qlinear_binary(Builder& b, const Call& c) {
  return quantized_by(b, c, 6, b.map(kOp, {real_at(b, c, 0), real_at(b, c, 3)}), c[0]->dtype);
}

Value qlinear_softmax(Builder& b, const Call& c) {
  Value x = real_at(b, c, 0);
  const int axis = normalize_axis(c.node.integer("axis", -1), x->rank());
  // Before opset 13, Softmax took all the axes from that one on.
  if (c.node.integer("opset") < 13) x = b.reshape(x, x->shape.sub(0, axis) + Shape{extent_of(x, axis, x->rank())});
  return quantized_by(b, c, 3, b.reshape(b.softmax(x, axis), c[0]->shape), c[0]->dtype);
}

Value qlinear_concat(Builder& b, const Call& c) {
  std::vector<Value> parts;
  for (size_t i = 2; i < c.input_count(); i += 3) parts.push_back(quantized_by(b, c, 0, real_at(b, c, i), c[i]->dtype));
  return b.concat(std::move(parts), c.node.integer("axis"));
}

Value qlinear_where(Builder& b, const Call& c) {
  return quantized_by(b, c, 7, b.where(c[0], real_at(b, c, 1), real_at(b, c, 4)), c[1]->dtype);
}

// ---- Integer products

Value qlinear_conv(Builder& b, const Call& c) {
  return channels_first(b, c, c[0], [&](Value x) { return linear_conv(b, c, x); });
}

Value qgemm(Builder& b, const Call& c) {
  const auto matrix = [&](Value x, std::string_view transpose) {
    require_rank(x, 2, 2);
    return c.node.flag(transpose) ? b.swap_axes(x, 0, 1) : x;
  };
  Value scale = b.mul(scale_at(b, c, 1), scale_at(b, c, 4));
  scale = derived_from(b, scale, [&] { return b.mul(scale, c.node.real("alpha", 1)); });
  if (c.optional(7)) scale = b.div(scale, scale_at(b, c, 7));
  Value y = compose::integer_matmul(b, {matrix(c[0], "transA"), c.optional(2)}, {matrix(c[3], "transB"), c.optional(5)},
                                    c.optional(6), scale);
  return c.optional(7) ? requantized(b, y, c.optional(8), c[0]->dtype) : y;
}

Value to_float_product(Builder& b, const Quantized& x, const Quantized& w, Value bias, DType dtype) {
  Value y = b.cast(compose::integer_matmul(b, x, w, nullptr, b.mul(x.scale, w.scale)), dtype);
  return bias ? b.add(y, bias) : y;
}

Value dynamic_quantize_matmul(Builder& b, const Call& c) {
  return to_float_product(b, compose::quantize_dynamically(b, c[0]), {{c[1], c.optional(3)}, scale_at(b, c, 2)},
                          c.optional(4), c[0]->dtype);
}

Value matmul_integer_to_float(Builder& b, const Call& c) {
  return to_float_product(b, {{c[0], per_row(b, c.optional(4))}, per_row(b, scale_at(b, c, 2))},
                          {{c[1], c.optional(5)}, scale_at(b, c, 3)}, c.optional(6), c[2]->dtype);
}

// ---- Weights in blocks

int bits_of(const NodeProto& node) { return static_cast<int>(node.integer("bits", 4)); }

Value shaped(Builder& b, Value x, const Shape& shape, std::string_view what) {
  if (x->count() != element_count(shape)) fail<InputError>("the ", what, " are ", x->type(), ", expected ", shape);
  return b.reshape(x, shape);
}

/// The first `count` codes of each row of bytes.
Value first_codes(Builder& b, Value bytes, int bits, int64_t count) {
  if (bytes->dtype != DType::U8) fail<InputError>("packed codes must be uint8, not ", bytes->type());
  return derived_from(b, bytes, [&] { return b.slice(compose::unpacked_codes(b, bytes, bits), -1, 0, count); });
}

Value matmul_nbits(Builder& b, const Call& c) {
  Value x = c[0];
  const op::BlockProduct product{bits_of(c.node), bounded(c.node.integer("block_size"), 16, "block_size")};
  const int64_t depth = bounded(c.node.integer("K"), 0, "K"), columns = bounded(c.node.integer("N"), 0, "N");
  if (x->rank() == 0 || x->shape[-1] != depth) fail<InputError>("expected rows of ", depth, ", found ", x->type());
  const Shape result = with_extent(x->shape, -1, columns);
  const auto with_bias = [&](Value y) { return c.optional(5) ? b.add(y, shaped(b, c[5], {columns}, "biases")) : y; };
  if (c[1]->count() == 0) return with_bias(filled(b, 0, x->dtype, result));

  const int64_t blocks = ceil_div(depth, product.block);
  Value codes = shaped(b, c[1], {columns, blocks * product.block * product.bits / 8}, "weights");
  Value scales = b.cast(shaped(b, c[2], {columns, blocks}, "scales"), DType::F32);
  Value zeros = c.optional(3);
  if (zeros && is_float(zeros->dtype)) {
    zeros = shaped(b, zeros, {columns, blocks}, "zero points");
  } else if (zeros) {
    zeros = first_codes(b, shaped(b, zeros, {columns, ceil_div(blocks * product.bits, 8)}, "zero points"), product.bits,
                        blocks);
  }
  Value rows = x->rank() == 1 ? b.reshape(x, {1, depth}) : x;
  Value y = b.emit(product, {rows, codes, nullptr, nullptr, scales, zeros ? b.cast(zeros, DType::F32) : nullptr});
  return with_bias(b.reshape(y, result));
}

/// Takes rows of a table whose last axis has `count` codes. Those of a narrow integer type are packed again, so that
/// they take no more memory than in the file.
Value gather_codes(Builder& b, const Call& c, Value table, int axis, int64_t count) {
  const NarrowType* narrow = narrow_type(c.node.integer(kNarrowInput, 0));
  if (!narrow) return first_codes(b, b.gather(table, c[1], axis), bits_of(c.node), count);
  if (is_float(table->dtype) || axis == table->rank() - 1 || count * narrow->bits % 8 != 0) {
    return b.gather(table, c[1], axis);
  }
  Value packed = derived_from(
      b, table, [&] { return compose::packed_codes(b, b.cast(b.sub(table, narrow->least), DType::U8), narrow->bits); });
  return b.add(b.cast(first_codes(b, b.gather(packed, c[1], axis), narrow->bits, count), table->dtype), narrow->least);
}

Value gather_block_quantized(Builder& b, const Call& c) {
  Value table = c[0], scales = c[2];
  require_rank(table, 1);
  require_rank(scales, table->rank(), table->rank());
  const int axis = normalize_axis(c.node.integer("gather_axis", 0), table->rank());
  const int blocked = normalize_axis(c.node.integer("quantize_axis", 1), table->rank());
  if (axis == blocked) fail<UnsupportedError>("gathering along the quantized axis is not supported");
  const bool packed = !c.node.has(kNarrowInput);
  const int64_t count = table->shape[-1] * (packed ? 8 / bits_of(c.node) : 1);
  Value codes = gather_codes(b, c, table, axis, count);

  const int blocked_now = blocked < axis ? blocked : blocked + c[1]->rank() - 1;
  const int64_t extent = codes->shape[blocked_now], written = c.node.integer("block_size", 128);
  const int64_t block = std::min(bounded(written == 0 ? extent : written, 1, "block_size"), extent);
  const auto spread = [&](Value x) {
    return b.slice(repeated(b, x, blocked_now, block, Repeat::Elements), blocked_now, 0, extent);
  };
  Value zeros = packed ? b.scalar(1 << (bits_of(c.node) - 1), DType::U8) : nullptr;
  if (c.optional(3)) zeros = spread(gather_codes(b, c, c[3], axis, scales->shape[-1]));
  Value factors =
      spread(b.gather(b.broadcast(scales, with_extent(scales->shape, axis, table->shape[axis])), c[1], axis));
  return b.cast(compose::dequantize(b, {{codes, zeros}, factors}), scales->dtype);
}

/// LSTM, with W and R transposed and quantized. Each has a scale for a direction, or one for each of its columns.
Value quantized_lstm(Builder& b, const Call& c) {
  std::array<Value, 8> inputs{};
  uint32_t weights = 0;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    inputs[i] = c.optional(i);
    if (c.is_weight(i)) weights |= 1U << i;
  }
  for (const int matrix : {1, 2}) {
    const int scale = 6 + 2 * matrix, zero = scale + 1;
    if (!c.is_weight(scale) || !c.is_weight(zero)) weights &= ~(1U << matrix);
    require_rank(c[matrix], 3, 3);
    inputs[matrix] = c.derived_from({matrix, scale, zero}, [&] {
      const auto by_row = [&](Value x) { return b.reshape(x, x->shape + Shape::filled(3 - x->rank(), 1)); };
      for (const int parameter : {scale, zero}) require_rank(c[parameter], 0, 2);
      return compose::dequantize(b, {{b.swap_axes(c[matrix], 1, 2), by_row(c[zero])}, by_row(c[scale])});
    });
  }
  std::vector<Value> outputs(c.output_count());
  Value y = find_operator("", "LSTM")->lower(b, Call(c.node, b, inputs, weights, outputs));
  for (size_t i = 1; i < outputs.size(); ++i) c.give(i, outputs[i]);
  return y;
}

std::string lacking_in_lstm(const NodeProto& node) { return find_operator("", "LSTM")->lacking(node); }

std::string lacking_in_bits(const NodeProto& node) {
  const int64_t bits = node.integer("bits", 4);
  return bits == 2 || bits == 4 || bits == 8 ? "" : cat("bits=", bits);
}

std::string lacking_in_matmul_nbits(const NodeProto& node) {
  if (node.has_input(4)) return "g_idx";
  const std::string attribute = unless_only(node, {"K", "N", "bits", "block_size", "accuracy_level"});
  return attribute.empty() ? lacking_in_bits(node) : attribute;
}

std::string lacking_in_gather(const NodeProto& node) {
  const bool same = node.integer("gather_axis", 0) == node.integer("quantize_axis", 1);
  return same ? "gather_axis equal to quantize_axis" : lacking_in_bits(node);
}

constexpr auto kOperators = std::to_array<Operator>({
    {.name = "QuantizeLinear", .lower = quantize_linear, .inputs = {2, 3}, .lacking = lacking_in_quantize_linear},
    {"DequantizeLinear", dequantize_linear, {2, 3}},
    {"QLinearAdd", qlinear_binary<ScalarOp::Add>, {2, 8}},
    {"QLinearMul", qlinear_binary<ScalarOp::Mul>, {2, 8}},
    {"QLinearSigmoid", qlinear_unary, {2, 5}},
    {"QLinearLeakyRelu", qlinear_unary, {2, 5}},
    {"QLinearGlobalAveragePool", qlinear_unary, {2, 5}},
    {.name = "QLinearAveragePool", .lower = qlinear_unary, .inputs = {2, 5}, .lacking = lacking_in_window},
    {"QLinearSoftmax", qlinear_softmax, {2, 5}},
    {"QLinearConcat", qlinear_concat, {5, kAnyNumber}},
    {"QLinearWhere", qlinear_where, {9}},
    {.name = "QLinearConv", .lower = qlinear_conv, .inputs = {8, 9}, .lacking = lacking_in_window},
    {"QGemm", qgemm, {2, 9}},
    {"DynamicQuantizeMatMul", dynamic_quantize_matmul, {3, 5}},
    {.name = "DynamicQuantizeLSTM",
     .lower = quantized_lstm,
     .inputs = {3, 12},
     .most_outputs = 3,
     .lacking = lacking_in_lstm},
    {"MatMulIntegerToFloat", matmul_integer_to_float, {4, 7}},
    {.name = "MatMulNBits", .lower = matmul_nbits, .inputs = {3, 6}, .lacking = lacking_in_matmul_nbits},
    {.name = "GatherBlockQuantized", .lower = gather_block_quantized, .inputs = {3, 4}, .lacking = lacking_in_gather},
});

}  // namespace

std::span<const Operator> microsoft_quantized_operators() { return kOperators; }

}  // namespace hotgraph::onnx
