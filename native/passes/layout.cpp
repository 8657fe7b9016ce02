// Gives every tensor its strides, in one walk. Convolutions and pools are channels-last, elementwise work follows its
// inputs, and views cost nothing. When a reader needs another order, the tensor's maker is asked to write it that way,
// and only if it cannot is a copy made.

#include <unordered_map>
#include <unordered_set>

#include "ir/views.h"
#include "passes/phases.h"

namespace hotgraph::passes {
namespace {

bool has_order(const Node& node, const Dims& order) {
  return same_strides(node.shape, node.strides, dense_strides(node.shape, order));
}

bool repeats(const Node& node) {
  for (int axis = 0; axis < node.rank(); ++axis) {
    if (node.shape[axis] > 1 && node.strides[axis] == 0) return true;
  }
  return false;
}

/// The order of the first input that is computed and as large as the result.
Dims natural_order(const Node& node) {
  for (Value input : node.inputs) {
    const bool fills = node.is<op::Concat>() || input->shape == node.shape;
    if (fills && !repeats(*input) && !storage_of(input)->is<op::Const>())
      return memory_order(input->shape, input->strides);
  }
  return Dims::axes(node.rank());
}

class LayoutChooser {
 public:
  explicit LayoutChooser(Graph& graph) : graph_(graph) {}

  void run() {
    for (Value node : graph_.order()) choose(*node);
    std::unordered_set<Value> delivered;
    for (Value& output : graph_.outputs) {
      const Dims order = Dims::axes(output->rank());
      require(output, order);
      Value storage = storage_of(output);
      if (storage->is<op::Input, op::Const>() || storage->count() != output->count() ||
          !delivered.insert(storage).second) {
        output = copy(output, order);
      }
    }
    graph_.sort();
  }

 private:
  void choose(Node& node) {
    if (is_view(node.op)) {
      if (!place(node)) {
        require_row_major(node.inputs[0]);
        place(node);
      }
      ++dependents_[node.inputs[0]];
      return;
    }
    Dims order = Dims::axes(node.rank());
    if (node.is<op::Map, op::Concat>()) {
      order = natural_order(node);
    } else if (node.is<op::Conv, op::Pool>()) {
      order = channels_last(node.rank());
      require(node.inputs[op::kData], order);
    } else if (node.is<op::MatMul>()) {
      Value& a = node.inputs[op::kData];
      const Shape rows{a->count() / a->shape[-1], a->shape[-1]};
      keep_if(node.inputs[op::kWeight]->rank() > 2 || reshaped_strides(a->shape, a->strides, rows), a);
    } else if (node.is<op::Attention>()) {
      for (size_t i = 0; i < 3; ++i)
        keep_if(node.inputs[i]->shape[-1] == 1 || node.inputs[i]->strides[-1] == 1, node.inputs[i]);
    } else if (node.is<op::CachedAttention>()) {
      for (size_t i = 0; i < 3; ++i) {
        Value& x = node.inputs[i];
        keep_if(is_row_major(x->shape.sub(1, 3), x->strides.sub(1, 3)), x);
      }
    } else if (!node.is<op::Reduce>()) {
      for (Value& input : node.inputs) require_row_major(input);
    }
    if (node.is<op::MatMul, op::Conv>()) {
      require_row_major(node.inputs[op::kBias]);
      require(node.inputs[op::kResidual], order);
    }
    node.strides = dense_strides(node.shape, order);
  }

  static bool place(Node& view) {
    const Node& input = *view.inputs[0];
    const auto placement = place_view(view.op, input.shape, {input.strides, input.offset});
    if (!placement) return false;
    view.strides = placement->strides;
    view.offset = placement->offset;
    return true;
  }

  void keep_if(bool fits, Value& value) {
    if (fits) {
      ++dependents_[value];
    } else {
      require_row_major(value);
    }
  }

  void require_row_major(Value& value) {
    if (value != nullptr) require(value, Dims::axes(value->rank()));
  }

  void require(Value& value, const Dims& order) {
    if (value == nullptr) return;
    if (!has_order(*value, order) && !rearrange(*value, order, 0)) {
      const auto [first, last] = copies_.equal_range(value);
      const auto found = std::find_if(first, last, [&](const auto& entry) { return has_order(*entry.second, order); });
      value = (found != last ? found : copies_.emplace(value, copy(value, order)))->second;
    }
    ++dependents_[value];
  }

  /// Has the tensor made in this order, if its maker can and no more than `excused` readers rely on its strides.
  bool rearrange(Node& node, const Dims& order, int excused) {
    if (dependents_[&node] > excused) return false;
    if (node.is<op::Map, op::Concat>() || (node.is<op::Attention>() && order[-1] == 3)) {
      node.strides = dense_strides(node.shape, order);
      return true;
    }
    if (const auto* permute = node.as<op::Permute>()) {
      return rearrange(*node.inputs[0], permute->order.permuted(order), 1) && place(node);
    }
    return node.is<op::Reshape>() && order == Dims::axes(node.rank()) &&
           rearrange(*node.inputs[0], Dims::axes(node.inputs[0]->rank()), 1) && place(node);
  }

  Value copy(Value value, const Dims& order) {
    Value result = graph_.add(copy_map(value->dtype), {value}, value->type());
    result->strides = dense_strides(value->shape, order);
    return result;
  }

  Graph& graph_;
  /// How many readers rely on a tensor's strides staying as they are.
  std::unordered_map<Value, int> dependents_;
  std::unordered_multimap<Value, Value> copies_;
};

}  // namespace

void choose_layouts(Graph& graph) { LayoutChooser(graph).run(); }

}  // namespace hotgraph::passes
