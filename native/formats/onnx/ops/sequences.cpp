// Sequences are the runtime's work. One that is made from a tensor or into one passes through the form that
// Action::Kind::Pack describes, so that plans do all the rearranging, and their size does not grow with its length.

#include <array>

#include "formats/onnx/ops/common.h"
#include "formats/onnx/steps.h"

namespace hotgraph::onnx {
namespace {

using Kind = Action::Kind;

/// An empty tensor can have any number of rows at no cost, but each of a sequence's tensors takes memory.
constexpr int64_t kMostPieces = int64_t{1} << 24;

/// Neighbouring pieces of one size.
struct Run {
  int64_t count = 0, size = 0;
};

/// Cuts x along an axis, and gives the packed form of the pieces.
Value cut(Builder& b, const Call& c, Value x, int axis, std::span<const Run> runs, bool keeps_axis) {
  std::vector<Value> parts;
  std::vector<int64_t> table;
  int64_t start = 0;
  for (const auto [count, size] : runs) {
    if (count > kMostPieces) fail<InputError>(x->type(), " would be cut into more than ", kMostPieces, " tensors");
    Shape piece = with_extent(x->shape, axis, size);
    Shape pieces = piece;
    if (keeps_axis) {
      pieces.insert(axis, count);
    } else {
      pieces[axis] = count;
      piece.erase(axis);
    }
    Value part = b.move_axis(b.reshape(b.slice(x, axis, start, count * size), pieces), axis, 0);
    parts.push_back(b.reshape(part, {part->count()}));
    table.push_back(count);
    table.insert(table.end(), piece.begin(), piece.end());
    start += count * size;
  }
  c.give(1, b.reshape(b.integers(table), {std::ssize(runs), std::ssize(table) / std::ssize(runs)}));
  return b.concat(std::move(parts), 0);
}

Value cut_as_split(Builder& b, const Call& c) {
  Value x = c[0];
  const int axis = normalize_axis(c.node.integer("axis", 0), x->rank());
  const int64_t extent = x->shape[axis];
  if (!c.optional(1)) return cut(b, c, x, axis, std::array{Run{extent, 1}}, c.node.flag("keepdims", true));
  if (c[1]->rank() == 0) {
    const int64_t size = c.scalar(1).integer;
    if (size < 1) fail<InputError>("the size of a piece must be at least 1, but is ", size);
    const int64_t rest = extent % size;
    return cut(b, c, x, axis, std::array{Run{extent / size, std::min(size, extent)}, Run{rest > 0 ? 1 : 0, rest}},
               true);
  }
  const std::vector<int64_t> sizes = c.integers(1);
  std::vector<Run> runs{Run{}};
  int64_t left = extent;
  for (const int64_t size : sizes) {
    left = size < 0 || size > left ? -1 : left - size;
    if (runs.back().size != size) runs.push_back({0, size});
    ++runs.back().count;
  }
  if (left != 0) fail<InputError>("the sizes [", join(sizes), "] do not add up to axis ", axis, " of ", x->type());
  return cut(b, c, x, axis, runs, true);
}

Value cut_into_rows(Builder& b, const Call& c) {
  const std::vector<int64_t> course = c.integers(1);
  const int axis = normalize_axis(course[0], c[0]->rank());
  return cut(b, c, course[1] != 0 ? flipped(b, c[0], axis) : c[0], axis, std::array{Run{c[0]->shape[axis], 1}}, false);
}

/// The runs of a packed sequence, each with its tensors along a new first axis.
std::vector<Value> runs_of(Builder& b, const Call& c) {
  const std::vector<int64_t> table = c.integers(1);
  std::vector<Value> runs;
  int64_t start = 0;
  for (auto row = table.begin(); row != table.end(); row += c[1]->shape[1]) {
    const Shape shape(std::vector<int64_t>(row, row + c[1]->shape[1]));
    runs.push_back(b.reshape(b.slice(c[0], 0, start, element_count(shape)), shape));
    start += element_count(shape);
  }
  return runs;
}

Value stacked(Builder& b, std::span<const Value> runs, int64_t axis) {
  if (runs.size() > 1) {
    const auto shape_of = [](Value run) { return run->shape.sub(1, run->rank()); };
    fail<InputError>("tensors of shapes ", shape_of(runs[0]), " and ", shape_of(runs[1]), " cannot be stacked");
  }
  return b.move_axis(runs[0], 0, axis);
}

Value concat_from_sequence(Builder& b, const Call& c) {
  if (!c.optional(0)) fail<InputError>("the sequence is empty");
  std::vector<Value> runs = runs_of(b, c);
  if (c.node.flag("new_axis")) return stacked(b, runs, c.node.integer("axis"));
  const int axis = normalize_axis(c.node.integer("axis"), runs[0]->rank() - 1);
  for (Value& run : runs) {
    Shape shape = run->shape.sub(1, run->rank());
    shape[axis] *= run->shape[0];
    run = b.reshape(b.move_axis(run, 0, axis), shape);
  }
  return b.concat(std::move(runs), axis);
}

Value stack(Builder& b, const Call& c) {
  if (!c.optional(0)) return c[3];
  const std::vector<int64_t> course = c.integers(2);
  Value whole = stacked(b, runs_of(b, c), course[0]);
  return course[1] != 0 ? flipped(b, whole, normalize_axis(course[0], whole->rank())) : whole;
}

// An optional tensor that is empty is null.

Value optional(Builder&, const Call& c) { return c.optional(0); }
Value has_element(Builder& b, const Call& c) { return b.scalar(c.optional(0) ? 1 : 0, DType::Bool); }

Value get_element(Builder&, const Call& c) {
  if (!c.optional(0)) fail<InputError>("the optional value is empty");
  return c[0];
}

std::string lacking_in_empty(const NodeProto& node) { return unless_known_type(node, "dtype"); }

constexpr Operator kCutAsSplit{.name = "cut", .lower = cut_as_split, .most_outputs = 2, .by_value = {1}};
constexpr Operator kCutIntoRows{.name = "cut", .lower = cut_into_rows, .most_outputs = 2, .by_value = {1}};

}  // namespace

constexpr Operator kNewSequence{
    .name = "SequenceEmpty", .inputs = {0}, .lacking = lacking_in_empty, .action = Kind::Construct};
constexpr Operator kInsert{.name = "SequenceInsert", .inputs = {2, 3}, .action = Kind::Insert};
constexpr Operator kLength{.name = "SequenceLength", .action = Kind::Length};
constexpr Operator kEach{.name = "each", .action = Kind::Each};
constexpr Operator kPack{.name = "pack", .most_outputs = 2, .action = Kind::Pack};
constexpr Operator kRows{.name = "rows", .prelude = &kCutIntoRows, .action = Kind::Unpack};
constexpr Operator kStack{.name = "stack", .lower = stack, .by_value = {1, 2}};

std::span<const Operator> sequence_operators() {
  static constexpr auto kOperators = std::to_array<Operator>({
      kNewSequence,
      kInsert,
      kLength,
      {.name = "SequenceConstruct", .inputs = {1, kAnyNumber}, .action = Kind::Construct},
      {.name = "SequenceErase", .inputs = {1, 2}, .action = Kind::Erase},
      {.name = "SequenceAt", .inputs = {2}, .action = Kind::At},
      {.name = "SplitToSequence", .inputs = {1, 2}, .prelude = &kCutAsSplit, .action = Kind::Unpack},
      {.name = "ConcatFromSequence", .lower = concat_from_sequence, .by_value = {1}, .prelude = &kPack},
      {.name = "Optional", .lower = optional, .inputs = {0, 1}, .gives_null = true, .action = Kind::Choose},
      {.name = "OptionalHasElement", .lower = has_element, .inputs = {0, 1}, .by_shape = {0}, .action = Kind::Has},
      {.name = "OptionalGetElement", .lower = get_element, .action = Kind::Choose},
  });
  return kOperators;
}

}  // namespace hotgraph::onnx
