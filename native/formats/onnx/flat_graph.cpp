#include "formats/onnx/flat_graph.h"

#include <unordered_map>

#include "base/text.h"
#include "formats/context.h"

namespace hotgraph::onnx {
namespace {

constexpr int64_t kOldestOpset = 7;

/// Gathers everything that a model needs and hotgraph lacks, so that one error can name it all.
class Shortfalls {
 public:
  void add(const std::string& what, std::string where) {
    Uses& uses = uses_[what];
    if (uses.count++ == 0) uses.first = std::move(where);
  }

  void throw_if_any() const {
    if (uses_.empty()) return;
    std::string message = "the model needs what hotgraph does not support:";
    for (const auto& [what, uses] : uses_) {
      message +=
          cat("\n  ", what, ": ", uses.count, uses.count == 1 ? " use, " : " uses, the first ", "at ", uses.first);
    }
    throw UnsupportedError(message);
  }

 private:
  struct Uses {
    int count = 0;
    std::string first;
  };
  std::map<std::string, Uses> uses_;
};

/// The names that one graph defines.
struct Scope {
  const Scope* outer = nullptr;
  int guard = kNone;
  std::unordered_map<std::string_view, int> names = {};

  int find(std::string_view name) const {
    for (const Scope* scope = this; scope; scope = scope->outer) {
      if (const auto found = scope->names.find(name); found != scope->names.end()) return found->second;
    }
    fail<ModelError>("the value ", quote(name), " is undefined: no input, initializer or node gives it");
  }
};

void check_arity(const NodeProto& node, Operator::Arity inputs, size_t most_outputs) {
  if (node.inputs.size() < inputs.least || node.inputs.size() > inputs.most) {
    const std::string most = inputs.most == kAnyNumber ? " or more" : cat(" to ", inputs.most);
    fail<ModelError>("wrong number of inputs: expected ", inputs.least, inputs.most == inputs.least ? "" : most,
                     ", found ", node.inputs.size());
  }
  for (size_t i = 0; i < inputs.least; ++i) {
    if (!node.has_input(i)) fail<ModelError>("input ", i, " is missing");
  }
  if (node.outputs.empty()) fail<ModelError>("it has no output");
  if (node.outputs.size() > most_outputs) {
    fail<ModelError>("wrong number of outputs: expected at most ", most_outputs, ", found ", node.outputs.size());
  }
}

TensorProto constant_of(const NodeProto& node) {
  const auto from = [](DType dtype, const Shape& shape, const void* data) {
    return TensorProto{{}, resident_weight(HostTensor::copy_of({dtype, shape}, data, row_major(shape))), {}};
  };
  if (node.has("value_float")) {
    const float value = node.real("value_float");
    return from(DType::F32, {}, &value);
  }
  if (node.has("value_int")) {
    const int64_t value = node.integer("value_int");
    return from(DType::I64, {}, &value);
  }
  if (node.has("value_floats")) {
    const std::span<const float> values = node.reals("value_floats");
    return from(DType::F32, {std::ssize(values)}, values.data());
  }
  if (node.has("value_ints")) {
    const std::span<const int64_t> values = node.integers("value_ints");
    return from(DType::I64, {std::ssize(values)}, values.data());
  }
  if (node.has("value_string") || node.has("value_strings")) return {{}, nullptr, "strings"};
  if (node.has("sparse_value")) return {{}, nullptr, "sparse tensors"};
  return node.tensor("value");
}

class Flattener {
 public:
  explicit Flattener(const ModelProto& model) : model_(model) {}

  FlatGraph run() && {
    const GraphProto& main = model_.graph;
    if (main.outputs.empty()) fail<ModelError>("the graph has no outputs");
    for (const ValueInfoProto& input : main.inputs) {
      if (!input.lacking.empty()) shortfalls_.add(input.lacking, cat("input ", quote(input.name)));
      if (!input.dtype && input.lacking.empty()) fail<ModelError>("input ", quote(input.name), " has no element type");
    }
    for (const ValueInfoProto& output : main.outputs) {
      if (!output.lacking.empty()) shortfalls_.add(output.lacking, cat("output ", quote(output.name)));
    }
    flat_.outputs = add_graph(main, Scope{});
    shortfalls_.throw_if_any();
    sort_steps();
    return std::move(flat_);
  }

