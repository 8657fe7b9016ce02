#include <array>
#include <bit>
#include <cctype>
#include <numeric>

#include "base/quant.h"
#include "formats/onnx/ops/common.h"

// Operators that see a tensor's bits.

namespace hotgraph::onnx {
namespace {

Value bit_cast(Builder& b, const Call& c) {
  const DType from = c[0]->dtype, to = type_attribute(c.node, "to");
  // Between integers, a cast keeps the bits. To bool it leaves only the two values that there are.
  const bool casts = from == to || (!is_float(from) && !is_float(to) && size_of(from) == size_of(to));
  return casts ? b.cast(c[0], to) : b.emit(op::Reinterpret{to}, {c[0]});
}

/// `group` codes below `radix` make one number of `width` bits.
struct Coding {
  int64_t radix, group, width;
};

Coding coding_of(const NodeProto& node) {
  if (node.has("bits")) {
    const int64_t bits = node.integer("bits");
    if (bits < 1 || bits > 8) fail<ModelError>("bits must be from 1 to 8, not ", bits);
    return {int64_t{1} << bits, 1, bits};
  }
  const int64_t radix = node.integer("radix"), group = bounded(node.integer("group_size"), 1, "group_size");
  if (radix < 2 || radix > 256) fail<ModelError>("radix must be from 2 to 256, not ", radix);
  int64_t numbers = 1;
  for (int64_t i = 0; i < group; ++i) {
    if (numbers > std::numeric_limits<int64_t>::max() / radix) {
      fail<ModelError>(group, " codes of radix ", radix, " do not fit in 63 bits");
    }
    numbers *= radix;
  }
  return {radix, group, static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(numbers - 1)))};
}

// These four work along the last axis of int64 tensors, with the least significant digit first.

Value place_values(Builder& b, int64_t radix, int64_t digits) {
  return b.map(ScalarOp::Pow, static_cast<double>(radix), b.iota(digits));
}

Value split_digits(Builder& b, Value x, int64_t radix, int64_t digits) {
  if (digits == 1) return x;
  Value shifted = b.div(b.reshape(x, x->shape + Shape{1}), place_values(b, radix, digits));
  return b.reshape(b.map(ScalarOp::Rem, shifted, static_cast<double>(radix)),
                   with_extent(x->shape, -1, x->shape[-1] * digits));
}

/// Zeros fill up the last number.
Value join_digits(Builder& b, Value x, int64_t radix, int64_t digits) {
  if (digits == 1) return x;
  const Shape numbers = with_extent(x->shape, -1, ceil_div(x->shape[-1], digits));
  x = b.reshape(padded(b, x, x->rank() - 1, 0, numbers[-1] * digits - x->shape[-1]), numbers + Shape{digits});
  return b.reshape(b.reduce(Reduction::Sum, b.mul(x, place_values(b, radix, digits)), {-1}), numbers);
}

/// Cuts a stream of bits into numbers of another width.
Value regrouped(Builder& b, Value x, int64_t from_bits, int64_t to_bits) {
  const int64_t shared = std::gcd(from_bits, to_bits), radix = int64_t{1} << shared;
  return join_digits(b, split_digits(b, x, radix, from_bits / shared), radix, to_bits / shared);
}

int64_t word_bits(DType dtype) {
  if (dtype != DType::U8 && dtype != DType::U32) fail<InputError>("words must be uint8 or uint32, not ", dtype);
  return 8 * static_cast<int64_t>(size_of(dtype));
}

Value pack(Builder& b, const Call& c) {
  const Coding coding = coding_of(c.node);
  const DType word = c.node.has("output_type") ? type_attribute(c.node, "output_type") : DType::U8;
  const int64_t axis = c.node.integer("axis", -1);
  Value numbers = join_digits(b, b.cast(b.move_axis(c[0], axis, -1), DType::I64), coding.radix, coding.group);
  return b.move_axis(b.cast(regrouped(b, numbers, coding.width, word_bits(word)), word), -1, axis);
}

Value unpack(Builder& b, const Call& c) {
  const Coding coding = coding_of(c.node);
  const int64_t axis = c.node.integer("axis", -1), count = c.scalar(1).integer, bits = word_bits(c[0]->dtype);
  Value words = b.cast(b.move_axis(c[0], axis, -1), DType::I64);
  if (count < 0 || count > kMaxElements ||
      ceil_div(ceil_div(count, coding.group) * coding.width, bits) != words->shape[-1]) {
    fail<InputError>(c[0]->type(), " does not hold ", count, " codes along axis ", axis);
  }
  Value codes = split_digits(b, regrouped(b, words, bits, coding.width), coding.radix, coding.group);
  return b.move_axis(b.cast(b.slice(codes, -1, 0, count), DType::U8), -1, axis);
}

std::optional<Quant> block_format(const NodeProto& node) {
  std::string name(node.text("format"));
  for (char& letter : name) letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
#define X(format, number, elements, bytes) \
  if (name == "GGUF:" #format) return Quant::format;
  HOTGRAPH_QUANT_FORMATS(X)
#undef X
  return std::nullopt;
}

/// The blocks are decoded on the host, whenever the weight's elements are asked for.
Value dequantize_packed(Builder& b, const Call& c) {
  const Quant format = block_format(c.node).value_or(Quant::None);
  const TensorType type{DType::F32, Shape(c.node.integers("shape"))};
  if (type.rank() == 0 || type.shape[-1] % info_of(format).block_elements != 0 ||
      c[0]->type() != TensorType{DType::U8, {row_bytes(format, type.count())}}) {
    fail<InputError>(c[0]->type(), " is not the ", info_of(format).name, " blocks of a tensor of shape ", type.shape);
  }
  const auto decode = [format, type, blocks = b.evaluate(c[0]).dense()] {
    const HostTensor values = HostTensor::allocate(type);
    dequantize(format, blocks.data, values.as<float>(), type.count());
    return values;
  };
  Value values = b.constant(c.is_weight(0) ? Constant::weight(type, decode) : Constant::literal(decode()));
  return c.node.has("output_dtype") ? b.cast(values, type_attribute(c.node, "output_dtype")) : values;
}

std::string lacking_in_cast(const NodeProto& node) { return unless_known_type(node, "to"); }

std::string lacking_in_blocks(const NodeProto& node) {
  return block_format(node) ? unless_known_type(node, "output_dtype") : cat("format=", quote(node.text("format")));
}

constexpr auto kOperators = std::to_array<Operator>({
    {.name = "BitCast", .lower = bit_cast, .lacking = lacking_in_cast},
    {"Pack", pack},
    {.name = "Unpack", .lower = unpack, .inputs = {2}, .by_value = {1}},
    {.name = "DequantizePacked", .lower = dequantize_packed, .by_value = {0}, .lacking = lacking_in_blocks},
});

}  // namespace

std::span<const Operator> packing_operators() { return kOperators; }

}  // namespace hotgraph::onnx
