#include "compose/basics.h"

namespace hotgraph::compose {

Dims distinct_axes(std::span<const int64_t> axes, int rank) {
  Dims result;
  for (const int64_t written : axes) {
    const int axis = normalize_axis(written, rank);
    if (std::ranges::find(result, axis) != result.end()) fail<InputError>("axis ", axis, " is listed twice");
    result.push_back(axis);
  }
  return result;
}

Dims axes_or_all(std::span<const int64_t> axes, int rank) {
  return axes.empty() ? Dims::axes(rank) : distinct_axes(axes, rank);
}

void require_rank(Value x, int least, int most) {
  if (x->rank() >= least && x->rank() <= most) return;
  const std::string upper = most == kMaxRank ? " or more" : cat(" to ", most);
  fail<InputError>("expected a tensor of rank ", least, most == least ? "" : upper, ", found ", x->type());
}

Value along_axis(Builder& b, Value vector, int axis, int rank) {
  return b.reshape(vector, with_extent(Shape::filled(rank, 1), axis, vector->count()));
}

Value per_channel(Builder& b, Value parameter, Value x) {
  if (parameter->rank() == 0 || parameter->rank() >= x->rank() || parameter->shape[0] != x->shape[1]) {
    fail<InputError>(parameter->type(), " does not have one value for each channel of ", x->type());
  }
  return b.reshape(parameter, parameter->shape + Shape::filled(x->rank() - 1 - parameter->rank(), 1));
}

Value padded(Builder& b, Value x, int axis, int64_t before, int64_t after, Value fill) {
  if (before == 0 && after == 0) return x;
  const int64_t extent = x->shape[axis], total = before + extent + after;
  if (total < 0) fail<InputError>("cannot crop ", extent - total, " elements from axis ", axis, " of ", x->type());

  if (!fill) fill = b.scalar(0, x->dtype);
  const auto block = [&](int64_t count) { return b.broadcast(fill, with_extent(x->shape, axis, count)); };
  const int64_t first = std::max<int64_t>(-before, 0), last = extent + std::min<int64_t>(after, 0);
  if (first >= last) return block(total);

  std::vector<Value> parts;
  if (before > 0) parts.push_back(block(before));
  parts.push_back(b.slice(x, axis, first, last - first));
  if (after > 0) parts.push_back(block(after));
  return b.concat(std::move(parts), axis);
}

Value dilated(Builder& b, Value x, int axis, int64_t dilation) {
  if (dilation == 1) return x;
  Shape shape = x->shape;
  shape.insert(axis + 1, 1);
  Value spaced = padded(b, b.reshape(x, shape), axis + 1, 0, dilation - 1);
  return padded(b, b.reshape(spaced, with_extent(x->shape, axis, x->shape[axis] * dilation)), axis, 0, 1 - dilation);
}

Value repeated(Builder& b, Value x, int axis, int64_t times, Repeat how) {
  if (times == 1) return x;
  const int position = how == Repeat::Whole ? axis : axis + 1;
  Shape shape = x->shape;
  shape.insert(position, 1);
  Value copies = b.broadcast(b.reshape(x, shape), with_extent(shape, position, times));
  return b.reshape(copies, with_extent(x->shape, axis, extent_of(copies, axis, axis + 2)));
}

Value weighted_sum(Builder& b, Value terms, Value weights, int axis) {
  // A few terms are added by one Map, which saves writing their products to memory.
  constexpr int64_t kMostUnrolled = kMaxMapInputs / 2;
  const int64_t count = terms->shape[axis], from_end = axis - terms->rank();
  Shape shape = terms->shape;
  shape.erase(axis);
  if (count > kMostUnrolled) {
    return b.reshape(b.reduce(Reduction::Sum, b.mul(b.cast(terms, weights->dtype), weights), {axis}), shape);
  }
  const auto part = [&](Value x, int64_t index) {
    Shape rest = x->shape;
    rest.erase(x->rank() + static_cast<int>(from_end));
    return b.cast(b.reshape(b.slice(x, from_end, index, 1), rest), weights->dtype);
  };
  Value sum = b.mul(part(terms, 0), part(weights, 0));
  for (int64_t i = 1; i < count; ++i) sum = b.add(sum, b.mul(part(terms, i), part(weights, i)));
  return sum;
}

}  // namespace hotgraph::compose
