#include "ir/graph.h"

#include <algorithm>
#include <utility>

#include "base/huge_pages.h"
#include "ir/prefetch.h"

namespace hotgraph {
namespace {

Value resolved(Value value) {
  while (value != nullptr && value->replacement != nullptr) value = value->replacement;
  return value;
}

/// Small blocks come from memory that the last plan gave back. A graph that outgrows the TLB goes on in huge pages.
std::vector<Node> next_block(size_t count) {
  constexpr size_t kSmallBlocks = 128;
  constexpr size_t kNodesInSmallBlock = 32;
  std::vector<Node> block;
  block.reserve(count < kSmallBlocks ? kNodesInSmallBlock : 15 * kHugePage / sizeof(Node));
  prefer_huge_pages(block.data(), block.capacity() * sizeof(Node));
  return block;
}

}  // namespace

Value storage_of(Value value) {
  while (is_view(value->op)) value = value->inputs[0];
  return value;
}

Value Graph::add(Op op, std::vector<Value> inputs, const TensorType& type) {
  if (blocks_.empty() || blocks_.back().size() == blocks_.back().capacity())
    blocks_.push_back(next_block(blocks_.size()));
  Node& node = blocks_.back().emplace_back();
  static_cast<TensorType&>(node) = type;
  node.op = std::move(op);
  node.inputs = std::move(inputs);
  node.index = -1;
  for (Value input : node.inputs) {
    if (input != nullptr) ++input->uses;
  }
  return &node;
}

void Graph::replace(Value old, Value with) {
  old->replacement = with;
  with->uses += old->uses;
  old->uses = 0;
  // A new view of new work, such as a transposed Norm, is no step of its own, so the work takes the credit.
  Value heir = with;
  while (is_view(heir->op) && heir->inputs[0]->index < 0) heir = heir->inputs[0];

  std::vector<Value> unused{old};
  while (!unused.empty()) {
    Value node = unused.back();
    unused.pop_back();
    // The longer list moves, which keeps a long chain of rewrites from being quadratic.
    if (node->sources.size() > heir->sources.size()) std::swap(node->sources, heir->sources);
    heir->sources.insert(heir->sources.end(), node->sources.begin(), node->sources.end());
    node->sources.clear();
    follow_replacements(node);
    for (Value input : node->inputs) {
      if (input != nullptr && --input->uses == 0) unused.push_back(input);
    }
  }
}

void Graph::follow_replacements(Value node) {
  for (Value& input : node->inputs) input = resolved(input);
}

void Graph::reorder(std::vector<Value> order) {
  order_ = std::move(order);
  for (size_t i = 0; i < order_.size(); ++i) order_[i]->index = static_cast<int>(i);
}

void Graph::sort() {
  // Nodes outside the last order are unseen already, and most of them are dead, so they are left untouched.
  constexpr int kUnseen = -1, kOnPath = -2;
  const std::vector<Value> last_order = std::exchange(order_, {});
  for (Value node : last_order) {
    node->index = kUnseen;
    node->uses = 0;
  }
  order_.reserve(last_order.size());

  // Depth first, which computes each value shortly before its first reader.
  struct Visit {
    Value node;
    size_t next_input;
  };
  std::vector<Visit> path;
  const auto read = [&](Value& value) {
    value = resolved(value);
    if (value == nullptr) return;
    ++value->uses;
    if (value->index != kUnseen) return;
    value->index = kOnPath;
    value->uses = 1;
    path.push_back({value, 0});
    // The way down mostly retraces the last order backwards.
    prefetch_ahead(last_order, last_order.size() - path.size() - order_.size(), -1);
  };
  for (Value& output : outputs) {
    read(output);
    while (!path.empty()) {
      Visit& visit = path.back();
      if (visit.next_input < visit.node->inputs.size()) {
        read(visit.node->inputs[visit.next_input++]);
      } else {
        visit.node->index = static_cast<int>(order_.size());
        order_.push_back(visit.node);
        path.pop_back();
      }
    }
  }
}

}  // namespace hotgraph
