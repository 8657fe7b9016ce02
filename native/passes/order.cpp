// The depth-first order computes a value as late as it can, which keeps a large tensor alive until a side output that
// only summarizes it is reached. So a node that makes far less than it reads runs as soon as its inputs exist.

#include "ir/prefetch.h"
#include "passes/phases.h"

namespace hotgraph::passes {
namespace {

bool is_eager(const Node& node) {
  constexpr size_t kShrinkage = 4;
  return is_view(node.op) || std::ranges::any_of(node.inputs, [&](Value input) {
           return input != nullptr && !storage_of(input)->is<op::Input, op::Const>() &&
                  node.bytes() * kShrinkage <= std::min(input->bytes(), storage_of(input)->bytes());
         });
}

}  // namespace

void order_for_memory(Graph& graph) {
  const std::vector<Value>& nodes = graph.order();
  std::vector<std::vector<Value>> eager_readers(nodes.size());
  std::vector<int> waiting(nodes.size());
  for (Value node : walk(graph)) {
    if (!is_eager(*node)) continue;
    for (Value input : node->inputs) {
      if (input == nullptr) continue;
      eager_readers[input->index].push_back(node);
      ++waiting[node->index];
    }
  }

  std::vector<Value> order;
  std::vector<bool> placed(nodes.size());
  const auto place = [&](Value first) {
    if (placed[first->index]) return;
    order.push_back(first);
    for (size_t i = order.size() - 1; i < order.size(); ++i) {
      placed[order[i]->index] = true;
      for (Value reader : eager_readers[order[i]->index]) {
        if (--waiting[reader->index] == 0) order.push_back(reader);
      }
    }
  };
  for (Value node : walk(graph)) {
    if (node->is<op::Input, op::Const>()) place(node);
  }
  std::ranges::for_each(walk(graph), place);
  graph.reorder(std::move(order));
}

}  // namespace hotgraph::passes
