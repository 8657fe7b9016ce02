#include <array>

#include "compose/movement.h"
#include "formats/onnx/ops/common.h"

namespace hotgraph::onnx {
namespace {

/// A position that may count from the end, brought into [low, high].
int64_t clamp_position(int64_t position, int64_t extent, int64_t low, int64_t high) {
  return std::min(std::max(position < 0 ? position + extent : position, low), high);
}

Value shape(Builder& b, const Call& c) {
  const int rank = c[0]->rank();
  const int64_t start = clamp_position(c.node.integer("start", 0), rank, 0, rank);
  const int64_t end = clamp_position(c.node.integer("end", rank), rank, start, rank);
  return b.integers({c[0]->shape.begin() + start, c[0]->shape.begin() + end});
}

Value size(Builder& b, const Call& c) { return b.scalar(integer_scalar(c[0]->count()), DType::I64); }

Value reshape(Builder& b, const Call& c) {
  Value x = c[0];
  const Shape written(c.integers(1));
  const bool zero_copies = !c.node.flag("allowzero");
  Shape shape = written;
  std::optional<int> open;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0 && zero_copies && axis < x->rank()) shape[axis] = x->shape[axis];
    if (shape[axis] == -1 && !open) open = axis;
  }
  if (open) {
    const int64_t rest = element_count(with_extent(shape, *open, 1));
    if (rest == 0 || x->count() % rest != 0) fail<InputError>("cannot reshape ", x->type(), " to ", written);
    shape[*open] = x->count() / rest;
  }
  return b.reshape(x, shape);
}

Value flatten(Builder& b, const Call& c) {
  Value x = c[0];
  const int64_t written = c.node.integer("axis", 1);
  const int axis = written == x->rank() ? x->rank() : normalize_axis(written, x->rank());
  return b.reshape(x, {extent_of(x, 0, axis), extent_of(x, axis, x->rank())});
}

Value squeeze(Builder& b, const Call& c) {
  Value x = c[0];
  const Dims axes = distinct_axes(c.integers("axes", 1), x->rank());
  Shape shape;
  for (int axis = 0; axis < x->rank(); ++axis) {
    const bool dropped = axes.empty() ? x->shape[axis] == 1 : std::ranges::find(axes, axis) != axes.end();
    if (dropped && x->shape[axis] != 1) fail<InputError>("cannot squeeze axis ", axis, " of ", x->type());
    if (!dropped) shape.push_back(x->shape[axis]);
  }
  return b.reshape(x, shape);
}

Value unsqueeze(Builder& b, const Call& c) {
  const std::vector<int64_t> listed = c.integers("axes", 1);
  Dims axes = distinct_axes(listed, c[0]->rank() + Dims(listed).size());
  std::ranges::stable_sort(axes);
  Shape shape = c[0]->shape;
  for (const int64_t axis : axes) shape.insert(static_cast<int>(axis), 1);
  return b.reshape(c[0], shape);
}

Value transpose(Builder& b, const Call& c) {
  if (c.node.has("perm")) return b.permute(c[0], distinct_axes(c.node.integers("perm"), c[0]->rank()));
  Dims order = Dims::axes(c[0]->rank());
  std::ranges::reverse(order);
  return b.permute(c[0], order);
}

Value expand(Builder& b, const Call& c) {
  return b.broadcast(c[0], broadcast_shapes(c[0]->shape, Shape(c.integers(1))));
}

Value tile(Builder& b, const Call& c) {
  Value x = c[0];
  const std::vector<int64_t> repeats = c.integers(1);
  if (std::ssize(repeats) != x->rank()) fail<InputError>(repeats.size(), " repeats do not fit ", x->type());
  for (int axis = x->rank() - 1; axis >= 0; --axis) x = repeated(b, x, axis, repeats[axis], Repeat::Whole);
  return x;
}

