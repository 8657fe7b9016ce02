#pragma once

#include <limits>

#include "base/text.h"
#include "ir/builder.h"

// This folder writes the operations that have no op of their own in terms of those that do, for the ONNX importer and
// for traced functions alike. Here is what its families share.

namespace hotgraph::compose {

using Reduction = op::Reduce::Kind;

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// ---- Arguments

/// The choice of this name. Throws InputError, which lists the names, if there is none.
template <class Choice>
Choice named(std::string_view what, std::string_view name,
             std::initializer_list<std::pair<std::string_view, Choice>> choices) {
  std::vector<std::string> names;
  for (const auto& [known, choice] : choices) {
    if (known == name) return choice;
    names.push_back(quote(known));
  }
  fail<InputError>(what, " must be one of ", join(names), ", not ", quote(name));
}

/// Axes in [0, rank), none of them twice.
Dims distinct_axes(std::span<const int64_t> axes, int rank);
/// The same, but no axes stand for all.
Dims axes_or_all(std::span<const int64_t> axes, int rank);
void require_rank(Value x, int least, int most = kMaxRank);

// ---- Shapes

/// The number of elements in the axes [first, last).
inline int64_t extent_of(Value x, int first, int last) { return element_count(x->shape.sub(first, last)); }
inline Shape with_extent(Shape shape, int64_t axis, int64_t extent) {
  shape[axis] = extent;
  return shape;
}
/// A vector, shaped to broadcast along one axis of a tensor of this rank.
Value along_axis(Builder& b, Value vector, int axis, int rank);
/// A parameter of shape [C, ...], shaped to broadcast against x of shape [N, C, ...].
Value per_channel(Builder& b, Value parameter, Value x);

// ---- Tensors

/// Casts 16-bit floats to float32, for formulas whose intermediate values would overflow or round badly.
inline Value widened(Builder& b, Value x) { return is_half(x->dtype) ? b.cast(x, DType::F32) : x; }
inline Value filled(Builder& b, double value, DType dtype, const Shape& shape) {
  return b.broadcast(b.scalar(value, dtype), shape);
}
inline Value less(Builder& b, Value x, Value y) { return b.map(ScalarOp::Less, {x, y}); }
inline Value clamp(Builder& b, Value x, double low, double high) {
  return b.map(ScalarOp::Min, b.map(ScalarOp::Max, x, low), high);
}
inline Value flipped(Builder& b, Value x, int axis) {
  const int64_t extent = x->shape[axis];
  return extent > 1 ? b.slice(x, axis, extent - 1, extent, -1) : x;
}
/// Pads one axis with a scalar, or with zero if `fill` is null. A negative amount crops.
Value padded(Builder& b, Value x, int axis, int64_t before, int64_t after, Value fill = nullptr);
/// Puts `dilation - 1` zeros between the elements of one axis.
Value dilated(Builder& b, Value x, int axis, int64_t dilation);
/// Repeats an axis as a whole (a b a b) or element by element (a a b b).
enum class Repeat : uint8_t { Whole, Elements };
Value repeated(Builder& b, Value x, int axis, int64_t times, Repeat how);

/// The sum of terms * weights over one axis, which is dropped. The terms are cast to the weights' type.
Value weighted_sum(Builder& b, Value terms, Value weights, int axis);

}  // namespace hotgraph::compose