 private:
  int new_value() {
    flat_.values.emplace_back();
    return static_cast<int>(flat_.values.size()) - 1;
  }

  void define(Scope& scope, std::string_view name) {
    if (!scope.names.emplace(name, new_value()).second)
      fail<ModelError>("the value ", quote(name), " is defined twice");
  }

  int read(const Scope& scope, std::string_view name) {
    const int value = scope.find(name);
    // An initializer that we cannot hold matters only once it is read.
    if (const auto unusable = unusable_.extract(value)) {
      shortfalls_.add(unusable.mapped()->lacking, cat("initializer ", quote(name)));
    }
    return value;
  }

  void add_step(Step step) {
    for (const int output : step.outputs) {
      if (output != kNone) flat_.values[output].producer = static_cast<int>(flat_.steps.size());
    }
    flat_.steps.push_back(std::move(step));
  }

  /// Gives the graph's outputs. All names are defined before any is read, since nodes may be out of order.
  std::vector<int> add_graph(const GraphProto& graph, Scope scope) {
    for (const ValueInfoProto& input : graph.inputs) define(scope, input.name);
    for (const TensorProto& tensor : graph.initializers) {
      if (!scope.names.contains(tensor.name)) define(scope, tensor.name);
      const int value = scope.find(tensor.name);
      flat_.values[value].constant = tensor.value;
      if (!tensor.value) unusable_[value] = &tensor;
    }
    for (const NodeProto& node : graph.nodes) {
      for (const std::string_view name : node.outputs) {
        if (!name.empty()) define(scope, name);
      }
    }
    for (const NodeProto& node : graph.nodes) {
      try {
        add_node(node, scope);
      } catch (const Error&) {
        rethrow_in(node.describe(), Blame::Model);
      }
    }
    std::vector<int> outputs;
    outputs.reserve(graph.outputs.size());
    for (const ValueInfoProto& output : graph.outputs) outputs.push_back(read(scope, output.name));
    return outputs;
  }

  void add_node(const NodeProto& node, const Scope& scope) {
    const bool standard = node.domain.empty();
    if (standard && node.opset == 0)
      fail<ModelError>("the file is cut off or damaged: it names no standard operator set");
    ++flat_.operator_counts[printable(standard ? cat(node.op_type) : cat(node.domain, '.', node.op_type))];

    Step step{nullptr, static_cast<SourceId>(flat_.sources.size()), {}, {}, scope.guard};
    flat_.sources.push_back(&node);
    for (const std::string_view name : node.inputs) step.inputs.push_back(name.empty() ? kNone : read(scope, name));
    for (const std::string_view name : node.outputs) step.outputs.push_back(name.empty() ? kNone : scope.find(name));

    if (standard && node.opset < kOldestOpset) {
      return refuse(node, scope, cat("opset ", node.opset, ", which is older than ", kOldestOpset));
    }
    if (standard && node.op_type == "Constant") return add_constant(node, scope, step);
    if (standard && node.op_type == "If") return add_if(node, scope, step);
    step.row = find_operator(node.domain, node.op_type);
    if (!step.row) return refuse(node, scope, {});
    if (const std::string lacking = step.row->lacking ? step.row->lacking(node) : ""; !lacking.empty()) {
      return refuse(node, scope, lacking);
    }
    check_arity(node, step.row->inputs, step.row->most_outputs);
    if (const auto located = step.row->locates) step.inputs.push_back(add_locate(step, step.inputs[*located]));
    add_step(std::move(step));
  }

