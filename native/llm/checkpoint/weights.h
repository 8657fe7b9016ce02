#pragma once

#include <optional>
#include <string>

#include "formats/stored_tensor.h"
#include "llm/checkpoint.h"

namespace hotgraph::llm {

/// The tensors of a model that have not been used yet.
class Weights {
 public:
  explicit Weights(StoredTensors tensors) : left_(std::move(tensors)) {}

  const StoredTensors& left() const { return left_; }
  bool has(std::string_view name) const { return left_.contains(name); }
  /// Throws ModelError unless it is there with this shape, and UnsupportedError unless it holds floats or blocks.
  StoredTensor take(std::string_view name, const Shape& shape);
  /// Forgets those that play no part in the result.
  template <class Predicate>
  void drop_if(Predicate is_idle) {
    std::erase_if(left_, [&](const auto& entry) { return is_idle(std::string_view(entry.first)); });
  }
  /// Throws UnsupportedError if any is left.
  void check_all_taken() const;

 private:
  StoredTensors left_;
};

/// As it is stored, or in the format `wanted` if it holds floats and its rows are whole blocks.
Matrix make_matrix(const StoredTensor& stored, Quant wanted);
/// float32, with `offset` added.
ConstantPtr make_vector(const StoredTensor& stored, float offset = 0);
bool same_matrix(const StoredTensor& a, const StoredTensor& b);

}  // namespace hotgraph::llm
