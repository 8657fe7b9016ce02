#include "compose/indexing.h"

#include "compose/basics.h"

namespace hotgraph::compose {
namespace {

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

}  // namespace

Value gather_elements(Builder& b, Value data, Value indices, int along) {
  return b.gather(addressed_part(b, data, indices, along), indices, along, true);
}

Value scatter_elements(Builder& b, Value data, Value indices, Value updates, int along, op::Scatter::Kind kind) {
  Value result = b.scatter(addressed_part(b, data, indices, along), indices, updates, along, kind);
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

Value gather_nd(Builder& b, Value data, Value indices, int64_t batch_rank) {
  const Rows rows = rows_addressed(b, data, indices, batch_rank);
  return b.reshape(b.gather(rows.table, rows.numbers, 0), rows.numbers->shape + rows.row_shape);
}

Value scatter_nd(Builder& b, Value data, Value indices, Value updates, op::Scatter::Kind kind) {
  const Rows rows = rows_addressed(b, data, indices, 0);
  const Shape expected = rows.numbers->shape + rows.row_shape;
  if (updates->shape != expected) fail<InputError>("the updates must have shape ", expected, ", not ", updates->shape);
  const Shape flat{rows.numbers->count(), rows.table->shape[1]};
  Value targets = b.broadcast(along_axis(b, rows.numbers, 0, 2), flat);
  return b.reshape(b.scatter(rows.table, targets, b.reshape(updates, flat), 0, kind), data->shape);
}

Ranked top_k(Builder& b, Value x, int axis, int64_t count, bool largest) {
  if (count < 0 || count > x->shape[axis])
    fail<InputError>("cannot take ", count, " elements from axis ", axis, " of ", x->type());
  Value rows = b.move_axis(x, axis, -1);
  Value indices = b.emit(op::Sort{count, largest}, {rows});
  return {b.move_axis(b.gather(rows, indices, -1, true), -1, axis), b.move_axis(indices, -1, axis)};
}

}  // namespace hotgraph::compose
