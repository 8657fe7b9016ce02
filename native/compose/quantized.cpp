#include "compose/quantized.h"

#include "compose/basics.h"

namespace hotgraph::compose {
namespace {

void require_bytes(const Codes& x) {
  if (x.codes->dtype != DType::U8 && x.codes->dtype != DType::I8) {
    fail<InputError>("expected int8 or uint8, found ", x.codes->type());
  }
  if (x.zero && x.zero->dtype != x.codes->dtype) {
    fail<InputError>("the zero point of ", x.codes->type(), " is ", x.zero->type());
  }
}

bool applies(const Node& node, const op::Map& map) {
  const auto same = [](const Instruction& a, const Instruction& b) {
    return a.op == b.op && a.type == b.type && a.operands == b.operands && a.literal.integer == b.literal.integer;
  };
  return node.is<op::Map>() && std::ranges::equal(node.as<op::Map>()->program, map.program, same);
}

/// Moves codes by 128 into the other 8-bit type.
op::Map moving_map(DType from) {
  const DType to = from == DType::U8 ? DType::I8 : DType::U8;
  return {{{ScalarOp::Input, from},
           {ScalarOp::Cast, to},
           {ScalarOp::Literal, to, {}, integer_scalar(to == DType::U8 ? 128 : -128)},
           {ScalarOp::Xor, to, {1, 2}}}};
}

bool is_moved_to_signed(Value codes) { return codes->dtype == DType::I8 && applies(*codes, moving_map(DType::U8)); }

Value moved(Builder& b, Value codes) {
  if (is_moved_to_signed(codes)) return codes->inputs[0];
  return derived_from(b, codes, [&] { return b.emit(moving_map(codes->dtype), {codes}); });
}

/// Moves the codes and the zero point alike if they have the other 8-bit type. The zero point is spelled out.
Codes as_type(Builder& b, const Codes& x, DType dtype) {
  Value zero = x.zero ? x.zero : b.scalar(0, x.codes->dtype);
  return x.codes->dtype == dtype ? Codes{x.codes, zero} : Codes{moved(b, x.codes), moved(b, zero)};
}

/// Products take uint8, so int8 activations are made as that and moved, and their readers look behind the move. A zero
/// point that is a weight is moved only once.
bool can_move(Value zero) {
  const auto* leaf = zero ? zero->as<op::Const>() : nullptr;
  return leaf != nullptr && leaf->value->is_weight() && zero->dtype == DType::I8;
}

/// The answer for a weight is folded, so that later plans do not read it again.
bool is_zero(Builder& b, Value x) {
  if (!x->is<op::Const>()) return false;
  if (x->count() > 1) x = b.reduce(Reduction::Max, b.cast(x, DType::Bool), Dims::axes(x->rank()));
  return x->count() == 1 && b.evaluate(x).integers()[0] == 0;
}

bool is_per_column(Value x) { return !x || x->count() == 1 || x->count() == x->shape[-1]; }

Value per_column(Builder& b, Value x, int64_t columns) {
  if (!x) return nullptr;
  if (x->count() != 1 && x->count() != columns) {
    fail<InputError>("expected one value or one for each of ", columns, " outputs, found ", x->type());
  }
  return derived_from(b, x, [&] { return b.broadcast(b.reshape(x, {x->count()}), {columns}); });
}

/// The weights are [G, N, K].
Value integer_product(Builder& b, const op::IntegerProduct& product, Codes x, Codes w, Value offset, Value scale) {
  const int64_t columns = extent_of(w.codes, product.window ? 0 : 1, 2);
  x = as_type(b, x, DType::U8);
  w = as_type(b, w, DType::I8);
  if (x.zero->count() != 1) fail<InputError>("the input must have one zero point, not ", x.zero->type());
  Value w_zero = is_zero(b, w.zero) ? nullptr : per_column(b, w.zero, columns);
  return b.emit(product, {x.codes, w.codes, nullptr, nullptr, b.reshape(x.zero, {}), w_zero,
                          per_column(b, offset, columns), per_column(b, scale, columns)});
}

Value centred(Builder& b, const Codes& x, DType dtype) {
  Value codes = b.cast(x.codes, dtype);
  if (!x.zero) return codes;
  Value result = b.sub(codes, b.cast(x.zero, dtype));
  if (result->shape != codes->shape)
    fail<InputError>("the zero point ", x.zero->type(), " does not fit ", x.codes->type());
  return result;
}

/// The operands are matrices, or batches of them.
Value matrix_product(Builder& b, const Codes& x, const Codes& w, Value offset, Value scale) {
  const Shape &left = x.codes->shape, &right = w.codes->shape;
  if (left[-1] != right[-2]) fail<InputError>("cannot multiply ", x.codes->type(), " by ", w.codes->type());
  const Shape w_batch = right.sub(0, right.size() - 2);
  const Shape batch = broadcast_shapes(left.sub(0, left.size() - 2), w_batch);
  const int64_t matrices = element_count(w_batch) == 1 ? 1 : element_count(batch);
  if (matrices == 0) return filled(b, 0, scale ? DType::F32 : DType::I32, batch + Shape{left[-2], right[-1]});
  Value weights = matrices == 1 ? w.codes : b.broadcast(w.codes, batch + Shape{right[-2], right[-1]});
  weights = b.swap_axes(b.reshape(weights, {matrices, right[-2], right[-1]}), 1, 2);
  return integer_product(b, {}, {b.broadcast(x.codes, batch + Shape{left[-2], left[-1]}), x.zero}, {weights, w.zero},
                         offset, scale);
}

// One Map, and not one for each operation: a model has hundreds of these, and each node adds to a new shape's cost.
op::Map rounding_map(std::optional<DType> zero, DType dtype, CodeRange range) {
  op::Map map = copy_map(DType::F32);
  map.program.reserve(16);
  // float32 cannot hold the ends of a 32-bit range.
  const DType wide = size_of(dtype) > 2 ? DType::I64 : DType::F32;
  const auto last = [&] { return static_cast<uint16_t>(map.program.size() - 1); };
  const auto apply = [&](ScalarOp op, DType type) { map.program.push_back({op, type, {last()}}); };
  const auto combine = [&](ScalarOp op, const Instruction& operand) {
    const uint16_t left = last();
    map.program.push_back(operand);
    if (operand.type != wide) apply(ScalarOp::Cast, wide);
    map.program.push_back({op, wide, {left, last()}});
  };
  apply(ScalarOp::Round, DType::F32);
  if (wide != DType::F32) {
    // Adding the zero point must not wrap.
    constexpr int64_t kBeyondAnyCode = int64_t{1} << 40;
    apply(ScalarOp::Cast, wide);
    combine(ScalarOp::Max, {ScalarOp::Literal, wide, {}, integer_scalar(-kBeyondAnyCode)});
    combine(ScalarOp::Min, {ScalarOp::Literal, wide, {}, integer_scalar(kBeyondAnyCode)});
  }
  if (zero) combine(ScalarOp::Add, {ScalarOp::Input, *zero, {1}});
  combine(ScalarOp::Max, {ScalarOp::Literal, wide, {}, integer_scalar(range.least)});
  combine(ScalarOp::Min, {ScalarOp::Literal, wide, {}, integer_scalar(range.most)});
  apply(ScalarOp::Cast, dtype);
  return map;
}

}  // namespace

CodeRange range_of(DType dtype) {
  if (!is_integer(dtype) || size_of(dtype) > 4) fail<InputError>("cannot quantize to ", dtype);
  const int64_t count = int64_t{1} << (8 * size_of(dtype));
  return is_signed_integer(dtype) ? CodeRange{-count / 2, count / 2 - 1} : CodeRange{0, count - 1};
}

Value dequantize(Builder& b, const Quantized& x) {
  const Codes codes = can_move(x.zero) && is_moved_to_signed(x.codes) ? as_type(b, x, DType::U8) : Codes(x);
  return b.mul(centred(b, codes, DType::F32), b.cast(x.scale, DType::F32));
}

Value to_codes(Builder& b, Value scaled, Value zero, DType dtype, CodeRange range) {
  if (dtype == DType::I8 && can_move(zero) && !scaled->is<op::Const>()) {
    return moved(b, to_codes(b, scaled, moved(b, zero), DType::U8, {range.least + 128, range.most + 128}));
  }
  return b.emit(rounding_map(zero ? std::optional(zero->dtype) : std::nullopt, dtype, range),
                zero ? std::vector{scaled, zero} : std::vector{scaled});
}

bool rounds_to_bytes(const Node& node) {
  if (node.dtype != DType::U8) return false;
  return applies(node, rounding_map(node.inputs.size() > 1 ? std::optional(DType::U8) : std::nullopt, DType::U8,
                                    range_of(DType::U8)));
}

Quantized quantize_dynamically(Builder& b, Value x) {
  if (!is_float(x->dtype)) fail<InputError>("cannot quantize ", x->type());
  x = b.cast(x, DType::F32);
  Value both = b.emit(op::Calibrate{}, {x->count() > 0 ? x : b.scalar(0, DType::F32)});
  Value scale = b.reshape(b.slice(both, 0, 0, 1), {}), zero = b.reshape(b.slice(both, 0, 1, 1), {});
  return {{to_codes(b, b.div(x, scale), zero, DType::U8, range_of(DType::U8)), b.cast(zero, DType::U8)}, scale};
}

Value integer_matmul(Builder& b, const Codes& x, const Codes& w, Value offset, Value scale) {
  require_bytes(x);
  require_bytes(w);
  const bool matrices = x.codes->rank() >= 2 && w.codes->rank() >= 2;
  const bool fits_op = matrices && (!x.zero || x.zero->count() == 1) && is_per_column(w.zero);
  if (fits_op && is_per_column(offset) && is_per_column(scale)) return matrix_product(b, x, w, offset, scale);

  Value sums = fits_op ? matrix_product(b, x, w, nullptr, nullptr)
                       : b.matmul(centred(b, x, DType::I32), centred(b, w, DType::I32));
  if (offset) sums = b.add(sums, offset);
  return scale ? b.mul(b.cast(sums, DType::F32), scale) : sums;
}

Value integer_conv(Builder& b, const Codes& x, const Codes& w, const op::Window& window, int64_t groups, Value offset,
                   Value scale) {
  require_bytes(x);
  require_bytes(w);
  const Shape& shape = w.codes->shape;
  if (shape[0] % groups != 0) fail<InputError>("cannot divide the filters ", shape, " into ", groups, " groups");
  Value filters =
      b.reshape(b.move_axis(w.codes, 1, -1), {groups, shape[0] / groups, extent_of(w.codes, 1, shape.size())});
  return integer_product(b, {.window = window}, x, {filters, w.zero}, offset, scale);
}

Value packed_codes(Builder& b, Value codes, int bits) {
  const int per_byte = 8 / bits;
  return derived_from(b, codes, [&] {
    const int64_t count = codes->shape[-1] / per_byte;
    Value bytes = b.slice(codes, -1, 0, count, per_byte);
    for (int i = 1; i < per_byte; ++i) {
      bytes = b.add(bytes, b.mul(b.slice(codes, -1, i, count, per_byte), 1 << (i * bits)));
    }
    return bytes;
  });
}

Value unpacked_codes(Builder& b, Value bytes, int bits) {
  if (bits == 8) return bytes;
  return derived_from(b, bytes, [&] {
    Value shifts = b.cast(b.mul(b.iota(8 / bits), bits), DType::U8);
    Value shifted = b.map(ScalarOp::ShiftRight, {b.reshape(bytes, bytes->shape + Shape{1}), shifts});
    return b.reshape(b.map(ScalarOp::And, shifted, (1 << bits) - 1),
                     with_extent(bytes->shape, -1, bytes->shape[-1] * (8 / bits)));
  });
}

}  // namespace hotgraph::compose
