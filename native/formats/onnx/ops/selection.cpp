// Unique and NonMaxSuppression. Each has a prelude that does the work and counts the results, so that only the count
// keys the plan that collects them.

#include <array>

#include "formats/onnx/ops/common.h"

namespace hotgraph::onnx {
namespace {

using Update = op::Scatter::Kind;

Value zeros(Builder& b, const Shape& shape) { return filled(b, 0, DType::I64, shape); }
Value ones(Builder& b, const Shape& shape) { return filled(b, 1, DType::I64, shape); }
Value ascending(Builder& b, Value keys) { return b.emit(op::Sort{keys->shape[-1], false}, {keys}); }

/// For each element of a row, the number of distinct smaller ones. All NaNs count as one value.
Value dense_ranks(Builder& b, Value keys) {
  const int64_t count = keys->shape[1];
  Value order = ascending(b, keys);
  Value sorted = b.gather(keys, order, 1, true);
  Value before = b.slice(sorted, 1, 0, count - 1);
  Value same = b.map(ScalarOp::Equal, {before, b.slice(sorted, 1, count > 1 ? 1 : 0, count - 1)});
  if (is_float(keys->dtype)) same = b.map(ScalarOp::Or, {same, b.map(ScalarOp::IsNaN, {before})});
  Value ranks = b.running_sum(padded(b, b.cast(b.map(ScalarOp::Not, {same}), DType::I64), 1, 1, 0), 1);
  return b.scatter(ranks, order, ranks, 1);
}

/// Gives (x, the rank of each of its slices, the number of distinct slices). Slices are ranked by merging the ranks of
/// neighbouring columns, which halves the columns with each sort.
Value rank_slices(Builder& b, const Call& c) {
  Value x = c.node.has("axis") ? c[0] : b.reshape(c[0], {c[0]->count()});
  const int axis = normalize_axis(c.node.integer("axis", 0), x->rank());
  const int64_t count = x->shape[axis];
  Value ranks = zeros(b, {1, count});
  if (x->count() > 0) {
    Value columns = b.reshape(b.move_axis(x, axis, -1), {x->count() / count, count});
    ranks = dense_ranks(b, x->dtype == DType::Bool ? b.cast(columns, DType::U8) : columns);
  }
  while (ranks->shape[0] > 1) {
    const int64_t pairs = ceil_div(ranks->shape[0], int64_t{2});
    Value even = padded(b, ranks, 0, 0, ranks->shape[0] % 2);
    Value major = b.mul(b.slice(even, 0, 0, pairs, 2), static_cast<double>(count));
    ranks = dense_ranks(b, b.add(major, b.slice(even, 0, 1, pairs, 2)));
  }
  ranks = b.reshape(ranks, {count});
  c.give(1, ranks);
  c.give(2, count == 0 ? zeros(b, {}) : b.add(b.reduce(Reduction::Max, ranks, {0}), 1));
  return x;
}

Value unique(Builder& b, const Call& c) {
  Value ranks = c[1];
  const int64_t total = ranks->count(), count = c.scalar(2).integer;
  Value unseen = filled(b, static_cast<double>(total), DType::I64, {count});
  Value firsts = b.scatter(unseen, ranks, b.iota(total), 0, Update::Min);
  if (!c.node.flag("sorted", true)) {
    Value order = ascending(b, firsts);
    firsts = b.gather(firsts, order, 0);
    ranks = b.gather(b.scatter(order, order, b.iota(count), 0), ranks, 0);
  }
  c.give(1, firsts);
  c.give(2, ranks);
  c.give(3, b.scatter(zeros(b, {count}), ranks, ones(b, {total}), 0, Update::Add));
  return b.gather(c[0], firsts, c.node.integer("axis", 0));
}

/// Boxes as op::Suppress takes them. The file's have any two opposite corners, or a centre and a size.
Value corners(Builder& b, Value boxes, bool centred) {
  Value first = b.slice(boxes, 2, 0, 2), second = b.slice(boxes, 2, 2, 2);
  if (!centred) return b.concat({b.map(ScalarOp::Min, {first, second}), b.map(ScalarOp::Max, {first, second})}, 2);
  Value half = b.mul(second, 0.5);
  return b.concat({b.sub(first, half), b.add(first, half)}, 2);
}

/// Gives (the boxes that each class keeps, how many those are for each, their total).
Value suppress(Builder& b, const Call& c) {
  Value boxes = c[0], scores = c[1];
  if (scores->rank() != 3 || boxes->shape != Shape{scores->shape[0], scores->shape[2], 4}) {
    fail<InputError>("boxes of ", boxes->type(), " do not fit scores of ", scores->type());
  }
  const auto given = [&](size_t index) { return c.optional(index) && c[index]->count() > 0; };
  const auto threshold = [&](size_t index) { return b.cast(b.reshape(c[index], {}), DType::F32); };
  const int64_t most = std::clamp<int64_t>(given(2) ? c.scalar(2).integer : 0, 0, scores->shape[2]);
  Value kept =
      b.emit(op::Suppress{most},
             {corners(b, b.cast(boxes, DType::F32), c.node.flag("center_point_box")), b.cast(scores, DType::F32),
              given(3) ? threshold(3) : b.scalar(0, DType::F32), given(4) ? threshold(4) : nullptr});
  Value counts = b.reduce(Reduction::Sum, b.cast(b.map(ScalarOp::Less, -1, kept), DType::I64), {2});
  counts = b.reshape(counts, {counts->count()});
  c.give(1, counts);
  c.give(2, b.reduce(Reduction::Sum, counts, {0}));
  return kept;
}

Value non_max_suppression(Builder& b, const Call& c) {
  Value kept = c[0], counts = c[1];
  const int64_t total = c.scalar(2).integer;
  if (total == 0) return zeros(b, {0, 3});
  // A row belongs to the list after those that end at or before it.
  Value ends = b.running_sum(counts, 0);
  Value endings = b.scatter(zeros(b, {total + 1}), ends, ones(b, ends->shape), 0, Update::Add);
  Value lists = b.running_sum(b.slice(endings, 0, 0, total), 0);
  Value places = b.sub(b.iota(total), b.gather(b.sub(ends, counts), lists, 0));
  const auto classes = static_cast<double>(kept->shape[1]), most = static_cast<double>(kept->shape[2]);
  std::vector<Value> columns{b.div(lists, classes), b.map(ScalarOp::Rem, lists, classes),
                             b.gather(b.reshape(kept, {kept->count()}), b.add(b.mul(lists, most), places), 0)};
  for (Value& column : columns) column = b.reshape(column, {total, 1});
  return b.concat(std::move(columns), 1);
}

constexpr Operator kRankSlices{.name = "rank", .lower = rank_slices, .most_outputs = 3};
constexpr Operator kSuppress{.name = "suppress", .lower = suppress, .most_outputs = 3, .by_value = {2}};

constexpr auto kOperators = std::to_array<Operator>({
    {.name = "Unique", .lower = unique, .most_outputs = 4, .by_value = {2}, .prelude = &kRankSlices},
    {.name = "NonMaxSuppression",
     .lower = non_max_suppression,
     .inputs = {2, 5},
     .by_value = {2},
     .prelude = &kSuppress},
});

}  // namespace

std::span<const Operator> selection_operators() { return kOperators; }

}  // namespace hotgraph::onnx
