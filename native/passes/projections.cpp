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
  if (!node->is<op::MatMul>()) return false;
  Value bias = node->inputs[op::kBias];
  return is_weight(node->inputs[op::kWeight]) && node->inputs[op::kWeight]->rank() == 2 &&
         (bias == nullptr || is_weight(bias)) && node->inputs[op::kResidual] == nullptr &&
         node->shape[-1] % kColumnMultiple == 0;
}

void merge(Builder& b, const std::vector<Value>& siblings) {
  std::vector<Value> weights;
  std::vector<Value> biases;
  const bool any_bias = std::ranges::any_of(siblings, [](Value node) { return node->inputs[op::kBias] != nullptr; });
  for (Value node : siblings) {
    weights.push_back(node->inputs[op::kWeight]);
    Value bias = node->inputs[op::kBias];
    if (any_bias && bias == nullptr) {
      bias = b.folded([&] { return b.broadcast(b.scalar(0.0, node->dtype), {node->shape[-1]}); });
    }
    biases.push_back(bias);
  }
  Graph::follow_replacements(siblings[0]);
  Value weight = b.folded([&] { return b.concat(weights, -1); });
  Value bias = any_bias ? b.folded([&] { return b.concat(biases, 0); }) : nullptr;
  Value merged = b.emit(siblings[0]->op, {siblings[0]->inputs[op::kData], weight, bias, nullptr});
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
    if (is_view(node->op) || node->is<op::Attention, op::Map, op::MatMul, op::Concat, op::Reduce>()) continue;
    for (Value input : node->inputs) {
      if (input != nullptr) needs_dense[storage_of(input)->index] = true;
    }
  }

  std::unordered_map<std::string, size_t> group_of;
  std::vector<std::vector<Value>> groups;
  for (Value node : graph.order()) {
    if (!is_projection(node) || needs_dense[node->index]) continue;
    std::string key;
    append_key(key, node->op);
    add_to_key(key, node->inputs[op::kData]);
    const auto [entry, is_new] = group_of.try_emplace(key, groups.size());
    if (is_new) groups.emplace_back();
    groups[entry->second].push_back(node);
  }
  for (const auto& siblings : groups) {
    if (siblings.size() > 1 && siblings.size() <= kMaxSiblings) merge(b, siblings);
  }
  graph.sort();
}

}  // namespace hotgraph::passes
