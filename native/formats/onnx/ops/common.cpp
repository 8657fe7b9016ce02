#include "formats/onnx/ops/common.h"

namespace hotgraph::onnx {

std::string unless_one_of(const NodeProto& node, std::string_view attribute,
                          std::initializer_list<std::string_view> known) {
  if (!node.has(attribute) || std::ranges::find(known, node.text(attribute)) != known.end()) return {};
  return cat(attribute, '=', quote(node.text(attribute)));
}

std::string unless_known_type(const NodeProto& node, std::string_view attribute) {
  if (!node.has(attribute) || element_type(node.integer(attribute))) return {};
  return describe_element_type(node.integer(attribute));
}

DType type_attribute(const NodeProto& node, std::string_view attribute) {
  const std::optional<DType> dtype = element_type(node.integer(attribute));
  if (!dtype) fail<UnsupportedError>(unless_known_type(node, attribute), " is not supported");
  return *dtype;
}

int64_t bounded(int64_t value, int64_t least, std::string_view what) {
  constexpr int64_t kMost = std::numeric_limits<int32_t>::max();
  if (value < least || value > kMost) fail<ModelError>(what, " must be from ", least, " to ", kMost, ", not ", value);
  return value;
}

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

Value repeated(Builder& b, Value x, int axis, int64_t times, Repeat how) {
  if (times == 1) return x;
  const int position = how == Repeat::Whole ? axis : axis + 1;
  Shape shape = x->shape;
  shape.insert(position, 1);
  Value copies = b.broadcast(b.reshape(x, shape), with_extent(shape, position, times));
  return b.reshape(copies, with_extent(x->shape, axis, extent_of(copies, axis, axis + 2)));
}

}  // namespace hotgraph::onnx
