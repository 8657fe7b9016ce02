// Rewrites that make the graph smaller, or give one spelling to what exporters write in several.

#include <bit>
#include <utility>

#include "ir/key.h"
#include "ir/prefetch.h"
#include "ir/views.h"
#include "passes/phases.h"
#include "passes/rewrite.h"

namespace hotgraph::passes {
namespace {

/// A constant of one repeated value takes no memory.
Value shrink_uniform_constant(Builder& b, Value node) {
  const auto* leaf = node->as<op::Const>();
  if (leaf == nullptr || node->count() <= Constant::kSmall) return nullptr;
  const auto& value = leaf->value->uniform();
  return value ? b.broadcast(b.scalar(*value, node->dtype), node->shape) : nullptr;
}

/// x + 0, x - 0, x * 1, x / 1, x ^ 1 and x and true.
Value drop_neutral_operand(Builder& b, Value node) {
  const ScalarOp op = operation_of(node);
  const bool adds = op == ScalarOp::Add || op == ScalarOp::Sub;
  const bool commutes =
      op == ScalarOp::Add || op == ScalarOp::Mul || (op == ScalarOp::And && node->dtype == DType::Bool);
  if (!adds && !commutes && op != ScalarOp::Div && op != ScalarOp::Pow) return nullptr;
  const auto without = [&](Value x, Value neutral) {
    return uniform_value(neutral) == (adds ? 0.0 : 1.0) ? b.broadcast(x, node->shape) : nullptr;
  };
  return commutes ? either_order(node, without) : without(node->inputs[0], node->inputs[1]);
}

Value choose_known_side(Builder& b, Value node) {
  if (!is(node, ScalarOp::Where)) return nullptr;
  const auto condition = uniform_value(node->inputs[0]);
  return condition ? b.broadcast(node->inputs[*condition != 0 ? 1 : 2], node->shape) : nullptr;
}

Value expand_small_power(Builder& b, Value node) {
  if (!is(node, ScalarOp::Pow) || node->inputs[0]->shape != node->shape) return nullptr;
  Value x = node->inputs[0];
  const auto exponent = uniform_value(node->inputs[1]);
  if (exponent == 2.0) return b.mul(x, x);
  if (exponent == 3.0) return b.mul(b.mul(x, x), x);
  if (exponent == 0.5) return b.map(ScalarOp::Sqrt, {x});
  if (exponent == -0.5) return b.div(1.0, b.map(ScalarOp::Sqrt, {x}));
  return nullptr;
}

/// x * (1 / sqrt(y)), which is how rsqrt is exported, as x / sqrt(y).
Value divide_by_root(Builder& b, Value node) {
  if (!is(node, ScalarOp::Mul)) return nullptr;
  return either_order(node, [&](Value x, Value inverse) -> Value {
    const bool fits = is(inverse, ScalarOp::Div) && uniform_value(inverse->inputs[0]) == 1.0 &&
                      is(inverse->inputs[1], ScalarOp::Sqrt) && inverse->inputs[1]->shape == inverse->shape;
    return fits ? b.div(x, inverse->inputs[1]) : nullptr;
  });
}

/// Works on the small tensors and repeats the result, which keeps a padding mask at [B, 1, 1, T].
Value broadcast_after_map(Builder& b, Value node) {
  if (!node->is<op::Map>() || std::ranges::none_of(node->inputs, &Node::is<op::Broadcast>)) return nullptr;
  std::vector<Value> inputs = node->inputs;
  for (Value& input : inputs) {
    if (input->is<op::Broadcast>()) input = input->inputs[0];
  }
  return b.broadcast(b.emit(node->op, std::move(inputs)), node->shape);
}

/// Views that add up to a transposition, such as one that merges the batch axes first and splits them afterwards.
Value collapse_to_permute(Builder& b, Value node) {
  if (!node->is<op::Reshape>() || !node->inputs[0]->is<op::Permute>()) return nullptr;
  Value permuted = node->inputs[0];
  Value merged = permuted->inputs[0];
  if (!merged->is<op::Reshape>() || merged->inputs[0]->rank() != node->rank()) return nullptr;
  Value x = merged->inputs[0];
  const auto inner = place_view(permuted->op, merged->shape, {row_major(merged->shape), 0});
  const auto placement = inner ? place_view(node->op, permuted->shape, *inner) : std::nullopt;
  if (!placement) return nullptr;

  const Strides strides = row_major(x->shape);
  Dims unused = Dims::axes(x->rank());
  Dims order;
  for (int axis = 0; axis < node->rank(); ++axis) {
    const int64_t* found = std::ranges::find_if(unused, [&](int64_t from) {
      return x->shape[from] == node->shape[axis] && (x->shape[from] == 1 || strides[from] == placement->strides[axis]);
    });
    if (found == unused.end()) return nullptr;
    order.push_back(*found);
    unused.erase(static_cast<int>(found - unused.begin()));
  }
  return b.permute(x, order);
}

/// Lets the builder fold an op whose inputs an earlier rule has changed.
Value refold(Builder& b, Value node) {
  const bool fits = !node->inputs.empty() && node->index >= 0 && folds_to_literal(node->op, node->inputs, node->type());
  return fits ? b.emit(node->op, node->inputs) : nullptr;
}

/// A slice that lies within one part of a concatenation.
Value slice_the_part(Builder& b, Value node) {
  const auto* slice = node->as<op::Slice>();
  const auto* concat = slice != nullptr ? node->inputs[0]->as<op::Concat>() : nullptr;
  if (concat == nullptr || concat->axis != slice->axis || slice->step != 1) return nullptr;
  int64_t start = slice->start;
  for (Value part : node->inputs[0]->inputs) {
    if (start >= 0 && start + slice->count <= part->shape[slice->axis])
      return b.slice(part, slice->axis, start, slice->count);
    start -= part->shape[slice->axis];
  }
  return nullptr;
}

/// A gather whose indices are all the same.
Value gather_one_as_slice(Builder& b, Value node) {
  const auto* gather = node->as<op::Gather>();
  if (gather == nullptr) return nullptr;
  const auto index = uniform_value(node->inputs[1]);
  const auto extent = static_cast<double>(node->inputs[0]->shape[gather->axis]);
  if (!index || *index < -extent || *index >= extent) return nullptr;
  const auto start = static_cast<int64_t>(*index < 0 ? *index + extent : *index);
  Shape once = node->shape;
  std::fill_n(once.begin() + gather->axis, gather->elementwise ? 1 : node->inputs[1]->rank(), 1);
  return b.broadcast(b.reshape(b.slice(node->inputs[0], gather->axis, start, 1), once), node->shape);
}

/// Zeros joined to the ends of a spatial axis, which is how Pad is lowered, become the convolution's own padding.
Value absorb_zero_padding(Builder& b, Value node) {
  if (!node->is<op::Conv>()) return nullptr;
  const auto* concat = node->inputs[op::kData]->as<op::Concat>();
  if (concat == nullptr || concat->axis < 2) return nullptr;
  op::Conv conv = *node->as<op::Conv>();
  std::vector<Value> inputs = node->inputs;
  Value& image = inputs[op::kData] = nullptr;
  for (Value part : node->inputs[op::kData]->inputs) {
    if (uniform_value(part) == 0.0) {
      (image == nullptr ? conv.window.pad_before : conv.window.pad_after)[concat->axis - 2] +=
          part->shape[concat->axis];
    } else if (std::exchange(image, part) != nullptr) {
      return nullptr;
    }
  }
  return image != nullptr ? b.emit(conv, std::move(inputs)) : nullptr;
}

}  // namespace

void simplify(Builder& b) {
  rewrite(b, {shrink_uniform_constant, refold, shorten_view, drop_neutral_operand, choose_known_side,
              expand_small_power, divide_by_root, broadcast_after_map, collapse_to_permute, slice_the_part,
              gather_one_as_slice, absorb_zero_padding});
}

void merge_common_subexpressions(Graph& graph) {
  const auto write_key = [](std::string& key, const Node& node) {
    key.clear();
    append_key(key, node.op);
    for (Value input : node.inputs) add_to_key(key, input);
  };
  // An open-addressed table of hashes. A map of the keys themselves outgrows the caches on a large graph.
  struct Entry {
    uint32_t hash = 0;
    int index = -1;
  };
  std::vector<Entry> seen(std::bit_ceil(2 * graph.order().size()));
  std::string key, other_key;
  for (Value node : walk(graph)) {
    Graph::follow_replacements(node);
    // The key of a literal is a copy of it.
    constexpr int64_t kLargestCompared = 1 << 18;
    const auto* leaf = node->as<op::Const>();
    if (leaf != nullptr && !leaf->value->is_weight() && !leaf->value->uniform() && node->count() > kLargestCompared)
      continue;
    write_key(key, *node);
    const auto hash = static_cast<uint32_t>(std::hash<std::string>()(key));
    for (size_t slot = hash; node->replacement == nullptr; ++slot) {
      Entry& entry = seen[slot & (seen.size() - 1)];
      if (entry.index < 0) {
        entry = {hash, node->index};
        break;
      }
      if (entry.hash != hash) continue;
      write_key(other_key, *graph.order()[entry.index]);
      if (other_key == key) graph.replace(node, graph.order()[entry.index]);
    }
  }
  graph.sort();
}

}  // namespace hotgraph::passes
