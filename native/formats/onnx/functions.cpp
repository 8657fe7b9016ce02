#include "formats/onnx/functions.h"

#include <set>
#include <utility>

#include "base/text.h"

namespace hotgraph::onnx {
namespace {

/// A node takes about as much memory as this many entries of its lists.
constexpr size_t kEntriesPerNode = 64;

size_t bounded(size_t nodes) {
  if (nodes > kMaxExpandedNodes) fail<ModelError>("its functions expand to more than ", kMaxExpandedNodes, " nodes");
  return nodes;
}

/// Also counts the graphs that it holds, which an attribute of a call can bring to any number of places.
size_t weight_of(const GraphProto& graph, int depth) {
  check_depth(depth);
  size_t nodes = graph.nodes.size();
  size_t entries = graph.initializers.size() + graph.inputs.size() + graph.outputs.size();
  for (const NodeProto& node : graph.nodes) {
    entries += node.inputs.size() + node.outputs.size();
    for (const AttributeProto& attribute : node.attributes) {
      entries += 1 + attribute.integers.size() + attribute.reals.size() + attribute.texts.size();
      if (attribute.graph) nodes = bounded(nodes + weight_of(*attribute.graph, depth + 1));
    }
  }
  return nodes + entries / kEntriesPerNode;
}

const AttributeProto* named(const std::vector<AttributeProto>& attributes, std::string_view name) {
  const auto found = std::ranges::find(attributes, name, &AttributeProto::name);
  return found == attributes.end() ? nullptr : &*found;
}

/// Copies a function's nodes for one call.
class Binding {
 public:
  Binding(const FunctionProto& function, const NodeProto& call) : function_(function), call_(call) {
    for (size_t i = 0; i < function.body.inputs.size(); ++i) {
      if (!call.has_input(i)) absent_.insert(function.body.inputs[i].name);
    }
  }

  GraphProto bound(GraphProto graph) const {
    for (NodeProto& node : graph.nodes) {
      node.caller = &call_;
      std::ranges::replace_if(node.inputs, [&](std::string_view name) { return absent_.contains(name); }, "");
      for (AttributeProto& attribute : std::exchange(node.attributes, {})) bind(std::move(attribute), node);
    }
    return graph;
  }

 private:
  /// A reference to an attribute that has no value leaves the node without it.
  void bind(AttributeProto attribute, NodeProto& node) const {
    if (attribute.reference.empty()) {
      if (attribute.graph) attribute.graph = std::make_shared<GraphProto>(bound(*attribute.graph));
      node.attributes.push_back(std::move(attribute));
      return;
    }
    const AttributeProto* value = named(call_.attributes, attribute.reference);
    if (!value) value = named(function_.defaults, attribute.reference);
    if (value) node.attributes.emplace_back(*value).name = attribute.name;
  }

  const FunctionProto& function_;
  const NodeProto& call_;
  std::set<std::string_view> absent_;
};

}  // namespace

void check_depth(int depth) {
  if (depth > kMaxNesting) fail<ModelError>("its graphs and functions are nested more than ", kMaxNesting, " deep");
}

Functions::Functions(const ModelProto& model) : model_(model) {
  if (!model.functions.empty()) measure(model.graph, 0, false);
}

const FunctionProto* Functions::find(const NodeProto& node) const {
  const auto found = model_.functions.find({node.domain, node.op_type, node.overload});
  return found == model_.functions.end() ? nullptr : &found->second;
}

size_t Functions::measure(const GraphProto& graph, int depth, bool in_function) {
  check_depth(depth);
  size_t nodes = in_function ? graph.nodes.size() : 0;
  for (const NodeProto& node : graph.nodes) {
    for (const AttributeProto& attribute : node.attributes) {
      if (attribute.graph) nodes = bounded(nodes + measure(*attribute.graph, depth + 1, in_function));
    }
    const FunctionProto* function = find(node);
    if (!function) continue;
    const auto [entry, is_new] = sizes_.try_emplace(function);
    std::optional<size_t>& size = entry->second;
    if (is_new) size = measure(function->body, depth + 1, true);
    if (!size) fail<ModelError>("the function ", quote(node.op_type), " calls itself");
    nodes = bounded(nodes + *size);
  }
  return nodes;
}

GraphProto Functions::expand(const NodeProto& call) {
  const FunctionProto& function = *find(call);
  GraphProto body = Binding(function, call).bound(function.body);
  expanded_ = bounded(expanded_ + weight_of(body, 0));
  return body;
}

}  // namespace hotgraph::onnx
