#include "formats/onnx/operator.h"

#include <unordered_map>

#include "base/text.h"

namespace hotgraph::onnx {
namespace {

/// Lists that decide shapes are short. The limit keeps a wrong one from being spelled out in memory.
constexpr int64_t kLongestList = 1 << 20;

}  // namespace

Value Call::operator[](size_t index) const {
  const Value value = optional(index);
  if (!value) fail<ModelError>("input ", index, " is missing");
  return value;
}

HostTensor Call::elements(size_t index) const {
  const Value value = (*this)[index];
  if (value->count() > kLongestList) {
    fail<InputError>("input ", index, " must be a short list, but is ", value->type());
  }
  return builder_.evaluate(value);
}

std::vector<int64_t> Call::integers(size_t index) const {
  return optional(index) ? elements(index).integers() : std::vector<int64_t>();
}

std::vector<double> Call::reals(size_t index) const {
  return optional(index) ? elements(index).reals() : std::vector<double>();
}

Scalar Call::scalar(size_t index) const {
  const Value value = (*this)[index];
  if (value->count() != 1) fail<InputError>("input ", index, " must have one element, but is ", value->type());
  return load_scalar(elements(index).data, value->dtype);
}

std::vector<int64_t> Call::integers(std::string_view attribute, size_t index) const {
  if (optional(index)) return integers(index);
  const std::span<const int64_t> list = node.integers(attribute);
  return {list.begin(), list.end()};
}

const Operator* find_operator(std::string_view domain, std::string_view name) {
  using Rows = std::unordered_map<std::string_view, const Operator*>;
  static const auto table = [] {
    std::unordered_map<std::string_view, Rows> domains;
    const auto add = [&](std::string_view to, std::span<const Operator> family) {
      for (const Operator& row : family) domains[to].emplace(row.name, &row);
    };
    add("", elementwise_operators());
    add("", reduction_operators());
    add("", normalization_operators());
    add("", product_operators());
    add("", window_operators());
    add("", shape_operators());
    add("", generator_operators());
    add("", indexing_operators());
    add("", resize_operators());
    add("", attention_operators());
    add("", pool_operators());
    add("", image_operators());
    add("", scan_operators());
    add("", signal_operators());
    add("", loss_operators());
    add("", matrix_operators());
    add("", packing_operators());
    add("", linear_attention_operators());
    add("", sequence_operators());
    add("", selection_operators());
    add("", recurrent_operators());
    add("", random_operators());
    add("", quantized_operators());
    add("", ngram_operators());
    add("ai.onnx.ml", feature_operators());
    add("ai.onnx.ml", tree_operators());
    add("com.microsoft", microsoft_operators());
    return domains;
  }();
  const auto rows = table.find(domain);
  if (rows == table.end()) return nullptr;
  const auto found = rows->second.find(name);
  return found == rows->second.end() ? nullptr : found->second;
}

}  // namespace hotgraph::onnx