Value concat(Builder& b, const Call& c) {
  std::vector<Value> parts;
  parts.reserve(c.input_count());
  for (size_t i = 0; i < c.input_count(); ++i) parts.push_back(c[i]);
  const int axis = normalize_axis(c.node.integer("axis"), c[0]->rank());
  // Programs feed an empty past whose other sizes are arbitrary, because ONNX Runtime does not look at them.
  const auto adds_nothing = [&](Value part) {
    return part->dtype == c[0]->dtype && part->rank() == c[0]->rank() && part->shape[axis] == 0;
  };
  if (std::ranges::any_of(parts, [](Value part) { return part->count() > 0; })) std::erase_if(parts, adds_nothing);
  return b.concat(std::move(parts), axis);
}

Value split(Builder& b, const Call& c) {
  Value x = c[0];
  const int axis = normalize_axis(c.node.integer("axis", 0), x->rank());
  const int64_t extent = x->shape[axis];
  const auto parts = static_cast<int64_t>(c.output_count());
  const std::vector<int64_t> sizes = c.integers("split", 1);
  if (!sizes.empty() && std::ssize(sizes) != parts) fail<InputError>(sizes.size(), " sizes for ", parts, " outputs");

  Value first = nullptr;
  int64_t start = 0;
  for (int64_t part = 0; part < parts; ++part) {
    const int64_t count = sizes.empty() ? std::min(ceil_div(extent, parts), extent - start) : sizes[part];
    if (count < 0 || count > extent - start || (part + 1 == parts && count != extent - start)) {
      fail<InputError>("the sizes [", join(sizes), "] do not add up to axis ", axis, " of ", x->type());
    }
    Value piece = b.slice(x, axis, start, count);
    c.give(part, piece);
    if (part == 0) first = piece;
    start += count;
  }
  return first;
}

Value slice_axis(Builder& b, Value x, int64_t axis, int64_t start, int64_t end, int64_t step) {
  if (step == 0) fail<InputError>("a step cannot be 0");
  const int64_t extent = x->shape[axis];
  if (extent == 0) return x;
  step = std::clamp(step, -extent, extent);
  start = clamp_position(start, extent, 0, step > 0 ? extent : extent - 1);
  end = step > 0 ? clamp_position(end, extent, start, extent) : clamp_position(end, extent, -1, start);
  const int64_t count = ceil_div(std::abs(end - start), std::abs(step));
  return b.slice(x, axis, count == 0 ? 0 : start, count, count > 1 ? step : 1);
}

Value slice(Builder& b, const Call& c) {
  Value x = c[0];
  const std::vector<int64_t> starts = c.integers("starts", 1), ends = c.integers("ends", 2), steps = c.integers(4);
  const std::vector<int64_t> listed = c.integers("axes", 3);
  const Dims axes = distinct_axes(listed.empty() ? Dims::axes(Dims(starts).size()).vector() : listed, x->rank());
  if (ends.size() != starts.size() || axes.size() != std::ssize(starts) ||
      (!steps.empty() && steps.size() != starts.size())) {
    fail<InputError>("starts, ends, axes and steps differ in length");
  }
  for (int i = 0; i < axes.size(); ++i) x = slice_axis(b, x, axes[i], starts[i], ends[i], steps.empty() ? 1 : steps[i]);
  return x;
}

/// `border` is left, top, right and bottom. A `scale`, which is the result's height and width, overrules the last two.
Value crop(Builder& b, const Call& c) {
  Value x = c[0];
  require_rank(x, 4, 4);
  const std::span<const int64_t> border = c.node.integers("border"), sizes = c.node.integers("scale");
  if (border.size() != 4) fail<ModelError>("border must have 4 entries, not ", border.size());
  if (!sizes.empty() && sizes.size() != 2) fail<ModelError>("scale must have 2 entries, not ", sizes.size());
  for (const int axis : {2, 3}) {
    const int64_t start = bounded(border[3 - axis], 0, "border"), room = x->shape[axis] - start;
    const int64_t count = sizes.empty() ? room - bounded(border[5 - axis], 0, "border") : sizes[axis - 2];
    if (count < 0 || count > room) fail<InputError>("the crop does not fit in ", c[0]->type());
    x = b.slice(x, axis, start, count);
  }
  return x;
}

