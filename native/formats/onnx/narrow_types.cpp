#include "formats/onnx/narrow_types.h"

#include <array>
#include <cmath>
#include <limits>
#include <unordered_map>

#include "formats/onnx/proto.h"

namespace hotgraph::onnx {
namespace {

using enum NarrowType::Overflow;

constexpr auto kNarrowTypes = std::to_array<NarrowType>({
    {17, 8, DType::F16, -448, 448, 3, 7, ToNan},
    {18, 8, DType::F16, -240, 240, 3, 8, ToNanAsMinusZero},
    {19, 8, DType::F16, -57344, 57344, 2, 15, ToInfinity},
    {20, 8, DType::F16, -57344, 57344, 2, 16, ToNanAsMinusZero},
    {21, 4, DType::U8, 0, 15},
    {22, 4, DType::I8, -8, 7},
    {23, 4, DType::F16, -6, 6, 1, 1},
    {25, 2, DType::U8, 0, 3},
    {26, 2, DType::I8, -2, 1},
});

double value_of(const NarrowType& type, int code) {
  const int sign = 1 << (type.bits - 1);
  if (!is_float(type.carrier)) return code > type.most ? code - 2 * sign : code;
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  if (code == sign && type.overflow == ToNanAsMinusZero) return kNan;
  const int one = 1 << type.mantissa_bits, exponent = code % sign / one, mantissa = code % one;
  double size =
      std::ldexp(exponent == 0 ? mantissa : one + mantissa, std::max(exponent, 1) - type.bias - type.mantissa_bits);
  if (size > type.most)
    size = type.overflow == ToInfinity && mantissa == 0 ? std::numeric_limits<double>::infinity() : kNan;
  return code >= sign ? -size : size;
}

bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

bool only_moves(const NodeProto& node) {
  return is_one_of(node.op_type, {"Identity", "Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Gather"});
}

bool reads_values(const NodeProto& node) {
  return is_one_of(node.op_type,
                   {"QuantizeLinear", "DequantizeLinear", "GatherBlockQuantized", "Cast", "Shape", "Size"});
}

/// The narrow tensors of one graph, by the names under which they and their rearrangements go.
struct Scope {
  const Scope* outer;
  std::unordered_map<std::string_view, TensorProto*> tensors = {};

  TensorProto* find(std::string_view name) const {
    const auto found = tensors.find(name);
    return found != tensors.end() ? found->second : (outer ? outer->find(name) : nullptr);
  }
  void admit(std::string_view name, TensorProto& tensor) {
    if (!tensor.carried) return;
    tensor.value = tensor.carried;
    tensors[name] = &tensor;
  }
};

void follow_inputs(NodeProto& node, Scope& scope) {
  for (const std::string_view name : node.inputs) {
    TensorProto* tensor = scope.find(name);
    if (!tensor) continue;
    const bool passes_on = only_moves(node) || node.op_type == "QuantizeLinear";
    if (passes_on && node.has_output(0)) scope.tensors[node.outputs[0]] = tensor;
    if (!passes_on && !reads_values(node)) tensor->value = nullptr;
    if (node.has(kNarrowInput)) continue;
    AttributeProto& attribute = node.attributes.emplace_back();
    attribute.name = kNarrowInput;
    attribute.type = AttributeProto::Int;
    attribute.integer = tensor->code;
  }
}

/// What attributes hold is const because nodes may come to share it, which none do yet.
void admit_in(GraphProto& graph, Scope scope) {
  for (TensorProto& tensor : graph.initializers) scope.admit(tensor.name, tensor);
  for (NodeProto& node : graph.nodes) {
    for (AttributeProto& attribute : node.attributes) {
      if (attribute.tensor && node.op_type == "Constant" && node.has_output(0))
        scope.admit(node.outputs[0], const_cast<TensorProto&>(*attribute.tensor));
    }
  }
  for (NodeProto& node : graph.nodes) {
    if (scope.outer || !scope.tensors.empty()) follow_inputs(node, scope);
    for (AttributeProto& attribute : node.attributes) {
      if (attribute.graph) admit_in(const_cast<GraphProto&>(*attribute.graph), {&scope});
    }
  }
  for (const ValueInfoProto& output : graph.outputs) {
    if (TensorProto* tensor = scope.find(output.name)) tensor->value = nullptr;
  }
}

}  // namespace

HostTensor NarrowType::unpack(const HostTensor& bytes, const Shape& shape) const {
  std::array<uint16_t, 256> carried{};
  for (int i = 0; i < 1 << bits; ++i) store_scalar(&carried.at(i), carrier, real_scalar(value_of(*this, i)));
  HostTensor result = HostTensor::allocate({carrier, shape});
  const auto fill = [&]<class Element>(Element* to) {
    const int64_t count = result.count();
    for (int64_t i = 0; i < count; ++i) {
      to[i] = static_cast<Element>(carried[bytes.as<uint8_t>()[i * bits / 8] >> (i * bits % 8) & ((1 << bits) - 1)]);
    }
  };
  is_float(carrier) ? fill(result.as<uint16_t>()) : fill(result.as<uint8_t>());
  return result;
}

const NarrowType* narrow_type(int64_t code) {
  const auto* found = std::ranges::find(kNarrowTypes, code, &NarrowType::code);
  return found != kNarrowTypes.end() ? found : nullptr;
}

void admit_narrow_tensors(GraphProto& graph) { admit_in(graph, {nullptr}); }

}  // namespace hotgraph::onnx