  /// Notes the node as unsupported, and looks through the graphs that it holds for more.
  void refuse(const NodeProto& node, const Scope& scope, const std::string& detail) {
    const std::string domain = node.domain.empty() ? "ai.onnx" : printable(node.domain);
    shortfalls_.add(cat(printable(node.op_type), " (", domain, ')', detail.empty() ? "" : " with ", detail),
                    cat("node '", node.label(), '\''));
    for (const AttributeProto& attribute : node.attributes) {
      if (attribute.graph) add_graph(*attribute.graph, Scope{&scope});
    }
  }

  void add_constant(const NodeProto& node, const Scope& scope, const Step& step) {
    check_arity(node, {0, 0}, 1);
    const TensorProto tensor = constant_of(node);
    if (!tensor.value) return refuse(node, scope, tensor.lacking);
    if (step.outputs[0] != kNone) flat_.values[step.outputs[0]].constant = tensor.value;
  }

  void add_if(const NodeProto& node, const Scope& scope, const Step& step) {
    check_arity(node, {1, 1}, kAnyNumber);
    const int then_token = new_value(), else_token = new_value();
    add_step({&kBranch, step.source, step.inputs, {then_token, else_token}, step.guard});

    const auto add_branch = [&](std::string_view name, int token) {
      const GraphProto& branch = node.graph(name);
      if (!branch.inputs.empty()) fail<ModelError>(name, " must have no inputs");
      if (branch.outputs.size() != step.outputs.size()) {
        fail<ModelError>(name, " has ", branch.outputs.size(), " outputs, but the node has ", step.outputs.size());
      }
      std::vector<int> results = add_graph(branch, Scope{&scope, token});
      for (int& result : results) {
        const int inside = std::exchange(result, new_value());
        add_step({&kLeave, step.source, {inside}, {result}, token});
      }
      return results;
    };
    const std::vector<int> then_values = add_branch("then_branch", then_token);
    const std::vector<int> else_values = add_branch("else_branch", else_token);
    for (size_t i = 0; i < step.outputs.size(); ++i) {
      add_step({&kMerge, step.source, {then_values[i], else_values[i]}, {step.outputs[i]}, step.guard});
    }
  }

  int add_locate(const Step& reader, int input) {
    const int padded = new_value(), count = new_value(), positions = new_value();
    add_step({&kLocate, reader.source, {input}, {padded, count}, reader.guard});
    add_step({&kTrim, reader.source, {padded, count}, {positions}, reader.guard});
    return positions;
  }

  /// A depth-first walk on a stack of our own, which leaves a sorted graph as it is.
  void sort_steps() {
    enum class Mark : uint8_t { New, Open, Done };
    struct Visit {
      int step;
      size_t next_input;
    };
    std::vector<Mark> marks(flat_.steps.size(), Mark::New);
    std::vector<Visit> stack;
    const auto enter = [&](int index) {
      if (index == kNone || marks[index] == Mark::Done) return;
      if (marks[index] == Mark::Open) {
        fail<ModelError>("the graph has a cycle through ", flat_.sources[flat_.steps[index].source]->describe());
      }
      marks[index] = Mark::Open;
      stack.push_back({index, 0});
    };

    std::vector<Step> sorted;
    sorted.reserve(flat_.steps.size());
    for (int root = 0; root < std::ssize(marks); ++root) {
      for (enter(root); !stack.empty();) {
        const auto [index, position] = stack.back();
        Step& step = flat_.steps[index];
        ++stack.back().next_input;
        if (position <= step.inputs.size()) {
          const int value = position < step.inputs.size() ? step.inputs[position] : step.guard;
          if (value != kNone) enter(flat_.values[value].producer);
        } else {
          marks[index] = Mark::Done;
          sorted.push_back(std::move(step));
          stack.pop_back();
        }
      }
    }
    flat_.steps.clear();
    for (Step& step : sorted) add_step(std::move(step));
  }

  const ModelProto& model_;
  FlatGraph flat_;
  Shortfalls shortfalls_;
  std::unordered_map<int, const TensorProto*> unusable_;
};

}  // namespace

FlatGraph flatten(const ModelProto& model) { return Flattener(model).run(); }

}  // namespace hotgraph::onnx
