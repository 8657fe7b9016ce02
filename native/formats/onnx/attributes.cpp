#include "base/text.h"
#include "formats/onnx/proto.h"

namespace hotgraph::onnx {
namespace {

struct Expected {
  AttributeProto::Type type;
  std::string_view description;
};

const AttributeProto* find(const NodeProto& node, std::string_view name, Expected expected, bool required) {
  const auto found = std::ranges::find(node.attributes, name, &AttributeProto::name);
  if (found == node.attributes.end()) {
    if (required) fail<ModelError>("the attribute '", name, "' is missing");
    return nullptr;
  }
  const bool hollow = (found->type == AttributeProto::Tensor && !found->tensor) ||
                      (found->type == AttributeProto::Graph && !found->graph);
  if (found->type != expected.type || hollow) {
    fail<ModelError>("the attribute '", name, "' must be ", expected.description);
  }
  return &*found;
}

template <class T>
T get(const NodeProto& node, std::string_view name, Expected expected, T AttributeProto::* member,
      std::optional<T> fallback) {
  const AttributeProto* found = find(node, name, expected, !fallback);
  return found ? found->*member : fallback.value_or(T{});
}

}  // namespace

bool NodeProto::has(std::string_view attribute) const {
  return std::ranges::find(attributes, attribute, &AttributeProto::name) != attributes.end();
}

int64_t NodeProto::integer(std::string_view attribute, std::optional<int64_t> fallback) const {
  return get(*this, attribute, {AttributeProto::Int, "an integer"}, &AttributeProto::integer, fallback);
}

float NodeProto::real(std::string_view attribute, std::optional<float> fallback) const {
  return get(*this, attribute, {AttributeProto::Float, "a float"}, &AttributeProto::real, fallback);
}

std::string_view NodeProto::text(std::string_view attribute, std::optional<std::string_view> fallback) const {
  return get(*this, attribute, {AttributeProto::String, "a string"}, &AttributeProto::text, fallback);
}

std::span<const int64_t> NodeProto::integers(std::string_view attribute) const {
  const AttributeProto* found = find(*this, attribute, {AttributeProto::Ints, "a list of integers"}, false);
  return found ? found->integers : std::span<const int64_t>();
}

std::span<const float> NodeProto::reals(std::string_view attribute) const {
  const AttributeProto* found = find(*this, attribute, {AttributeProto::Floats, "a list of floats"}, false);
  return found ? found->reals : std::span<const float>();
}

std::span<const std::string_view> NodeProto::texts(std::string_view attribute) const {
  const AttributeProto* found = find(*this, attribute, {AttributeProto::Strings, "a list of strings"}, false);
  return found ? found->texts : std::span<const std::string_view>();
}

const TensorProto& NodeProto::tensor(std::string_view attribute) const {
  return *find(*this, attribute, {AttributeProto::Tensor, "a tensor"}, true)->tensor;
}

const GraphProto& NodeProto::graph(std::string_view attribute) const {
  return *find(*this, attribute, {AttributeProto::Graph, "a graph"}, true)->graph;
}

std::string NodeProto::label() const {
  const std::string own = name.empty() ? cat(op_type, ':', outputs.empty() ? "" : outputs[0]) : cat(name);
  return cat(caller ? caller->label() + '/' : "", printable(own));
}

std::string NodeProto::describe() const { return cat("node '", label(), "' (", printable(op_type), ')'); }

}  // namespace hotgraph::onnx
