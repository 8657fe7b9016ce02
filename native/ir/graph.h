#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "base/shape.h"
#include "ir/ops.h"

namespace hotgraph {

/// Numbers a node of the model's file. Model::source_name() names it.
using SourceId = uint32_t;

struct Node;
/// A node has one result, so it stands for that value too.
using Value = Node*;

struct Node : TensorType {
  Op op;
  std::vector<Value> inputs;
  std::vector<SourceId> sources;

  int index = 0;                ///< Its place in Graph::order().
  int uses = 0;                 ///< Readers, the graph's outputs among them.
  Value replacement = nullptr;  ///< Set by Graph::replace().

  // Set by the layout phase. A view's are relative to the node that owns its memory.
  Strides strides;
  int64_t offset = 0;

  const TensorType& type() const { return *this; }
  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&op);
  }
  template <class... Kinds>
  bool is() const {
    return holds<Kinds...>(op);
  }
};

/// The node that owns a value's memory: the value itself, unless it is a view.
Value storage_of(Value value);

/// A graph in which every shape is known.
class Graph {
 public:
  Graph() = default;
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  /// Adds a node without checking it. Builder is the way to make a checked one.
  Value add(Op op, std::vector<Value> inputs, const TensorType& type);
  /// Sends the readers of `old` to `with`, and gives `with` the sources of the nodes that fall out of use.
  /// A reader's own `inputs` change when it is passed to follow_replacements(), or at the next sort().
  void replace(Value old, Value with);
  static void follow_replacements(Value node);

  /// Recomputes order(), `index` and `uses` from the outputs.
  void sort();
  /// Puts the nodes of order() in another order that has each after its inputs.
  void reorder(std::vector<Value> order);
  /// The nodes that the outputs need, each after its inputs, as of the last sort().
  const std::vector<Value>& order() const { return order_; }

  std::vector<Value> outputs;

 private:
  /// A block never grows past its first capacity. With one allocation for each node, a third of planning went to malloc
  /// and to the cache misses that scattered nodes cause.
  std::vector<std::vector<Node>> blocks_;
  std::vector<Value> order_;
};

}  // namespace hotgraph
