#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "formats/onnx/tensors.h"

// The parts of onnx.proto that inference needs. Every string_view points into the file.

namespace hotgraph::onnx {

/// How deep graphs and calls of functions may lie inside one another.
inline constexpr int kMaxNesting = 64;

struct GraphProto;

struct AttributeProto {
  enum Type : uint8_t { Float = 1, Int = 2, String = 3, Tensor = 4, Graph = 5, Floats = 6, Ints = 7, Strings = 8 };

  std::string_view name;
  std::string_view reference;  ///< In a function: the call's attribute that stands in for this one.
  int64_t type = 0;
  float real = 0;
  int64_t integer = 0;
  std::string_view text;
  std::vector<float> reals;
  std::vector<int64_t> integers;
  std::vector<std::string_view> texts;
  std::shared_ptr<const TensorProto> tensor;
  std::shared_ptr<const GraphProto> graph;
};

/// Its getters throw ModelError for an attribute of another type, or for a missing one that has no fallback.
struct NodeProto {
  std::string_view name, op_type, overload;
  std::string_view domain;  ///< Empty for the standard operators.
  int64_t opset = 0;        ///< The version of its domain, or 0 if none is imported.
  std::vector<std::string_view> inputs, outputs;
  std::vector<AttributeProto> attributes;
  const NodeProto* caller = nullptr;  ///< Set for a node of a function that has been expanded.

  bool has(std::string_view attribute) const;
  bool has_input(size_t index) const { return index < inputs.size() && !inputs[index].empty(); }
  bool has_output(size_t index) const { return index < outputs.size() && !outputs[index].empty(); }

  int64_t integer(std::string_view attribute, std::optional<int64_t> fallback = std::nullopt) const;
  bool flag(std::string_view attribute, bool fallback = false) const { return integer(attribute, fallback) != 0; }
  float real(std::string_view attribute, std::optional<float> fallback = std::nullopt) const;
  std::string_view text(std::string_view attribute, std::optional<std::string_view> fallback = std::nullopt) const;
  /// A missing list is empty.
  std::span<const int64_t> integers(std::string_view attribute) const;
  std::span<const float> reals(std::string_view attribute) const;
  std::span<const std::string_view> texts(std::string_view attribute) const;
  const TensorProto& tensor(std::string_view attribute) const;
  const GraphProto& graph(std::string_view attribute) const;

  /// Its name, or else one made from its first output, after its callers'. Fit to print, and never empty.
  std::string label() const;
  /// "node 'encoder/add' (Add)"
  std::string describe() const;
};

struct ValueInfoProto {
  std::string_view name;
  std::optional<DType> dtype;
  std::optional<std::vector<Dimension>> shape;
  bool is_sequence = false, is_optional = false;
  std::string lacking;  ///< Set if the declared type is one that hotgraph does not have.
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::vector<TensorProto> initializers;
  std::vector<ValueInfoProto> inputs, outputs;
};

struct FunctionProto {
  GraphProto body;  ///< Its inputs and outputs have only names.
  std::vector<AttributeProto> defaults;
};

/// A function's domain, name and overload.
using FunctionName = std::tuple<std::string_view, std::string_view, std::string_view>;

struct ModelProto {
  GraphProto graph;
  std::map<FunctionName, FunctionProto> functions;
};

/// Throws a ModelError that says what the bytes are, if they are not a whole ONNX model.
ModelProto parse_model(std::string_view bytes, TensorReader& tensors);

}  // namespace hotgraph::onnx
