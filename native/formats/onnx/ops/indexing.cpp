#include <array>

#include "formats/onnx/ops/common.h"

namespace hotgraph::onnx {
namespace {

int axis_of(const Call& c) { return normalize_axis(c.node.integer("axis", 0), c[0]->rank()); }

Value gather(Builder& b, const Call& c) { return b.gather(c[0], c[1], axis_of(c)); }

/// The corner of `data` that elementwise indices address: on the other axes they may be shorter than it is.
Value addressed_part(Builder& b, Value data, Value indices, int axis) {
  require_rank(indices, data->rank(), data->rank());
  for (int other = 0; other < data->rank(); ++other) {
    if (other == axis) continue;
    if (indices->shape[other] > data->shape[other]) {
      fail<InputError>("the indices ", indices->type(), " are longer than ", data->type(), " on axis ", other);
    }
    data = b.slice(data, other, 0, indices->shape[other]);
  }
  return data;
}

Value gather_elements(Builder& b, const Call& c) {
  return b.gather(addressed_part(b, c[0], c[1], axis_of(c)), c[1], axis_of(c), true);
}

op::Scatter::Kind scatter_kind(const Call& c) {
  using enum op::Scatter::Kind;
  const std::string_view name = c.node.text("reduction", "none");
  if (name == "add") return Add;
  if (name == "mul") return Mul;
  if (name == "max") return Max;
  return name == "min" ? Min : Replace;
}

Value scatter_elements(Builder& b, const Call& c) {
  Value data = c[0];
  Value result = b.scatter(addressed_part(b, data, c[1], axis_of(c)), c[1], c[2], axis_of(c), scatter_kind(c));
  // What lay outside the addressed corner goes back round it, one axis at a time.
  for (int axis = 0; axis < data->rank(); ++axis) {
    const int64_t done = result->shape[axis];
    if (done == data->shape[axis]) continue;
    Value rest = b.slice(data, axis, done, data->shape[axis] - done);
    for (int later = axis + 1; later < data->rank(); ++later) rest = b.slice(rest, later, 0, result->shape[later]);
    result = b.concat({result, rest}, axis);
  }
  return result;
}

/// `data` as rows, and the row that each tuple along the last axis of `indices` selects.
struct Rows {
  Value table, numbers;
  Shape row_shape;
};

Rows rows_addressed(Builder& b, Value data, Value indices, int64_t batch_rank) {
  require_rank(indices, 1);
  const Shape tuples = indices->shape.sub(0, indices->rank() - 1);
  if (batch_rank < 0 || batch_rank > tuples.size() || indices->shape[-1] > data->rank() - batch_rank ||
      !std::equal(tuples.begin(), tuples.begin() + batch_rank, data->shape.begin())) {
    fail<InputError>("the indices ", indices->type(), " do not fit ", data->type(), " with ", batch_rank,
                     " batch axes");
  }
  const auto first = static_cast<int>(batch_rank), last = static_cast<int>(batch_rank + indices->shape[-1]);
  const auto component = [&](int axis) { return b.reshape(b.slice(indices, -1, axis - first, 1), tuples); };
  Rows rows{b.reshape(data, {extent_of(data, 0, last), extent_of(data, last, data->rank())}), nullptr,
            data->shape.sub(last, data->rank())};
  if (first == 0 && last == 1) {
    rows.numbers = component(0);
    return rows;
  }

  Value numbers =
      b.reshape(b.iota(extent_of(data, 0, first)), tuples.sub(0, first) + Shape::filled(tuples.size() - first, 1));
  for (int axis = first; axis < last; ++axis) {
    // Looking a component up among its axis's positions checks its range, and resolves a negative one.
    Value position = b.gather(b.iota(data->shape[axis]), component(axis), 0);
    numbers = b.add(b.mul(numbers, static_cast<double>(data->shape[axis])), position);
  }
  rows.numbers = b.broadcast(numbers, tuples);
  return rows;
}

Value gather_nd(Builder& b, const Call& c) {
  const Rows rows = rows_addressed(b, c[0], c[1], c.node.integer("batch_dims", 0));
  return b.reshape(b.gather(rows.table, rows.numbers, 0), rows.numbers->shape + rows.row_shape);
}

Value scatter_nd(Builder& b, const Call& c) {
  const Rows rows = rows_addressed(b, c[0], c[1], 0);
  const Shape expected = rows.numbers->shape + rows.row_shape;
  if (c[2]->shape != expected) fail<InputError>("the updates must have shape ", expected, ", not ", c[2]->shape);
  const Shape flat{rows.numbers->count(), rows.table->shape[1]};
  Value targets = b.broadcast(along_axis(b, rows.numbers, 0, 2), flat);
  return b.reshape(b.scatter(rows.table, targets, b.reshape(c[2], flat), 0, scatter_kind(c)), c[0]->shape);
}

Value non_zero(Builder& b, const Call& c) {
  const Shape& shape = c[0]->shape;
  const Strides strides = row_major(shape);
  const auto column = [&](const Dims& values) { return along_axis(b, b.integers(values), 0, 2); };
  return b.map(ScalarOp::Rem, {b.div(c[1], column(strides)), column(shape)});
}

Value compress(Builder& b, const Call& c) {
  require_rank(c[1], 1, 1);
  if (c.node.has("axis")) return b.gather(c[0], c[2], axis_of(c));
  return b.gather(b.reshape(c[0], {c[0]->count()}), c[2], 0);
}

std::string lacking_in_scatter(const NodeProto& node) {
  return unless_one_of(node, "reduction", {"none", "add", "mul", "max", "min"});
}

constexpr auto kOperators = std::to_array<Operator>({
    {"Gather", gather, {2}},
    {"GatherElements", gather_elements, {2}},
    {"GatherND", gather_nd, {2}},
    {"Scatter", scatter_elements, {3}},
    {.name = "ScatterElements", .lower = scatter_elements, .inputs = {3}, .lacking = lacking_in_scatter},
    {.name = "ScatterND", .lower = scatter_nd, .inputs = {3}, .lacking = lacking_in_scatter},
    {.name = "NonZero", .lower = non_zero, .by_shape = {0}, .locates = 0},
    {.name = "Compress", .lower = compress, .inputs = {2}, .by_shape = {1}, .locates = 1},
});

}  // namespace

std::span<const Operator> indexing_operators() { return kOperators; }

}  // namespace hotgraph::onnx
