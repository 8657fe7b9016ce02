// Products of one tensor with several weights, such as Q, K and V, become one product and views of its columns.

#include <unordered_map>

#include "ir/key.h"
#include "passes/phases.h"
#include "passes/rewrite.h"

namespace hotgraph::passes {
namespace {

/// More siblings than this are usually the keys and values of many layers, which would all be alive at once.
constexpr size_t kMaxSiblings = 4;
/// Keeps each part's columns aligned for vector loads.
constexpr int64_t kColumnMultiple = 8;

bool is_projection(Value node) {
  if (!node->is<op::MatMul, op::Linear>()) return false;
  const bool one_matrix = node->is<op::Linear>()
                              ? node->inputs.size() == op::Linear::kFirstPart + 1
                              : is_weight(node->inputs[op::kWeight]) && node->inputs[op::kWeight]->rank() == 2;
  Value bias = node->inputs[op::kBias];
  return one_matrix && (bias == nullptr || is_weight(bias)) && node->inputs[op::kResidual] == nullptr &&
         node->shape[-1] % kColumnMultiple == 0;
}

Value merged_bias(Builder& b, const std::vector<Value>& siblings) {
  if (std::ranges::all_of(siblings, [](Value node) { return node->inputs[op::kBias] == nullptr; })) return nullptr;
  return b.folded([&] {
    std::vector<Value> biases;
    for (Value node : siblings) {
      Value bias = node->inputs[op::kBias];
      biases.push_back(bias != nullptr ? bias : b.broadcast(b.scalar(0.0, node->dtype), {node->shape[-1]}));
    }
    return b.concat(biases, 0);
  });
}

/// A MatMul's weights are joined. A Linear's stay apart, each in its own format.
Value merged_product(Builder& b, const std::vector<Value>& siblings) {
  Graph::follow_replacements(siblings[0]);
  std::vector<Value> inputs{siblings[0]->inputs[op::kData], nullptr, merged_bias(b, siblings), nullptr};
  if (siblings[0]->is<op::Linear>()) {
    op::Linear linear;
    for (size_t i = 0; i < siblings.size(); ++i) {
      linear.formats.at(i) = siblings[i]->as<op::Linear>()->formats[0];
      inputs.push_back(siblings[i]->inputs.back());
    }
    return b.emit(linear, std::move(inputs));
  }
  std::vector<Value> weights;
  weights.reserve(siblings.size());
  for (Value node : siblings) weights.push_back(node->inputs[op::kWeight]);
  inputs[op::kWeight] = b.folded([&] { return b.concat(weights, -1); });
  return b.emit(siblings[0]->op, std::move(inputs));
}

void merge(Builder& b, const std::vector<Value>& siblings) {
  if (siblings.size() < 2 || siblings.size() > (siblings[0]->is<op::Linear>() ? op::Linear::kMaxParts : kMaxSiblings))
    return;
  Value merged = merged_product(b, siblings);
  int64_t start = 0;
  for (Value node : siblings) {
    b.graph().replace(node, b.slice(merged, -1, start, node->shape[-1]));
    start += node->shape[-1];
  }
}

}  // namespace

void merge_projections(Builder& b) {
  Graph& graph = b.graph();
  // A view of the merged result would have to be copied for any other reader, and for an output.
  std::vector<bool> needs_dense(graph.order().size());
  for (Value output : graph.outputs) needs_dense[storage_of(output)->index] = true;
  for (Value node : graph.order()) {
    if (is_view(node->op) || is_row_norm(*node) ||
        node->is<op::Attention, op::CachedAttention, op::Map, op::MatMul, op::Concat, op::Reduce>())
      continue;
    for (Value input : node->inputs) {
      if (input != nullptr) needs_dense[storage_of(input)->index] = true;
    }
  }

  std::unordered_map<std::string, size_t> group_of;
  std::vector<std::vector<Value>> groups;
  for (Value node : graph.order()) {
    if (!is_projection(node) || needs_dense[node->index]) continue;
    std::string key;
    if (node->is<op::MatMul>()) append_key(key, node->op);
    add_to_key(key, node->inputs[op::kData]);
    const auto [entry, is_new] = group_of.try_emplace(key, groups.size());
    if (is_new) groups.emplace_back();
    groups[entry->second].push_back(node);
  }
  for (const auto& siblings : groups) merge(b, siblings);
  graph.sort();
}

}  // namespace hotgraph::passes
