#pragma once

#include <functional>
#include <unordered_map>

#include "formats/onnx/flat_graph.h"
#include "formats/onnx/functions.h"
#include "formats/onnx/shortfalls.h"
#include "formats/onnx/steps.h"

namespace hotgraph::onnx {

/// Indices of FlatGraph::values.
using Values = std::vector<int>;

/// The names that one graph defines.
struct Scope {
  const Scope* outer = nullptr;
  Site site;
  std::unordered_map<std::string_view, int> names = {};

  int find(std::string_view name) const;
};

/// Turns a model's nodes into steps.
class Flattener {
 public:
  explicit Flattener(const ModelProto& model) : model_(model), functions_(model) {}

  FlatGraph run() &&;

 private:
  int new_value(ConstantPtr constant = nullptr);
  Values new_values(size_t count);
  int read(const Scope& scope, std::string_view name);
  void add_step(Step step);
  /// Adds a step with as many new values as its row can give.
  Values emit(const Site& site, const Operator& row, Values inputs);
  /// Makes these the outputs of the node that `step` stands for.
  void give(const Step& step, std::span<const int> results);

  /// Gives the graph's outputs. `inputs` has an entry for each of the graph's.
  Values add_graph(const GraphProto& graph, const Scope* outer, const Site& site, const Values& inputs);
  void add_node(const NodeProto& node, const Scope& scope);
  /// Notes the node as unsupported, and looks through the graphs that it holds for more.
  void refuse(const NodeProto& node, const Scope& scope, const std::string& detail);
  void add_constant(const NodeProto& node, const Scope& scope, const Step& step);
  void add_call(const NodeProto& node, const Step& step);

  // ---- control_flow.cpp

  void add_if(const NodeProto& node, const Scope& scope, const Step& step);
  void add_loop(const NodeProto& node, const Scope& scope, const Step& step);
  void add_scan(const NodeProto& node, const Scope& scope, const Step& step);
  void add_sequence_map(const NodeProto& node, const Scope& scope, const Step& step);
  void add_flex_attention(const NodeProto& node, const Scope& scope, const Step& step);

  /// The axis along which a tensor is taken apart or put together, and in which direction.
  struct Course {
    int64_t axis = 0;
    bool backwards = false;
  };
  /// Lays out one turn. It takes (counter, condition, state...), and gives (condition, state..., items...).
  using Turn = std::function<Values(const Site&, const Values&)>;

  /// Takes (limit?, condition?, state...), and gives the last state and then a sequence for each of a turn's items.
  Values repeat(const Site& site, Values inputs, size_t items, const Turn& turn);
  /// The same for a turn that takes (state..., one element of each source) and gives (state..., items...).
  Values traverse(const Site& site, const Values& state, const Values& sources, size_t items, const Turn& turn);
  /// traverse() over the rows of tensors, with the items stacked. `courses` has the sources' and then the items'.
  Values scan(const Site& site, const Values& inputs, size_t state_count, std::span<const Course> courses,
              std::span<const ValueInfoProto> items, const Turn& turn);
  int stack(const Site& site, int sequence, Course course, const ValueInfoProto& declared);
  int course_value(Course course);

  const ModelProto& model_;
  Functions functions_;
  FlatGraph flat_;
  Shortfalls shortfalls_;
  std::unordered_map<int, const TensorProto*> unusable_;
  int depth_ = 0;
};

void check_arity(const NodeProto& node, Operator::Arity inputs, size_t most_outputs);

/// Sorts the steps, takes out those that only forward a value, and finds which values are sequences.
void resolve(FlatGraph& flat);

}  // namespace hotgraph::onnx
