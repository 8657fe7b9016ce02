// Brings together elementwise work that views keep apart, so that it becomes one Map. Where a reshape lies between two
// Maps, both work in the shape that has more axes, because splitting an axis never needs a copy.

#include <array>

#include "passes/phases.h"
#include "passes/rewrite.h"

namespace hotgraph::passes {
namespace {

/// Bounds the recursion into the Maps that a Map reads.
constexpr int kMaxDepth = 8;

/// For each axis of `coarse`, the neighbouring axes of `fine` that it splits into.
std::optional<std::vector<Shape>> axis_parts(const Shape& coarse, const Shape& fine) {
  std::vector<Shape> parts(static_cast<size_t>(coarse.size()));
  int next = 0;
  for (int axis = 0; axis < coarse.size(); ++axis) {
    const bool last = axis + 1 == coarse.size();
    int64_t size = 1;
    for (; next < fine.size() && (last || size < coarse[axis]); ++next) {
      size *= fine[next];
      parts[static_cast<size_t>(axis)].push_back(fine[next]);
    }
    if (size != coarse[axis]) return std::nullopt;
  }
  return next == fine.size() ? std::optional(parts) : std::nullopt;
}

bool is_private_map(Value node) { return node->is<op::Map>() && node->uses == 1; }

/// A Permute, or a Reshape that only splits axes, of all that broadcasts to one shape.
class FreeView {
 public:
  static FreeView permutation(const Shape& from, const Dims& order) { return {from, order, {}}; }
  static std::optional<FreeView> split(const Shape& from, const Shape& to) {
    auto parts = axis_parts(from, to);
    return parts ? std::optional(FreeView(from, {}, std::move(*parts))) : std::nullopt;
  }

  /// The view of x. A Map that nothing else reads is done on views of its inputs instead.
  Value of(Builder& b, Value x, int depth = kMaxDepth) const {
    if (depth > 0 && is_private_map(x) && x->count() == element_count(from_)) {
      std::vector<Value> inputs = x->inputs;
      for (Value& input : inputs) input = of(b, input, depth - 1);
      return b.emit(x->op, std::move(inputs));
    }
    if (x->rank() == 0) return x;
    const Shape full = Shape::filled(from_.size() - x->rank(), 1) + x->shape;
    if (!order_.empty()) return b.permute(b.reshape(x, full), order_);
    Shape shape;
    for (int axis = 0; axis < full.size(); ++axis) {
      const Shape& part = parts_[static_cast<size_t>(axis)];
      shape = shape + (full[axis] == 1 ? Shape::filled(part.size(), 1) : part);
    }
    return b.reshape(x, shape);
  }

 private:
  FreeView(const Shape& from, const Dims& order, std::vector<Shape> parts)
      : from_(from), order_(order), parts_(std::move(parts)) {}

  Shape from_;
  Dims order_;
  std::vector<Shape> parts_;
};

Value join_maps(Builder& b, Value node) {
  if (!node->is<op::Map>() || node->count() == 1) return nullptr;
  for (size_t i = 0; i < node->inputs.size(); ++i) {
    Value view = node->inputs[i];
    if (!view->is<op::Reshape, op::Permute>() || view->uses != 1 || view->shape != node->shape) continue;
    Value inner = view->inputs[0];
    if (!is_private_map(inner)) continue;

    std::vector<Value> inputs = node->inputs;
    const auto* permute = view->as<op::Permute>();
    if (const auto forward = permute != nullptr ? FreeView::permutation(inner->shape, permute->order)
                                                : FreeView::split(inner->shape, node->shape)) {
      inputs[i] = forward->of(b, inner);
      return b.emit(node->op, std::move(inputs));
    }
    if (const auto backward = FreeView::split(node->shape, inner->shape)) {
      for (Value& input : inputs) input = input == view ? inner : backward->of(b, input);
      return b.reshape(b.emit(node->op, std::move(inputs)), node->shape);
    }
  }
  return nullptr;
}

/// A slice of `whole`, behind any reshapes and at most one negation.
struct SignedSlice {
  Value whole;
  op::Slice slice;
  int64_t sign;
};

std::optional<SignedSlice> as_signed_slice(Value node) {
  int64_t sign = 1;
  for (; node->is<op::Reshape>() || (sign == 1 && is(node, ScalarOp::Neg)); node = node->inputs[0]) {
    if (!node->is<op::Reshape>()) sign = -1;
  }
  const auto* slice = node->as<op::Slice>();
  return slice != nullptr ? std::optional(SignedSlice{node->inputs[0], *slice, sign}) : std::nullopt;
}

/// The halves of an axis, or its even and odd elements, joined the other way round with one of them negated, as rotary
/// embeddings have them: a flipped view times a sign.
Value swap_as_flip(Builder& b, Value node) {
  const auto* concat = node->as<op::Concat>();
  if (concat == nullptr || node->inputs.size() != 2 || !is_float(node->dtype)) return nullptr;
  const auto first = as_signed_slice(node->inputs[0]);
  const auto second = as_signed_slice(node->inputs[1]);
  if (!first || !second || first->whole != second->whole || first->sign == second->sign) return nullptr;

  const Shape& shape = first->whole->shape;
  const auto [axis, start, half, step] = first->slice;
  const op::Slice& other = second->slice;
  const bool halves = step == 1 && start == half;
  const bool alternates = step == 2 && start == 1;
  if (!(halves || alternates) || shape[axis] != 2 * half || shape.size() == kMaxRank || other.axis != axis ||
      other.start != 0 || other.count != half || other.step != step) {
    return nullptr;
  }
  const Shape inner =
      halves && half > 1 ? Shape{half} + shape.sub(axis + 1, shape.size()) : shape.sub(axis + 1, shape.size());
  const Shape outer = alternates ? shape.sub(0, axis) + Shape{half} : shape.sub(0, axis);
  if (2 * element_count(inner) != element_count(node->shape.sub(concat->axis, node->rank()))) return nullptr;

  Value flipped = b.slice(b.reshape(first->whole, outer + Shape{2} + inner), outer.size(), 1, 2, -1);
  Value signs = b.cast(b.integers(std::array{first->sign, second->sign}), node->dtype);
  return b.reshape(b.mul(flipped, b.reshape(signs, Shape{2} + Shape::filled(inner.size(), 1))), node->shape);
}

/// Elements that are repeated along one axis and then along another, as in upsampling, are copied once.
Value merge_repeats(Builder& b, Value node) {
  if (!node->is<op::Broadcast>() || !node->inputs[0]->is<op::Reshape>()) return nullptr;
  Value merged = node->inputs[0];
  Value repeated = merged->inputs[0];
  if (!repeated->is<op::Broadcast>() || merged->rank() != node->rank()) return nullptr;
  const auto parts = axis_parts(merged->shape, repeated->shape);
  if (!parts || repeated->rank() + node->rank() > kMaxRank) return nullptr;

  Value x = repeated->inputs[0];
  Shape from = Shape::filled(repeated->rank() - x->rank(), 1) + x->shape;
  Shape to;
  for (int axis = 0; axis < node->rank(); ++axis) {
    to = to + (*parts)[static_cast<size_t>(axis)];
    if (merged->shape[axis] == node->shape[axis]) continue;
    from.insert(to.size(), 1);
    to.push_back(node->shape[axis]);
  }
  return b.reshape(b.broadcast(b.reshape(x, from), to), node->shape);
}

}  // namespace

void join_across_views(Builder& b) { rewrite(b, {shorten_view, swap_as_flip, merge_repeats, join_maps}); }

}  // namespace hotgraph::passes
