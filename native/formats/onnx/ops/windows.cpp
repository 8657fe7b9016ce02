#include "formats/onnx/ops/windows.h"

#include <array>

#include "compose/convolution.h"
#include "formats/onnx/ops/common.h"

namespace hotgraph::onnx {
namespace {

using compose::reach;

constexpr int kMostSpatialAxes = 3;

std::string_view auto_pad(const NodeProto& node) { return node.text("auto_pad", "NOTSET"); }
bool pads_to_same(const NodeProto& node) { return auto_pad(node).starts_with("SAME"); }

/// The part of a total padding that goes before an axis.
int64_t leading_share(const NodeProto& node, int64_t total) {
  return auto_pad(node) == "SAME_UPPER" ? total / 2 : total - total / 2;
}

Value with_bias(Builder& b, const Call& c, Value y) { return c.optional(2) ? b.add(y, per_channel(b, c[2], y)) : y; }

Value conv(Builder& b, const Call& c) {
  return with_bias(b, c, b.conv(c[0], c[1], window_over(c[0], c.node, kernel_size(c[0], c[1])), groups_of(c.node)));
}

Value conv_transpose(Builder& b, const Call& c) {
  Value x = c[0];
  op::Window window = written_window(c.node, kernel_size(x, c[1]));
  const int rank = window.size.size();
  const Dims extra = list_of(c.node, "output_padding", rank, 0);
  // Some writers put the batch and the channels in output_shape too.
  const std::span<const int64_t> asked = c.node.integers("output_shape");
  if (!asked.empty() && std::ssize(asked) < rank) fail<InputError>("output_shape is too short for ", x->type());
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t extent = x->shape[2 + axis], stride = window.strides[axis];
    const int64_t full = (extent - 1) * stride + reach(window, axis) + extra[axis];
    int64_t start = window.pad_before[axis], count = full - start - window.pad_after[axis];
    if (!asked.empty() || pads_to_same(c.node)) {
      count = asked.empty() ? extent * stride : bounded(asked.last(rank)[axis], 0, "output_shape");
      start = leading_share(c.node, std::max<int64_t>(full - count, 0));
    }
    window.pad_before[axis] = start;
    window.pad_after[axis] = full - extra[axis] - start - count;
  }
  const int64_t groups = groups_of(c.node);
  Value filters = c.derived_from({1}, [&] { return compose::transposed_filters(b, c[1], window, groups); });
  return with_bias(b, c, compose::conv_transpose(b, x, filters, window, groups));
}

Value deform_conv(Builder& b, const Call& c) {
  const op::Window window = written_window(c.node, kernel_size(c[0], c[1]));
  const int64_t offset_groups = bounded(c.node.integer("offset_group", 1), 1, "offset_group");
  Value y = compose::deform_conv(b, c[0], c[1], c[2], c.optional(4), window, groups_of(c.node), offset_groups);
  return c.optional(3) ? b.add(y, per_channel(b, c[3], y)) : y;
}

constexpr auto kOperators = std::to_array<Operator>({
    {.name = "Conv", .lower = conv, .inputs = {2, 3}, .lacking = lacking_in_window},
    {.name = "ConvTranspose", .lower = conv_transpose, .inputs = {2, 3}, .lacking = lacking_in_window},
    {.name = "DeformConv", .lower = deform_conv, .inputs = {3, 5}, .lacking = lacking_in_window},
});

}  // namespace

int spatial_rank(Value x) {
  require_rank(x, 3);
  if (x->rank() - 2 > kMostSpatialAxes) fail<UnsupportedError>(x->type(), " has more than three spatial axes");
  return x->rank() - 2;
}

Dims list_of(const NodeProto& node, std::string_view attribute, int count, int64_t least) {
  const std::span<const int64_t> list = node.integers(attribute);
  if (list.empty()) return Dims::filled(count, least);
  if (std::ssize(list) != count) {
    fail<InputError>(attribute, " has ", list.size(), " entries, but the input needs ", count);
  }
  for (const int64_t entry : list) bounded(entry, least, attribute);
  return Dims(list);
}

op::Window written_window(const NodeProto& node, const Dims& size) {
  const int rank = size.size();
  for (const int64_t extent : size) bounded(extent, 1, "a kernel's size");
  const Dims pads = auto_pad(node) == "VALID" ? Dims::filled(2 * rank, 0) : list_of(node, "pads", 2 * rank, 0);
  return {size, list_of(node, "strides", rank, 1), list_of(node, "dilations", rank, 1), pads.sub(0, rank),
          pads.sub(rank, 2 * rank)};
}

op::Window window_over(Value x, const NodeProto& node, const Dims& size) {
  op::Window window = written_window(node, size);
  if (!pads_to_same(node)) return window;
  for (int axis = 0; axis < size.size(); ++axis) {
    const int64_t extent = x->shape[2 + axis], stride = window.strides[axis];
    const int64_t total = std::max<int64_t>((ceil_div(extent, stride) - 1) * stride + reach(window, axis) - extent, 0);
    window.pad_before[axis] = leading_share(node, total);
    window.pad_after[axis] = total - window.pad_before[axis];
  }
  return window;
}

Dims kernel_size(Value x, Value w) {
  const int rank = spatial_rank(x) + 2;
  require_rank(w, rank, rank);
  return w->shape.sub(2, rank);
}

int64_t groups_of(const NodeProto& node) { return bounded(node.integer("group", 1), 1, "group"); }

op::Pool pool_over(Value x, const NodeProto& node, op::Pool::Kind kind) {
  if (node.integers("kernel_shape").empty()) fail<ModelError>("the attribute 'kernel_shape' is missing");
  const op::Window window = window_over(x, node, list_of(node, "kernel_shape", spatial_rank(x), 1));
  return {kind, window, node.flag("ceil_mode") && !pads_to_same(node), node.flag("count_include_pad")};
}

std::string lacking_in_window(const NodeProto& node) {
  if (node.integers("kernel_shape").size() > kMostSpatialAxes) return "more than three spatial axes";
  return unless_one_of(node, "auto_pad", {"", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

std::span<const Operator> window_operators() { return kOperators; }

}  // namespace hotgraph::onnx