Value pad(Builder& b, const Call& c) {
  Value x = c[0];
  const std::vector<int64_t> pads = c.integers("pads", 1);
  const Dims axes = c.optional(3) ? distinct_axes(c.integers(3), x->rank()) : Dims::axes(x->rank());
  if (std::ssize(pads) != 2 * int64_t{axes.size()}) fail<InputError>(pads.size(), " pads for ", axes.size(), " axes");
  using enum compose::PadMode;
  const auto mode =
      compose::named<compose::PadMode>("mode", c.node.text("mode", "constant"),
                                       {{"constant", Constant}, {"reflect", Reflect}, {"edge", Edge}, {"wrap", Wrap}});
  const bool has_fill = c.optional(2) && c[2]->count() > 0;
  Value fill = has_fill ? b.reshape(c[2], {}) : b.scalar(c.node.real("value", 0), x->dtype);
  for (int i = 0; i < axes.size(); ++i) {
    x = compose::pad(b, x, static_cast<int>(axes[i]), pads[i], pads[axes.size() + i], mode, fill);
  }
  return x;
}

template <Value (*kMove)(Builder&, Value, int64_t, compose::BlockOrder)>
Value move_blocks(Builder& b, const Call& c) {
  using enum compose::BlockOrder;
  return kMove(b, c[0], bounded(c.node.integer("blocksize"), 1, "blocksize"),
               c.node.text("mode", "DCR") == "CRD" ? ChannelsLead : ChannelsTrail);
}

std::string lacking_in_pad(const NodeProto& node) {
  return unless_one_of(node, "mode", {"constant", "reflect", "edge", "wrap"});
}
std::string lacking_in_blocks(const NodeProto& node) { return unless_one_of(node, "mode", {"DCR", "CRD"}); }

constexpr auto kOperators = std::to_array<Operator>({
    {.name = "Shape", .lower = shape, .by_shape = {0}},
    {.name = "Size", .lower = size, .by_shape = {0}},
    {.name = "Reshape", .lower = reshape, .inputs = {2}, .by_value = {1}},
    {"Flatten", flatten},
    {.name = "Squeeze", .lower = squeeze, .inputs = {1, 2}, .by_value = {1}},
    {.name = "Unsqueeze", .lower = unsqueeze, .inputs = {1, 2}, .by_value = {1}},
    {"Transpose", transpose},
    {.name = "Expand", .lower = expand, .inputs = {2}, .by_value = {1}},
    {.name = "Tile", .lower = tile, .inputs = {2}, .by_value = {1}},
    {"Concat", concat, {1, kAnyNumber}},
    {.name = "Split", .lower = split, .inputs = {1, 2}, .most_outputs = kAnyNumber, .by_value = {1}},
    {.name = "Slice", .lower = slice, .inputs = {1, 5}, .by_value = {1, 2, 3, 4}},
    {.name = "DynamicSlice", .lower = slice, .inputs = {3, 4}, .by_value = {1, 2, 3}},
    {"Crop", crop},
    {.name = "Pad", .lower = pad, .inputs = {1, 4}, .by_value = {1, 3}, .lacking = lacking_in_pad},
    {.name = "DepthToSpace", .lower = move_blocks<compose::pixel_shuffle>, .lacking = lacking_in_blocks},
    {.name = "SpaceToDepth", .lower = move_blocks<compose::pixel_unshuffle>, .lacking = lacking_in_blocks},
});

}  // namespace

std::span<const Operator> shape_operators() { return kOperators; }

}  // namespace hotgraph::onnx
