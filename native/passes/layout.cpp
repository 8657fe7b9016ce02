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

/// The order that the input of a Reshape must have for the Reshape to have `order`, if there is one.
std::optional<Dims> order_before(const Node& reshape, const Dims& order) {
  const Shape& from = reshape.inputs[0]->shape;
  const auto strides = reshaped_strides(reshape.shape, dense_strides(reshape.shape, order), from);
  return strides ? std::optional(memory_order(from, *strides)) : std::nullopt;
}

/// For the input of a Reshape that is no view of it as it lies. An image that is upsampled stays channels-last.
Dims order_for_reshape(const Node& reshape) {
  const Node& x = *reshape.inputs[0];
  const bool is_image = reshape.rank() > 2 && x.rank() > 2 && x.shape.sub(0, 2) == reshape.shape.sub(0, 2) &&
                        x.shape[1] > 1 && x.strides[1] == 1;
  return is_image ? channels_last(x.rank()) : Dims::axes(x.rank());
}

/// Resizing and mirrored padding do this to an image, which may as well stay channels-last.
bool gathers_pixels(const Node& node) {
  const auto* gather = node.as<op::Gather>();
  if (gather == nullptr || gather->elementwise || gather->axis < 2 || node.inputs[1]->rank() == 0) return false;
  Value x = node.inputs[0];
  return !storage_of(x)->is<op::Const>() && has_order(*x, channels_last(x->rank())) &&
         !has_order(*x, Dims::axes(x->rank()));
}

class LayoutChooser {
 public:
  explicit LayoutChooser(Graph& graph) : graph_(graph) {}

  void run(bool outputs_in_any_order) {
    for (Value node : graph_.order()) choose(*node);
    std::unordered_set<Value> delivered;
    for (Value& output : graph_.outputs) {
      const Dims order =
          outputs_in_any_order ? memory_order(output->shape, output->strides) : Dims::axes(output->rank());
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
    if (node.is<op::Input>() && node.strides.size() == node.rank()) return;
    if (is_view(node.op)) {
      if (!place(node)) {
        require(node.inputs[0], order_for_reshape(node));
        place(node);
      } else {
        ++dependents_[node.inputs[0]];
      }
      return;
    }
    if (gathers_pixels(node)) return gather_channels_last(node);
    Dims order = Dims::axes(node.rank());
    if (node.is<op::Map, op::Concat>()) {
      order = natural_order(node);
    } else if (node.is<op::Pool, op::RegionPool>() || is_convolution(node)) {
      order = channels_last(node.rank());
      require(node.inputs[op::kData], order);
      for (size_t i = 1; !node.is<op::Conv>() && i < node.inputs.size(); ++i) {
        if (i != op::kResidual) require_row_major(node.inputs[i]);
      }
    } else if (node.is<op::MatMul>()) {
      Value& a = node.inputs[op::kData];
      const Shape rows{a->count() / a->shape[-1], a->shape[-1]};
      keep_if(node.inputs[op::kWeight]->rank() > 2 || reshaped_strides(a->shape, a->strides, rows), a);
    } else if (node.is<op::Attention>()) {
      for (size_t i = 0; i < 3; ++i) require_adjacent_columns(node.inputs[i]);
    } else if (is_row_norm(node)) {
      for (Value& input : node.inputs) require_adjacent_columns(input);
      order = memory_order(node.shape.sub(0, node.rank() - 1), node.inputs[0]->strides) + Dims{node.rank() - 1};
    } else if (node.is<op::CachedAttention>()) {
      for (size_t i = 0; i < 3; ++i) {
        Value& x = node.inputs[i];
        keep_if(is_row_major(x->shape.sub(1, 3), x->strides.sub(1, 3)), x);
      }
    } else if (!node.is<op::Reduce>()) {
      for (Value& input : node.inputs) require_row_major(input);
    }
    if (node.is<op::MatMul>() || is_convolution(node)) {
      require_row_major(node.inputs[op::kBias]);
      require(node.inputs[op::kResidual], order);
    }
    node.strides = dense_strides(node.shape, order);
  }

  /// Kernels take row-major tensors, so the node becomes a view of a Gather that has its axes in the order of memory.
  void gather_channels_last(Node& node) {
    const auto add = [&](const Op& op, std::vector<Value> inputs, const Node& like) {
      Value added = graph_.add(op, std::move(inputs), {like.dtype, like.shape.permuted(channels_last(like.rank()))});
      added->sources = node.sources;
      choose(*added);
      return added;
    };
    Value x = node.inputs[0];
    Value pixels = add(op::Permute{channels_last(x->rank())}, {x}, *x);
    node.inputs = {add(op::Gather{node.as<op::Gather>()->axis - 1}, {pixels, node.inputs[1]}, node)};
    node.op = op::Permute{inverse_order(channels_last(node.rank()))};
    choose(node);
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

  void require_adjacent_columns(Value& value) {
    if (value != nullptr) keep_if(value->shape[-1] == 1 || value->strides[-1] == 1, value);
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
    if (node.is<op::Map, op::Concat>() ||
        ((node.is<op::Attention>() || is_row_norm(node)) && order[-1] == node.rank() - 1)) {
      node.strides = dense_strides(node.shape, order);
      return true;
    }
    if (const auto* permute = node.as<op::Permute>()) {
      return rearrange(*node.inputs[0], permute->order.permuted(order), 1) && place(node);
    }
    const auto before = node.is<op::Reshape>() ? order_before(node, order) : std::nullopt;
    return before && rearrange(*node.inputs[0], *before, 1) && place(node);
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

void choose_layouts(Graph& graph, const Target& target) { LayoutChooser(graph).run(target.dense_outputs_in_any_order); }

}  // namespace hotgraph::passes
