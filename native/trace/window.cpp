#include "trace/window.h"

#include <array>

#include "base/text.h"
#include "ir/infer.h"

namespace hotgraph {
namespace trace {
namespace {

int64_t overhang(const op::Slice& slice, Value x) {
  return slice.step == 1 ? std::max<int64_t>(slice.start + slice.count - x->shape[slice.axis], 0) : 0;
}

Value take(Builder& b, Value x, const Op& view) {
  const auto* slice = std::get_if<op::Slice>(&view);
  if (slice != nullptr && overhang(*slice, x) > 0) {
    Shape padding = x->shape;
    padding[slice->axis] = overhang(*slice, x);
    x = b.concat({x, b.broadcast(b.scalar(0, x->dtype), padding)}, slice->axis);
  }
  return b.emit(view, {x});
}

/// A Concat where it can be, of which a plan that works in place copies only the new part.
Value replace_slice(Builder& b, Value x, op::Slice slice, Value values) {
  const int axis = slice.axis;
  if (slice.step < 0) {
    values = b.slice(values, axis, slice.count - 1, slice.count, -1);
    slice = {axis, slice.start + (slice.count - 1) * slice.step, slice.count, -slice.step};
  }
  if (slice.step == 1 || slice.count == 1) {
    const int64_t end = slice.start + slice.count - overhang(slice, x);
    return b.concat({b.slice(x, axis, 0, slice.start), b.slice(values, axis, 0, end - slice.start),
                     b.slice(x, axis, end, x->shape[axis] - end)},
                    axis);
  }
  const auto number = [&](int64_t value) { return b.scalar(integer_scalar(value), DType::I64); };
  Shape along = Dims::filled(x->rank(), 1);
  along[axis] = slice.count;
  Value positions = b.reshape(b.add(b.mul(b.iota(slice.count), number(slice.step)), number(slice.start)), along);
  return b.scatter(x, b.broadcast(positions, values->shape), values, axis);
}

Value put(Builder& b, Value x, const Op& view, Value values) {
  if (const auto* slice = std::get_if<op::Slice>(&view)) return replace_slice(b, x, *slice, values);
  if (const auto* permute = std::get_if<op::Permute>(&view)) return b.permute(values, inverse_order(permute->order));
  if (values->count() != x->count()) fail<InputError>("cannot write through a view that repeats elements");
  return b.reshape(values, x->shape);
}

}  // namespace

Window Window::of(const detail::Tensor& tensor) {
  return {tensor, {tensor.strides, static_cast<int64_t>(tensor.offset / size_of(tensor.dtype))}};
}

std::optional<Window> Window::view(const Op& op) const {
  Node node;
  static_cast<TensorType&>(node) = *this;
  const TensorType type = infer(op, std::array{&node});
  if (type.count() == 0) return whole(type);
  const std::optional<Placement> placed = place_view(op, shape, placement);
  return placed ? std::optional(Window{type, *placed}) : std::nullopt;
}

detail::Tensor Window::in(std::shared_ptr<detail::Block> block) const {
  return {*this, placement.strides, std::move(block), static_cast<size_t>(placement.offset) * size_of(dtype)};
}

HostTensor Window::in(const HostTensor& dense) const {
  return {*this, placement.strides, dense.data + static_cast<size_t>(placement.offset) * size_of(dtype), dense.owner};
}

Op op_of(const detail::ViewStep& step) {
  using Kind = detail::ViewStep::Kind;
  const std::vector<int64_t>& numbers = step.numbers;
  switch (step.kind) {
    case Kind::Reshape: return op::Reshape{Shape(numbers)};
    case Kind::Permute: return op::Permute{Dims(numbers)};
    case Kind::Broadcast: return op::Broadcast{Shape(numbers)};
    case Kind::Slice: break;
  }
  return op::Slice{static_cast<int>(numbers.at(0)), numbers.at(1), numbers.at(2), numbers.at(3)};
}

// From the outermost axis in, the last axis is cut into rows of one stride, and the rest of the window lies in a row.
Route route_to(const Window& window, int64_t count) {
  const Strides& strides = window.placement.strides;
  Shape distinct = window.shape;
  int64_t offset = window.placement.offset;
  int64_t reach = 1;
  for (int axis = 0; axis < window.rank(); ++axis) {
    if (strides[axis] == 0) distinct[axis] = 1;
    offset += std::min<int64_t>(strides[axis], 0) * (distinct[axis] - 1);
    reach += std::abs(strides[axis]) * (distinct[axis] - 1);
  }
  const Dims order = memory_order(distinct, strides);

  Route route;
  Shape rows;
  for (const int64_t axis : order) {
    const int64_t size = distinct[axis];
    const int64_t stride = std::abs(strides[axis]);
    if (size == 1) continue;
    reach -= stride * (size - 1);
    if (reach > stride) fail<InputError>("cannot write to memory in which the elements of ", window, " overlap");
    int64_t start = std::min(offset, count - size * stride);
    if (start < 0 || offset - start + reach > stride) start = offset;
    route.emplace_back(op::Slice{rows.size(), start, size * stride, 1});
    rows.push_back(size);
    route.emplace_back(op::Reshape{rows + Shape{stride}});
    if (strides[axis] < 0) route.emplace_back(op::Slice{rows.size() - 1, size - 1, size, -1});
    offset -= start;
    count = stride;
  }
  route.emplace_back(op::Slice{rows.size(), offset, 1, 1});
  route.emplace_back(op::Reshape{distinct.permuted(order)});
  route.emplace_back(op::Permute{inverse_order(order)});
  route.emplace_back(op::Broadcast{window.shape});
  return route;
}

Value follow(Builder& builder, Value root, std::span<const Op> route) {
  for (const Op& view : route) root = take(builder, root, view);
  return root;
}

Value write_back(Builder& builder, Value root, std::span<const Op> route, Value values) {
  std::vector<Value> stops{root};
  for (const Op& view : route) stops.push_back(take(builder, stops.back(), view));
  for (size_t i = route.size(); i-- > 0;) values = put(builder, stops[i], route[i], values);
  return values;
}

}  // namespace trace

namespace detail {

std::optional<GpuTensor> view_of(const GpuTensor& tensor, const ViewStep& step) {
  const Tensor& inside = *Access::inside(tensor);
  const std::optional<trace::Window> window = trace::Window::of(inside).view(trace::op_of(step));
  return window ? std::optional(to_handle(window->in(inside.block))) : std::nullopt;
}

void expose(const GpuTensor& tensor) { Access::inside(tensor)->block->make_variable(); }

bool may_have_changed(const GpuTensor& tensor) {
  Block& block = *Access::inside(tensor)->block;
  block.watch();
  return block.is_variable();
}

bool is_dense(const GpuTensor& tensor) { return Access::inside(tensor)->is_dense(); }

bool share_memory(const GpuTensor& a, const GpuTensor& b) {
  return Access::inside(a)->block == Access::inside(b)->block;
}

}  // namespace detail
}  // namespace hotgraph
