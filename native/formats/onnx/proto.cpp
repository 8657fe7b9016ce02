#include "formats/onnx/proto.h"

#include <bit>

#include "base/text.h"
#include "formats/onnx/wire.h"
#include "formats/sniff.h"

// The case labels are the field numbers of onnx.proto.

namespace hotgraph::onnx {
namespace {

std::string_view domain_of(const Fields& field) { return field.bytes() == "ai.onnx" ? "" : field.bytes(); }

Dimension parse_dimension(std::string_view message) {
  Dimension dimension;
  for (Fields field(message); field.next();) {
    if (field.number() == 1 && field.integer() >= 0) dimension = field.integer();
    if (field.number() == 2) {
      const std::string_view name = field.bytes();
      if (!name.empty() && name != "?" && name != "-1") dimension = printable(name);
    }
  }
  return dimension;
}

std::vector<Dimension> parse_shape(std::string_view message) {
  std::vector<Dimension> shape;
  for (Fields field(message); field.next();) {
    if (field.number() == 1) shape.push_back(parse_dimension(field.bytes()));
  }
  return shape;
}

void parse_tensor_type(std::string_view message, ValueInfoProto& info) {
  for (Fields field(message); field.next();) {
    if (field.number() == 1 && field.integer() != 0) {
      info.dtype = element_type(field.integer());
      if (!info.dtype) info.lacking = describe_element_type(field.integer());
    }
    if (field.number() == 2) info.shape = parse_shape(field.bytes());
  }
  if (info.shape && info.shape->size() > kMaxRank) info.lacking = cat("more than ", kMaxRank, " axes");
}

void parse_type(std::string_view message, ValueInfoProto& info);

/// A sequence or an optional. Tensors may be in a sequence, and either in an optional.
void parse_container(std::string_view message, bool& is_container, ValueInfoProto& info) {
  if (info.is_sequence || is_container) {
    info.lacking = "nested sequences and optional values";
    return;
  }
  is_container = true;
  for (Fields field(message); field.next();) {
    if (field.number() == 1) parse_type(field.bytes(), info);
  }
}

void parse_type(std::string_view message, ValueInfoProto& info) {
  for (Fields field(message); field.next();) {
    switch (field.number()) {
      case 1: parse_tensor_type(field.bytes(), info); break;
      case 4: parse_container(field.bytes(), info.is_sequence, info); break;
      case 5: info.lacking = "maps"; break;
      case 7: info.lacking = "opaque values"; break;
      case 8: info.lacking = "sparse tensors"; break;
      case 9: parse_container(field.bytes(), info.is_optional, info); break;
      default: break;
    }
  }
}

ValueInfoProto parse_value_info(std::string_view message) {
  ValueInfoProto info;
  for (Fields field(message); field.next();) {
    if (field.number() == 1) info.name = field.bytes();
    if (field.number() == 2) parse_type(field.bytes(), info);
  }
  return info;
}

TensorProto parse_sparse_tensor(std::string_view message, TensorReader& tensors) {
  TensorProto tensor{{}, nullptr, "sparse tensors"};
  for (Fields field(message); field.next();) {
    if (field.number() == 1) tensor.name = tensors.read(field.bytes()).name;
  }
  return tensor;
}

/// What the nodes of one model are read with.
struct Context {
  TensorReader& tensors;
  std::map<std::string_view, int64_t> opsets = {};
};

GraphProto parse_graph(std::string_view message, const Context& context, int depth);

AttributeProto parse_attribute(std::string_view message, const Context& context, int depth) {
  AttributeProto attribute;
  const auto add_real = [&](uint64_t bits) {
    attribute.reals.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  };
  const auto add_integer = [&](uint64_t bits) { attribute.integers.push_back(static_cast<int64_t>(bits)); };
  for (Fields field(message); field.next();) {
    switch (field.number()) {
      case 1: attribute.name = field.bytes(); break;
      case 2: attribute.real = field.real(); break;
      case 3: attribute.integer = field.integer(); break;
      case 4: attribute.text = field.bytes(); break;
      case 5: attribute.tensor = std::make_shared<TensorProto>(context.tensors.read(field.bytes())); break;
      case 6: attribute.graph = std::make_shared<GraphProto>(parse_graph(field.bytes(), context, depth + 1)); break;
      case 7: field.for_each(WireType::Fixed32, add_real); break;
      case 8: field.for_each(WireType::Varint, add_integer); break;
      case 9: attribute.texts.push_back(field.bytes()); break;
      case 20: attribute.type = field.integer(); break;
      case 21: attribute.reference = field.bytes(); break;
      default: break;
    }
  }
  return attribute;
}

NodeProto parse_node(std::string_view message, const Context& context, int depth) {
  NodeProto node;
  for (Fields field(message); field.next();) {
    switch (field.number()) {
      case 1: node.inputs.push_back(field.bytes()); break;
      case 2: node.outputs.push_back(field.bytes()); break;
      case 3: node.name = field.bytes(); break;
      case 4: node.op_type = field.bytes(); break;
      case 5: node.attributes.push_back(parse_attribute(field.bytes(), context, depth)); break;
      case 7: node.domain = domain_of(field); break;
      case 8: node.overload = field.bytes(); break;
      default: break;
    }
  }
  if (node.op_type.empty()) fail<ModelError>("the file is damaged: a node names no operator");
  if (const auto found = context.opsets.find(node.domain); found != context.opsets.end()) node.opset = found->second;
  return node;
}

GraphProto parse_graph(std::string_view message, const Context& context, int depth) {
  if (depth > kMaxNesting) fail<ModelError>("its graphs are nested more than ", kMaxNesting, " deep");
  GraphProto graph;
  for (Fields field(message); field.next();) {
    switch (field.number()) {
      case 1: graph.nodes.push_back(parse_node(field.bytes(), context, depth)); break;
      case 5: graph.initializers.push_back(context.tensors.read(field.bytes())); break;
      case 11: graph.inputs.push_back(parse_value_info(field.bytes())); break;
      case 12: graph.outputs.push_back(parse_value_info(field.bytes())); break;
      case 15: graph.initializers.push_back(parse_sparse_tensor(field.bytes(), context.tensors)); break;
      default: break;
    }
  }
  return graph;
}

void parse_opset(std::string_view message, Context& context) {
  std::string_view domain;
  int64_t version = 0;
  for (Fields field(message); field.next();) {
    if (field.number() == 1) domain = domain_of(field);
    if (field.number() == 2) version = field.integer();
  }
  context.opsets[domain] = version;
}

/// The function's own operator sets take the place of the model's.
void parse_function(std::string_view message, Context context, ModelProto& model) {
  for (Fields field(message); field.next();) {
    if (field.number() == 9) parse_opset(field.bytes(), context);
  }
  std::string_view domain, name, overload;
  FunctionProto function;
  for (Fields field(message); field.next();) {
    switch (field.number()) {
      case 1: name = field.bytes(); break;
      case 4: function.body.inputs.emplace_back().name = field.bytes(); break;
      case 5: function.body.outputs.emplace_back().name = field.bytes(); break;
      case 7: function.body.nodes.push_back(parse_node(field.bytes(), context, 0)); break;
      case 10: domain = domain_of(field); break;
      case 11: function.defaults.push_back(parse_attribute(field.bytes(), context, 0)); break;
      case 13: overload = field.bytes(); break;
      default: break;
    }
  }
  model.functions.emplace(FunctionName{domain, name, overload}, std::move(function));
}

/// Writers put the fields in order, so a model opens with ir_version, or failing that with another of its own.
bool opens_like_a_model(std::string_view bytes) {
  return std::string_view("\x08\x12\x1a\x22\x28\x32\x3a\x42\x72").find(bytes[0]) != std::string_view::npos;
}

}  // namespace

ModelProto parse_model(std::string_view bytes, TensorReader& tensors) {
  if (bytes.empty()) fail<ModelError>("the file is empty");
  if (const std::string_view kind = sniff(bytes); !kind.empty()) fail<ModelError>("not an ONNX model but ", kind);
  if (!opens_like_a_model(bytes)) fail<ModelError>("not an ONNX model: it starts with ", quote(bytes.substr(0, 24)));

  ModelProto model;
  std::optional<std::string_view> graph;
  std::vector<std::string_view> functions;
  Context context{tensors};
  for (Fields field(bytes, Fields::Extent::File); field.next();) {
    if (field.number() == 7) graph = field.bytes();
    if (field.number() == 8) parse_opset(field.bytes(), context);
    if (field.number() == 25) functions.push_back(field.bytes());
  }
  if (!graph) fail<ModelError>("the file is cut off, or is not an ONNX model: it has no graph");
  if (context.opsets.empty()) fail<ModelError>("the file is cut off: it ends without naming an operator set");
  model.graph = parse_graph(*graph, context, 0);
  for (const std::string_view function : functions) parse_function(function, context, model);
  return model;
}

}  // namespace hotgraph::onnx
