#include <array>

#include "formats/onnx/ops/common.h"

namespace hotgraph::onnx {
namespace {

constexpr int kMostSpatialAxes = 3;

int spatial_rank(Value x) {
  require_rank(x, 3);
  if (x->rank() - 2 > kMostSpatialAxes) fail<UnsupportedError>(x->type(), " has more than three spatial axes");
  return x->rank() - 2;
}

/// A list attribute of `count` entries. Each is at least `least`, which is also the default.
Dims list_of(const NodeProto& node, std::string_view attribute, int count, int64_t least) {
  const std::span<const int64_t> list = node.integers(attribute);
  if (list.empty()) return Dims::filled(count, least);
  if (std::ssize(list) != count) {
    fail<InputError>(attribute, " has ", list.size(), " entries, but the input needs ", count);
  }
  for (const int64_t entry : list) bounded(entry, least, attribute);
  return Dims(list);
}

std::string_view auto_pad(const NodeProto& node) { return node.text("auto_pad", "NOTSET"); }
bool pads_to_same(const NodeProto& node) { return auto_pad(node).starts_with("SAME"); }

/// The part of a total padding that goes before an axis.
int64_t leading_share(const NodeProto& node, int64_t total) {
  return auto_pad(node) == "SAME_UPPER" ? total / 2 : total - total / 2;
}

/// How many elements a window covers, gaps included.
int64_t reach(const op::Window& window, int axis) {
  return (bounded(window.size[axis], 1, "a kernel's size") - 1) * window.dilations[axis] + 1;
}

op::Window written_window(const NodeProto& node, const Dims& size) {
  const int rank = size.size();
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

Value with_bias(Builder& b, const Call& c, Value y) { return c.optional(2) ? b.add(y, per_channel(b, c[2], y)) : y; }

Value conv(Builder& b, const Call& c) {
  return with_bias(b, c, b.conv(c[0], c[1], window_over(c[0], c.node, kernel_size(c[0], c[1])), groups_of(c.node)));
}

// ---- ConvTranspose. With stride s, output i * s + r is the sum over j of x[i - j] w[j * s + r]. So it is an ordinary
// convolution with one filter for each phase r, whose results are then interleaved. No inserted zero is multiplied.

Value dilated(Builder& b, Value w, int axis, int64_t dilation) {
  if (dilation == 1) return w;
  Shape shape = w->shape;
  shape.insert(axis + 1, 1);
  Value spaced = padded(b, b.reshape(w, shape), axis + 1, 0, dilation - 1);
  return padded(b, b.reshape(spaced, with_extent(w->shape, axis, w->shape[axis] * dilation)), axis, 0, 1 - dilation);
}

/// From [C, O / groups, size...] to [O * phases, C / groups, taps...].
Value phase_filters(Builder& b, Value w, const op::Window& window, const Dims& taps, int64_t groups) {
  const int rank = taps.size();
  const int64_t inputs = w->shape[0] / groups, outputs = w->shape[1];
  Shape split{groups, inputs, outputs};
  Dims tap_axes, phase_axes;
  for (int axis = 0; axis < rank; ++axis) {
    w = dilated(b, w, 2 + axis, window.dilations[axis]);
    w = padded(b, w, 2 + axis, 0, taps[axis] * window.strides[axis] - w->shape[2 + axis]);
    tap_axes.push_back(split.size());
    phase_axes.push_back(split.size() + 1);
    split = split + Shape{taps[axis], window.strides[axis]};
  }
  w = b.reshape(w, split);
  for (const int64_t axis : tap_axes) w = flipped(b, w, static_cast<int>(axis));
  w = b.permute(w, Dims{0, 2} + phase_axes + Dims{1} + tap_axes);
  return b.reshape(w, Shape{extent_of(w, 0, 2 + rank), inputs} + taps);
}

/// From [N, O * phases, positions...] to [N, O, positions * phases...].
Value interleave_phases(Builder& b, Value y, const Dims& phases) {
  const int rank = phases.size();
  Shape shape{y->shape[0], y->shape[1] / element_count(phases)};
  y = b.reshape(y, shape + phases + y->shape.sub(2, 2 + rank));
  Dims order{0, 1};
  for (int axis = 0; axis < rank; ++axis) {
    order = order + Dims{2 + rank + axis, 2 + axis};
    shape.push_back(y->shape[2 + rank + axis] * phases[axis]);
  }
  return b.reshape(b.permute(y, order), shape);
}

Value conv_transpose(Builder& b, const Call& c) {
  Value x = c[0], w = c[1];
  const op::Window window = written_window(c.node, kernel_size(x, w));
  const int rank = window.size.size();
  const int64_t groups = groups_of(c.node);
  if (w->shape[0] != x->shape[1] || w->shape[0] % groups != 0) {
    fail<InputError>("the weight ", w->type(), " does not fit ", x->type(), " in ", groups, " groups");
  }

  Dims taps, margins;
  for (int axis = 0; axis < rank; ++axis) {
    taps.push_back(ceil_div(reach(window, axis), window.strides[axis]));
    margins.push_back(taps[axis] - 1);
  }
  Value filters = c.derived_from({1}, [&] { return phase_filters(b, w, window, taps, groups); });
  const Dims ones = Dims::filled(rank, 1);
  Value y = interleave_phases(b, b.conv(x, filters, {taps, ones, ones, margins, margins}, groups), window.strides);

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
    y = padded(b, y, 2 + axis, -start, start + count - y->shape[2 + axis]);
  }
  return with_bias(b, c, y);
}

// ---- Pools

op::Pool pool_over(Value x, const NodeProto& node, op::Pool::Kind kind) {
  if (node.integers("kernel_shape").empty()) fail<ModelError>("the attribute 'kernel_shape' is missing");
  const op::Window window = window_over(x, node, list_of(node, "kernel_shape", spatial_rank(x), 1));
  return {kind, window, node.flag("ceil_mode") && !pads_to_same(node), node.flag("count_include_pad")};
}

Value max_pool(Builder& b, const Call& c) {
  // The only integers that it takes have 8 bits.
  Value x = is_float(c[0]->dtype) ? c[0] : b.cast(c[0], DType::F32);
  return b.cast(b.pool(x, pool_over(x, c.node, op::Pool::Kind::Max)), c[0]->dtype);
}

Value average_pool(Builder& b, const Call& c) { return b.pool(c[0], pool_over(c[0], c.node, op::Pool::Kind::Average)); }

Value lp_pool(Builder& b, const Call& c) {
  const auto order = static_cast<double>(bounded(c.node.integer("p", 2), 1, "p"));
  op::Pool pool = pool_over(c[0], c.node, op::Pool::Kind::Average);
  pool.count_padding = true;
  Value mean = b.pool(b.map(ScalarOp::Pow, b.map(ScalarOp::Abs, {widened(b, c[0])}), order), pool);
  Value sum = b.mul(mean, static_cast<double>(element_count(pool.window.size)));
  return b.cast(b.map(ScalarOp::Pow, sum, 1 / order), c[0]->dtype);
}

std::string lacking_in_window(const NodeProto& node) {
  if (node.integers("kernel_shape").size() > kMostSpatialAxes) return "more than three spatial axes";
  if (node.op_type == "MaxPool" && node.has_output(1)) return "the Indices output";
  if (node.op_type == "LpPool" && node.flag("ceil_mode")) return "ceil_mode";
  return unless_one_of(node, "auto_pad", {"", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

constexpr auto kOperators = std::to_array<Operator>({
    {.name = "Conv", .lower = conv, .inputs = {2, 3}, .lacking = lacking_in_window},
    {.name = "ConvTranspose", .lower = conv_transpose, .inputs = {2, 3}, .lacking = lacking_in_window},
    {.name = "MaxPool", .lower = max_pool, .most_outputs = 2, .lacking = lacking_in_window},
    {.name = "AveragePool", .lower = average_pool, .lacking = lacking_in_window},
    {.name = "LpPool", .lower = lp_pool, .lacking = lacking_in_window},
});

}  // namespace

std::span<const Operator> window_operators() { return kOperators; }

}  // namespace hotgraph::onnx
