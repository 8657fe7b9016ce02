#include "ir/printer.h"

#include "base/strides.h"
#include "base/text.h"

namespace hotgraph {
namespace {

std::string names_of(const std::vector<Value>& values) {
  std::vector<std::string> names;
  names.reserve(values.size());
  for (const Value value : values) names.push_back(value != nullptr ? cat('%', value->index) : "_");
  return join(names);
}

}  // namespace

std::string describe(const Node& node) {
  std::string text = describe(node.op);
  const auto mention = [&](size_t input, std::string_view name) {
    if (input < node.inputs.size() && node.inputs[input] != nullptr) text += cat(" +", name);
  };
  if (node.is<op::MatMul, op::Conv, op::IntegerProduct, op::BlockProduct, op::GatedProduct, op::NormedConv>()) {
    mention(op::kBias, "bias");
    if (node.is<op::GatedProduct>()) mention(op::kFactors, "gate");
    mention(op::kResidual, "residual");
    if (node.is<op::NormedConv>()) mention(op::kFactors, "gain");
  } else if (const auto* linear = node.as<op::Linear>()) {
    for (size_t i = op::Linear::kFirstPart; i < node.inputs.size(); ++i) {
      const Quant format = linear->formats.at(i - op::Linear::kFirstPart);
      text += cat(' ', format == Quant::None ? name_of(node.inputs[i]->dtype) : info_of(format).name);
    }
    mention(op::Linear::kGain, "norm");
    mention(op::Linear::kBias, "bias");
    mention(op::Linear::kResidual, "residual");
  } else if (node.is<op::Norm, op::RotatedNorm>()) {
    mention(1, "gain");
    mention(2, "bias");
  } else if (node.is<op::Attention>()) {
    mention(3, "mask");
  }
  return text;
}

std::string print(const Graph& graph) {
  std::string text;
  for (const Value node : graph.order()) {
    text += cat('%', node->index, " = ", describe(*node));
    if (!node->inputs.empty()) text += cat(" (", names_of(node->inputs), ')');
    text += cat(" : ", node->type());
    if (!node->strides.empty() && !is_row_major(node->shape, node->strides)) text += cat(" strides ", node->strides);
    text += '\n';
  }
  return text + cat("return ", names_of(graph.outputs), '\n');
}

}  // namespace hotgraph
